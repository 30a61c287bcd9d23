"""Cells that were joined after a fit."""

import anndata as ad
import pytest
from cohorts import blobs, fitted

import scphemd as ph


def test_the_automatic_subtypes_of_two_fits_are_not_pooled():
    parts = [blobs(seed=seed) for seed in (0, 1)]
    for part in parts:
        fitted(part)
    joined = ad.concat(parts, index_unique="-")
    for labels in ({}, {"specimen_key": "specimen", "subtype_key": "phemd_subtype"}):
        with pytest.raises(ValueError, match="several fits.*ph.tl.phemd"):
            ph.get.specimens(joined, **labels)
    assert fitted(joined).obs["n_cells"].sum() == joined.n_obs


def test_renamed_subtypes_outlive_joining_and_a_new_fit():
    fitted(cells := blobs())
    ph.tl.revise(cells, rename={"C-1": "T"})
    joined = ad.concat([cells[100:], cells[:100]])
    with pytest.raises(ValueError, match=r"obs\['phemd_subtype'\]"):
        fitted(joined)
    assert set(fitted(joined, subtype_key="phemd_subtype").var_names) == {"T", "C-2", "C-3"}
