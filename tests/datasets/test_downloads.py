import hashlib
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scphemd as ph
from scphemd.datasets import _activation, _download


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stand in for the public host, serving what a test puts in `server.folder`."""
    (folder := tmp_path / "host").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(_download, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SCPHEMD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.folder = folder
        yield server
        server.shutdown()


@pytest.fixture
def published(server, real_data):
    for name, (folder, _) in _download.FILES.items():
        (server.folder / folder).mkdir(parents=True, exist_ok=True)
        (server.folder / folder / name).symlink_to(next((real_data.resolve() / "downloads").rglob(name)))
    return real_data


def test_files_are_checked_and_cached(server, tmp_path, monkeypatch):
    monkeypatch.setitem(_download.FILES, "file", (".", hashlib.sha256(b"right").hexdigest()))
    (server.folder / "file").write_bytes(b"wrong")
    with pytest.raises(OSError, match="wrong checksum"):
        _download.fetch("file")
    assert not list((tmp_path / "cache").iterdir())
    (server.folder / "file").write_bytes(b"right")
    assert _download.fetch("file").read_bytes() == b"right"
    server.shutdown()
    server.server_close()
    assert _download.fetch("file").read_bytes() == b"right"
    with pytest.raises(OSError, match="Could not download .*melanomaData.RData.*Check the network"):
        ph.datasets.melanoma()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(ImportError, match=r'pip install "scphemd\[datasets\]"'):
        ph.datasets.melanoma()


def test_melanoma(published):
    found, expected = ph.datasets.melanoma(), ad.read_h5ad(published / "melanoma.h5ad")
    np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
    assert found.obs["specimen"].tolist() == expected.obs["specimen"].tolist()
    assert found.var["phemd_selected"].to_dict() == expected.var["phemd_selected"].to_dict()


def test_cell_line_mixtures(published):
    cells, bulk = ph.datasets.cell_line_mixtures()
    expected = ad.read_h5ad(published / "references" / "cell_lines.h5ad")
    np.testing.assert_array_equal(cells[:, expected.var_names].X.toarray(), expected.X.toarray())
    assert cells.obs["cell_line"].tolist() == expected.obs["cell_line"].tolist()
    truth = pd.read_csv(published / "bulk" / "cell_lines_truth.tsv", sep="\t", index_col=0)
    np.testing.assert_allclose(
        bulk.obsm["true_fractions"], truth.loc[bulk.obs_names, bulk.uns["true_groups"]], atol=1e-7
    )


def test_activation(server, real_data):
    source = server.folder / _activation._SOURCE
    (source / "Activation").mkdir(parents=True)
    for file in (real_data.resolve() / "downloads" / "activation").iterdir():
        (source / ("Activation" if file.suffix == ".fcs" else "") / file.name).symlink_to(file)
    folder = ph.datasets.activation()
    tables = {"metadata": "Activation-Experiment-Details.csv", "panel": "Activation-Experiment-Markers.csv"}
    with pytest.warns(UserWarning, match="`metadata` has rows for"):  # the source has 33 wells
        cells = ph.io.read_fcs(folder, **{argument: folder / name for argument, name in tables.items()})
    assert cells.shape == (400_000, 18) and cells.obs["OVA_Conc"].nunique() == 4
    assert list(cells.var_names[cells.var["analysed"]]) == ["CD8", "Va2", "CD69", "CD44", "CD4", "CD11c"]


@pytest.mark.slow
def test_leukaemia(published):
    found, expected = ph.datasets.leukaemia(), ad.read_h5ad(published / "rna" / "leukaemia.h5ad")
    assert found.obs.groupby("condition")["specimen"].nunique().to_dict() == {"healthy": 3, "AML": 6}
    shared = expected[expected.obs_names.intersection(found.obs_names)]
    assert shared.obs["specimen"].nunique() == 9
    assert (found[shared.obs_names, shared.var_names].X != shared.X).nnz == 0
    assert found.obs.loc[shared.obs_names, "cell_type"].tolist() == shared.obs["cell_type"].tolist()
