import gzip

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scphemd as ph

CLEAN = "Time,142Nd_CD19,CD3 (Er170Di)\n1,2.5,30\n2,-0.25,40\n"
VALUES = [[1, 2.5, 30], [2, -0.25, 40]]


@pytest.fixture
def folder(tmp_path):
    for name in ("007", "NA", "s10"):
        (tmp_path / f"{name}.csv").write_text(CLEAN)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "a.fcs exported from Cytobank\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\n\n"),
        CLEAN.replace("\n1,", '\n"1",1,').replace("\n2,", '\n"2",2,'),
        "TIME,cd3 (ER170DI),142ND_cd19\n1,30,2.5\n2,40,-0.25\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "b.txt").write_bytes(text.encode())
    (tmp_path / "._b.txt").write_bytes(b"\0\5")
    cells = ph.io.read_tables(tmp_path)
    assert cells.X.dtype == np.float32
    assert cells.X.tolist() == VALUES * 2
    assert cells.var["analysed"].to_dict() == {"Time": False, "CD19": True, "CD3": True}
    assert cells.obs["specimen"].to_dict() == {"a_0": "a", "a_1": "a", "b_0": "b", "b_1": "b"}


def test_flowjo_export(tmp_path):
    (tmp_path / "a.csv").write_text("Event #,FSC-A,PE-A :: CD4,Comp-PE-A :: CD4,Gate\n1,2,3,4,T\n5,6,7,8,B\n")
    cells = ph.io.read_tables(tmp_path)
    assert list(cells.var["kind"]) == ["annotation", "scatter", "uncompensated", "marker"]
    assert list(cells.to_df()["CD4"]) == [4, 8]
    assert list(cells.obs["Gate"]) == ["T", "B"]


def test_metadata_types_and_storage(folder, tmp_path_factory):
    (folder / "design.csv").write_text(
        "My screen\n\n File Name ;Specimen;dose mg/kg;donor;n\ns10.fcs;1;0,5;007;3\nNA;NA;NA;12;2\n007.CSV;007;2;NA;1\n"
    )
    cells = ph.io.read_tables(folder, metadata=folder / "design.csv")
    rows = cells.obs.iloc[::2]
    assert list(rows["specimen"]) == ["007", "NA", "1"]
    assert list(rows["donor"]) == ["NA", "12", "007"]
    assert list(rows["n"]) == [1, 2, 3]
    np.testing.assert_array_equal(rows["dose mg_kg"], [2, np.nan, 0.5])
    out = tmp_path_factory.mktemp("out")
    cells.write_h5ad(out / "a.h5ad")
    cells.write_zarr(out / "a.zarr")
    for back in (ad.read_h5ad(out / "a.h5ad"), ad.read_zarr(out / "a.zarr")):
        pd.testing.assert_frame_equal(back.obs, cells.obs)
        pd.testing.assert_frame_equal(back.var, cells.var)


def test_ambiguous_number_in_metadata(folder):
    (folder / "metadata.csv").write_text("file;dose\n007;1.000\nNA;0,5\ns10;20\n")
    with pytest.raises(ValueError, match=r"'1\.000' has either a thousands separator"):
        ph.io.read_tables(folder, metadata=folder / "metadata.csv")


def test_unmatched_metadata_is_reported(folder):
    metadata = pd.DataFrame({"treated": [True, False, True], "dose": [1, 2, 3]}, index=["007", "NA", "gone"])
    with pytest.warns(UserWarning, match="no row for 's10.csv'"), pytest.warns(UserWarning, match="rows for 'gone'"):
        cells = ph.io.read_tables(folder, metadata=metadata)
    np.testing.assert_array_equal(cells.obs["dose"][::2], [1, 2, np.nan])
    assert list(cells.obs["specimen"][::2]) == ["007", "NA", "s10"]
    cells.write_h5ad(folder / "a.h5ad")


@pytest.mark.parametrize(
    ("files", "cause"), [(["x", "y"], "shares no name.*'007.csv'.*'x'"), (["007", "007.csv"], "disagree")]
)
def test_unusable_metadata(folder, files, cause):
    with pytest.raises(ValueError, match=cause):
        ph.io.read_tables(folder, metadata=pd.DataFrame({"file": files, "dose": [1, 2]}))


@pytest.mark.parametrize("text", [CLEAN[:-4], CLEAN.replace("2.5", "high"), ""])
def test_damaged_tables_are_refused_by_name(folder, text):
    (folder / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=r"bad\.csv"):
        ph.io.read_tables(folder)


def test_gaps_and_unshared_columns_are_reported(folder):
    (folder / "odd.csv").write_text("Time,142Nd_CD19\n1,NA\n2,3\n")
    with (
        pytest.warns(UserWarning, match="'CD3'.*not in 'odd.csv'"),
        pytest.warns(UserWarning, match="'odd.csv' have empty.*'CD19'"),
    ):
        assert ph.io.read_tables(folder).shape == (8, 2)


@pytest.mark.parametrize("text", ["CD3\n1,5\n2,25\n", "CD3,CD4\n1,5,7\n2,25,8\n"])
def test_decimal_commas_are_not_taken_for_row_names(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match="line 2 has one field more.*decimal="):
        ph.io.read_tables(tmp_path)
    assert list(ph.io.read_tables(tmp_path, decimal=".").to_df()["CD3"]) == [5, 25]


def test_no_column_is_lost(tmp_path):
    (tmp_path / "a.csv").write_text(",CD4,gate,gate\nAAAC,2,T,CD4\nAAAG,3,B,naive\n")
    assert list(ph.io.read_tables(tmp_path).obs.iloc[0, 2:]) == ["AAAC", "T", "CD4"]
    (tmp_path / "a.csv").write_text(",CD4\n1.5,2\n2.5,3\n")
    with pytest.raises(ValueError, match="first column has no name"):
        ph.io.read_tables(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        ",CD3,CD19\n1,1.5,4\n2,2.5,6\nMean,2,5\n",
        ",CD3,CD19\nAAC,1.5,4\nAAG,2.5,6\n\nTotal,4,10\n",
        ",Label,CD3,CD19\n1,,1.5,4\n2,,2.5,6\n3,Mean,2,5\n4,SD,0.7,1.4\n5,Min,1.5,4\n6,Max,2.5,6\n",  # ImageJ
    ],
)
def test_a_footer_is_no_cell(tmp_path, caplog, text):
    (tmp_path / "A1.csv").write_text(text)
    assert ph.io.read_tables(tmp_path).X.tolist() == [[1.5, 4], [2.5, 6]]
    assert "totals or notes" in caplog.text


def test_cells_that_share_a_label_are_no_footer(tmp_path):
    (tmp_path / "A1.csv").write_text("gate,CD3,CD19\nTotal,1.5,4\nTotal,2.5,6\n")
    assert ph.io.read_tables(tmp_path).n_obs == 2
