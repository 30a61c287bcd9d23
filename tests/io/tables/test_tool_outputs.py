"""Files as other tools write them, and writes that fail half way."""

from pathlib import Path

import anndata as ad
import pandas as pd
import pytest

import scphemd as ph


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "header", "rows"),
    [
        ("liver.genes.results", "gene_id length expected_count TPM FPKM", ["A 900 5 7.5 3", "B 800 6 2.5 1"]),
        ("liver.sf", "Name Length EffectiveLength TPM NumReads", ["A 900 700 7.5 5", "B 800 600 2.5 6"]),
        ("liver.tsv", "target_id length eff_length est_counts tpm", ["A 900 700 5 7.5", "B 800 600 6 2.5"]),
    ],
)
def test_a_quantifiers_file_is_one_sample(saved, name, header, rows):
    bulk = ph.io.read_bulk(saved("\n".join([header, *rows, ""]).replace(" ", "\t"), name))
    assert bulk.to_df().to_dict("index") == {"liver": {"A": 7.5, "B": 2.5}}
    assert len(bulk.var.columns) == 3


def test_stars_strands_are_not_samples(saved):
    text = "N_unmapped\t9\t9\t9\nN_multimapping\t8\t8\t8\nENSG01\t20\t1\t19\nENSG02\t40\t2\t38\n"
    with pytest.raises(ValueError, match="STAR's counts of one sample.*unstranded.*forward strand.*reverse strand"):
        ph.io.read_bulk(saved(text, "ReadsPerGene.out.tab"))


def test_a_sample_may_be_called_sample(saved):
    assert list(ph.io.read_bulk(saved("gene,Control,Sample\nA,1,20\nB,3,40\n")).obs_names) == ["Control", "Sample"]
    by_row = ph.io.read_bulk(saved("name,Sample,A,B\nx,1,5,20\ny,2,3,40\n"), samples="rows")
    assert (list(by_row.var_names), list(by_row.obs)) == (["A", "B"], ["Sample"])


def test_clones_are_not_powers_of_ten(saved):
    metadata = saved("sample,clone,dose,cells,rate\nS1,2E10,1E3,1e5,1E+05\nS2,3E4,2E3,2e5,1E-02\n", "samples.csv")
    obs = ph.io.read_bulk(saved("gene,S1,S2\nA,1,2\n"), metadata=metadata).obs
    assert obs.loc["S1", ["clone", "dose", "cells", "rate"]].tolist() == ["2E10", 1e3, 1e5, 1e5]


def test_cibersortx_scores_are_not_types(saved):
    text = "Mixture,B,T,P-value,Correlation,RMSE,Absolute score (sig.score)\nblood,0.5,1.5,0.01,0.9,0.4,2\n"
    assert list(ph.io.read_bulk(saved(text), samples="rows").var_names) == ["B", "T"]


def test_a_label_is_quoted_for_every_separator_of_a_spreadsheet(tmp_path):
    ph.io.write_table(pd.DataFrame({"x": [1, 2]}, ["a;=1+1", "b\t=2"]), path := tmp_path / "out.csv")
    assert path.read_text().splitlines()[1:] == ['"a;=1+1",1', '"b\t=2",2']
    assert list(ph.io.read_bulk(path).var_names) == ["a;=1+1", "b\t=2"]


@pytest.mark.parametrize("has_old", [True, False])
@pytest.mark.parametrize("fault", ["cell", "out.xlsx", "out.uncertainty.xlsx"])
def test_a_failed_write_of_fractions_leaves_both_files(tmp_path, monkeypatch, fault, has_old):
    old = ad.AnnData(pd.DataFrame({"B": [0.25], "T": [0.75]}, ["blood"]))
    old.obs["unknown"] = 0.1
    if has_old:
        ph.io.write_fractions(old, tmp_path / "out.xlsx")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    new = ad.AnnData(old.X[:, ::-1], obs=old.obs.assign(unknown="x" * 40_000 if fault == "cell" else 0.2), var=old.var)

    def replace(source, target, move=Path.replace):
        if target.name == fault:
            raise PermissionError("open in a spreadsheet")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(ValueError if fault == "cell" else PermissionError):
        ph.io.write_fractions(new, tmp_path / "out.xlsx")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
