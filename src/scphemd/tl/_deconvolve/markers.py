"""From a signature and a panel of genes to a model that can be fitted."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from scphemd._core.deconvolution.markers import conditioned_markers, specific_markers
from scphemd._core.deconvolution.model import Method, Model
from scphemd._data.genes import SharedGenes, comparable
from scphemd._results.reference import TypeProfiles
from scphemd._utils.checks import check_choice, check_count
from scphemd._utils.messages import listed, warn

N_SPECIFIC = 60
WILCOXON_COUNTS = list(range(300, 501, 10))

type Markers = Literal["specific", "wilcoxon", "all"] | Sequence[str] | None


def build_model(
    signature: TypeProfiles,
    genes: SharedGenes,
    method: Method,
    markers: Markers,
    n_markers: int | None,
    content: np.ndarray,
) -> Model:
    """Choose markers among the shared genes."""
    check_choice("method", method, Method)
    check_count("n_markers", n_markers, optional=True)
    shared = {name: genes.reference @ values for name, values in signature.statistics.items()}
    profiles = shared["mean"]
    if markers is None:
        markers = "specific" if method == "robust" else "wilcoxon" if "wilcoxon" in shared else "all"
    if not isinstance(markers, str):
        weights = _named(genes.names, pd.Index(list(markers)).astype(str))
    else:
        check_choice(
            "markers", markers, ("specific", "wilcoxon", "all") if "wilcoxon" in shared else ("specific", "all")
        )
        weights = profiles.any(axis=1).astype(float)
        if markers == "specific" and (specific := specific_markers(profiles, n_markers or N_SPECIFIC)).any():
            # With very few markers, the genes that types share are needed to pin the fit.
            weights = specific if np.count_nonzero(specific) > 2 * len(content) else weights
        elif markers == "wilcoxon":
            counts = [n_markers] if n_markers else WILCOXON_COUNTS
            weights = conditioned_markers(profiles, shared["wilcoxon"], shared["log"], counts)
    chosen = np.flatnonzero(weights)
    if len(chosen) <= len(content):
        raise ValueError(
            f"There are {len(chosen)} markers among the shared genes, too few for {len(content)} types. "
            "Pass more genes or cells, or merge types."
        )
    if (silent := ~profiles[chosen].any(axis=0)).any():
        raise ValueError(f"{listed(signature.names[silent])} express none of the markers. Pass more genes.")
    errors = shared.get("error", np.zeros_like(profiles))[chosen]
    used = weights[chosen] if method == "robust" else np.ones(len(chosen))
    n_cells = np.full(len(content), np.inf) if signature.n_cells is None else signature.n_cells
    return Model(method, profiles.T.copy(), chosen, used, errors.T.copy(), content, n_cells)


def _named(names: np.ndarray, wanted: pd.Index) -> np.ndarray:
    known = comparable(pd.Index(names))
    if len(absent := wanted[~comparable(wanted).isin(known)]):
        warn(f"The markers {listed(absent)} are not in both the reference and the bulk, and are left out.")
    return known.isin(comparable(wanted)).astype(float)
