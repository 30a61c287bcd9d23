"""How close estimated fractions are to known ones."""

from collections.abc import Mapping

import pandas as pd
from anndata import AnnData

from .._storage.truth import compare, scores


def accuracy(
    specimens: AnnData, truth: pd.DataFrame | None = None, *, types: Mapping[str, str] | pd.Series | None = None
) -> pd.DataFrame:
    """Score estimated fractions against known ones.

    Estimates are added up into the truth's types, labels that match none are dropped, and each sample is rescaled
    to 1 on both sides. With a warning, samples whose fit failed are left out, and a true type that nothing estimates
    counts as 0.

    Parameters
    ----------
    specimens
        The result of :func:`~scphemd.tl.deconvolve`, or any AnnData of samples × types.
    truth
        Samples × types, matched by name. It must have every sample, and may have more. By default, the truth that
        :func:`~scphemd.pp.mixtures` stored: shares of RNA if that is what was estimated, else of cells.
    types
        The truth's name for each estimated label. Labels that it leaves out keep their own.

    Returns
    -------
    A row for each true type, then `"mean"` over those rows and `"pooled"` over all entries. A type that has one of
    these two names becomes `"mean (type)"` or `"pooled (type)"`.

    `r`
        Pearson's correlation across samples. It is 0 for a constant estimate. If the truth itself is constant it is
        NaN, and left out of the mean.
    `rmse`, `bias`
        The root mean square and the mean of estimate minus truth. Biases cancel over the types.
    `coverage`
        The share of true values inside their intervals. Intervals cannot be added up or rescaled, so it is NaN for a
        type made of several labels, and throughout if a label was dropped.

    Examples
    --------
    >>> import anndata as ad, pandas as pd, scphemd as ph
    >>> truth = pd.DataFrame({"B": [0.1, 0.3, 0.5], "T": [0.9, 0.7, 0.5]}, index=["a", "b", "c"])
    >>> specimens = ad.AnnData(truth + [0.1, -0.1])
    >>> ph.get.accuracy(specimens, truth).loc["B"].round(2).to_dict()
    {'r': 1.0, 'rmse': 0.1, 'bias': 0.1, 'coverage': nan}
    """
    return scores(compare(specimens, truth, types))
