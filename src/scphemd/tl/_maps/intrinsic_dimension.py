"""In how many independent ways the specimens differ."""

import numpy as np
from anndata import AnnData

from scphemd._core.maps.dimension import default_k_max, dimension_curve, without_copies
from scphemd._results.dependencies import read_distances
from scphemd._results.map_results import Dimension
from scphemd._results.store import check_free, write
from scphemd._utils.checks import check_count
from scphemd._utils.docs import shared_docs

CURVE_K_MAX = 100  # as far as the paper looks


@shared_docs
def intrinsic_dimension(
    specimens: AnnData, *, k_min: int | None = None, k_max: int | None = None, key_added: str = "intrinsic_dimension"
) -> float:
    r"""Estimate the number of independent ways in which the specimens differ.

    With :math:`T_j` a specimen's distance to its j-th neighbour, the maximum likelihood estimate of Levina and Bickel
    (2004) is the inverse of :math:`\frac{1}{k - 1} \sum_{j<k} \ln(T_k / T_j)`. That sum is averaged over specimens
    before it is inverted, which corrects the bias, and the estimates are averaged over a range of k.

    Identical specimens count once, and if all are identical the dimension is 0. Sampling noise raises the estimate,
    and with a few dozen specimens it is rough.

    Parameters
    ----------
    {with_distances}
    k_min, k_max
        The range of k, both ends included. By default `k_max` is the root of 4/3 of the specimens and `k_min` half of
        it: 10 to 20 for 300 specimens. The paper reads k above 30, which gives lower estimates.
    key_added
        Where in `uns` to store the curve.

    Returns
    -------
    The dimension. Writes `uns["intrinsic_dimension"]`, with the `dimension` and the `estimates` for each `k`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.random.default_rng(0).dirichlet([1, 1, 1], 100))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(3))
    >>> round(ph.tl.intrinsic_dimension(specimens))
    2
    """
    check_count("k_min", k_min, 2, optional=True)
    check_count("k_max", k_max, 2, optional=True)
    distances = read_distances(specimens)
    check_free(specimens, Dimension, key_added)
    distinct = without_copies(distances)
    if len(distinct) == 1:
        k_min, k_max, estimates = 2, 2, np.zeros(1)
    else:
        k_min, k_max = _k_range(k_min, k_max, len(distinct))
        estimates = dimension_curve(distinct, min(max(CURVE_K_MAX, k_max), len(distinct) - 1))
    chosen = estimates[k_min - 2 : k_max - 1]
    if np.isnan(chosen).all():
        raise ValueError(
            f"Every specimen is equally far from its {k_max} nearest neighbours, so the dimension is undefined. "
            "Raise `k_max`, or add specimens."
        )
    dimension = float(np.nanmean(chosen))
    params, k = {"k_min": k_min, "k_max": k_max}, np.arange(len(estimates)) + 2
    write(specimens, Dimension(key=key_added, params=params, dimension=dimension, k=k, estimates=estimates))
    return dimension


def _k_range(k_min: int | None, k_max: int | None, n_distinct: int) -> tuple[int, int]:
    if n_distinct < 3:
        raise ValueError(f"The dimension needs at least 3 specimens that differ, not {n_distinct}. Add specimens.")
    if k_max is None:
        k_max = default_k_max(n_distinct) if k_min is None else min(2 * k_min, n_distinct - 1)
    if k_min is None:
        k_min = max(2, k_max // 2)
    if not k_min <= k_max < n_distinct:
        raise ValueError(
            f"`k_min={k_min}` to `k_max={k_max}` is no range of neighbours among {n_distinct} distinct specimens. "
            f"Choose `k_min` <= `k_max` <= {n_distinct - 1}."
        )
    return k_min, k_max
