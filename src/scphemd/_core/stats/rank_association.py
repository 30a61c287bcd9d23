"""How closely a coordinate follows a number or a grouping, by ranks."""

from math import factorial

import numpy as np


def with_numbers(coordinate: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    """Return Spearman's correlation, its adjusted square and its p-value."""
    from scipy.stats import spearmanr

    result, n_points = spearmanr(coordinate, values), len(values)
    # The t approximation gives 0 for a perfect order, which chance gives twice in n! times.
    pvalue = max(result.pvalue, 2 / factorial(min(n_points, 170)))
    return result.statistic, _adjusted(result.statistic**2, n_points, 1), pvalue


def with_groups(coordinate: np.ndarray, codes: np.ndarray) -> tuple[float, float, float]:
    """Return NaN for the direction, the adjusted share of rank variance between groups, and Kruskal and Wallis's p."""
    from scipy.stats import kruskal

    groups = [coordinate[codes == code] for code in np.unique(codes)]
    result = kruskal(*groups)
    return np.nan, _adjusted(result.statistic / (len(codes) - 1), len(codes), len(groups) - 1), result.pvalue


def stratified_pvalue(coordinate: np.ndarray, values: np.ndarray, strata: np.ndarray, *, groups: bool) -> float:
    """Test the same association against permutations within strata, by their exact covariance and chi-squared.

    This is the generalised Cochran-Mantel-Haenszel test on ranks. The values must vary within some stratum.
    """
    from scipy.stats import chi2, rankdata

    ranks = rankdata(coordinate)
    design = (values[:, None] == np.unique(values)) / 1.0 if groups else rankdata(values)[:, None]
    score, covariance = np.zeros(design.shape[1]), np.zeros((design.shape[1],) * 2)
    for stratum in np.unique(strata):
        x, y = (part[strata == stratum] - part[strata == stratum].mean(axis=0) for part in (design, ranks))
        score += y @ x
        covariance += x.T @ x * (y @ y) / max(len(y) - 1, 1)
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-9 * variances.max()
    statistic = ((score @ directions[:, kept]) ** 2 / variances[kept]).sum()
    return float(chi2.sf(statistic, kept.sum())) if kept.any() else 1.0


def _adjusted(r2: float, n_points: int, n_terms: int) -> float:
    """Remove what that many terms explain by chance, so that a column with many levels has no head start."""
    return float(np.clip(1 - (1 - r2) * (n_points - 1) / (n_points - 1 - n_terms), 0, 1))
