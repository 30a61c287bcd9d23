"""Name the states and markers that go with a prediction."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.outcomes.validation import Problem
from scphemd._core.stats.views import Makeup, log_ratios, mean_shifts, standardised
from scphemd._data.columns import text_array
from scphemd._results import companion
from scphemd._results.cohort_results import Reference

N_LISTED = 5


def carriers(
    specimens: AnnData, makeup: Makeup, problem: Problem, of_cells: np.ndarray, levels: pd.Index
) -> dict[str, str]:
    """List what correlates most with the cells' part in the held-out predictions, beyond the covariates.

    A model's weights would mislead, since they also go to features that only cancel noise (Haufe et al. 2014).
    """
    subtypes, predicted = specimens.var_names, standardised(problem.unexplained(of_cells))

    def correlations(values: np.ndarray) -> np.ndarray:
        return standardised(problem.unexplained(values)).T @ predicted / len(predicted)

    names = list(subtypes)
    if companion.states(specimens) is not None:
        columns = np.flatnonzero(companion.kept_states(specimens))
        names = [f"state {column} of {subtypes[own]}" for column, own in zip(columns, makeup.subtypes, strict=True)]
    found = {"states": _listed(correlations(log_ratios(makeup.counts)), names, levels)}
    if makeup.means is not None:
        shifts = mean_shifts(makeup.means, makeup.subtype_counts).swapaxes(0, 1)
        features, axes = _features(specimens, shifts.shape[2])
        each = np.vstack([correlations(own if axes is None else own @ axes.T) for own in shifts])
        found["markers"] = _listed(each, [f"{name} in {subtype}" for subtype in subtypes for name in features], levels)
    return found


def _features(specimens: AnnData, n_dimensions: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the names of the features, and their loadings on the dimensions of the means if those are components."""
    if not Reference.slot.is_in(specimens):
        return text_array([f"dimension {position}" for position in range(n_dimensions)]), None
    model = Reference.from_dict(Reference.slot.read(specimens))
    space = model.loadings or model.representation
    return text_array(space.features), space.axes


def _listed(correlations: np.ndarray, names: list[str], levels: pd.Index) -> str:
    """Write out the strongest of features × targets. Of two classes, the target is the second."""
    lists = [
        ", ".join(f"{names[row]} ({own[row]:+.2f})" for row in np.argsort(-np.abs(own), kind="stable")[:N_LISTED])
        for own in correlations.T
    ]
    if not len(levels):
        return lists[0]
    return "; ".join(f"for {level}: {text}" for level, text in zip(levels[-len(lists) :], lists, strict=True))
