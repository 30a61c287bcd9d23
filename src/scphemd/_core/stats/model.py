"""What a test of one term sees of a design, once the repeats from a patient or animal are allowed for."""

from dataclasses import dataclass

import numpy as np

from scphemd._core.common.grouped import group_means


def indicators(codes: np.ndarray) -> np.ndarray:
    """Return a column of 0 and 1 for each label."""
    return (codes[:, None] == np.unique(codes)).astype(float)


def basis(columns: np.ndarray, *known: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of what `columns`, which are of order 1, add to the `known` orthonormal ones."""
    for other in known:
        columns = columns - other @ (other.T @ columns)
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, lengths > 1e-7]


@dataclass(frozen=True)
class Model:
    """A term, and what it is adjusted for. A row stands for the specimens that share a unit and a value of the term."""

    term: np.ndarray  # rows × columns
    others: np.ndarray  # rows × columns
    strata: np.ndarray
    units: np.ndarray | None  # None if each has one row
    rows: np.ndarray  # of each specimen

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average specimens × anything into rows."""
        return group_means(values, self.rows, len(self.term))

    def variance_of_mean(self, variances: np.ndarray) -> np.ndarray:
        """Return the rows' variances, given specimens × anything with independent errors."""
        return self.mean(variances) / np.bincount(self.rows)[:, None]

    def nuisance(self) -> np.ndarray:
        """Return an orthonormal basis of the strata and the other terms."""
        between = indicators(self.strata)
        between /= np.sqrt(between.sum(axis=0))
        return np.hstack([between, basis(self.others, between)])

    def freedom(self) -> int:
        """Return the degrees of freedom that are left to judge the term by, or 0 if it adds nothing to the rest."""
        nuisance = self.nuisance()
        own = basis(self.term / (np.ptp(self.term) or 1.0), nuisance).shape[1]
        return own and len(self.term) - nuisance.shape[1] - own

    def is_replicated(self) -> bool:
        """Say whether a term of one column keeps varying when any one unit is left out."""
        values, units = self.term[:, 0], np.arange(len(self.term)) if self.units is None else self.units
        return all(len(np.unique(units[values != end])) > 1 for end in (values.min(), values.max()))

    @property
    def is_paired(self) -> bool:
        """Say whether each unit is compared only with itself."""
        return self.units is not None and np.array_equal(self.units, self.strata)

    @property
    def splits_units(self) -> bool:
        """Say whether rows are compared both within and between units, and so are correlated."""
        return self.units is not None and not self.is_paired


def model_of(term: np.ndarray, others: np.ndarray, strata: np.ndarray, units: np.ndarray | None = None) -> Model:
    """Average each unit's replicates, and make the units the strata if the term varies mostly within them."""
    if units is None or len(np.unique(units)) == len(units):
        return Model(term, others, strata, None, np.arange(len(term)))
    _, first, rows = np.unique(np.column_stack([units, term]), axis=0, return_index=True, return_inverse=True)
    if len(np.unique(np.column_stack([units, strata]), axis=0)) > len(np.unique(units)):  # a unit spans strata
        others, strata = np.hstack([others, indicators(strata)]), np.zeros_like(strata)
    others = group_means(others, rows, len(first)).round(12)
    term, strata, units = term[first], strata[first], np.unique(units[first], return_inverse=True)[1]
    if units.max() + 1 == len(units):
        return Model(term, others, strata, None, rows)
    within, overall = term - group_means(term, units, int(units.max()) + 1)[units], term - term.mean(axis=0)
    is_paired = 2 * (within**2).sum() >= (overall**2).sum() and basis(within).shape == basis(overall).shape
    return Model(term, others, units if is_paired else strata, units, rows)
