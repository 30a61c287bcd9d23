"""How mixed each specimen is."""

import numpy as np
from anndata import AnnData
from scipy.special import entr

from scphemd._results import Entropy, check_free, companion, write


def entropy(specimens: AnnData, *, key_added: str = "entropy", copy: bool = False) -> AnnData | None:
    r"""Compute Shannon's entropy of each composition, :math:`-\sum_i p_i \log_2 p_i`: Premnas's heterogeneity.

    :func:`deconvolve` calls this itself.

    Parameters
    ----------
    specimens
        Specimens × subtypes, as counts or shares.
    key_added
        The column to write.
    {copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["entropy"]`, in bits; NaN for a sample that could not be fitted.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[5, 5, 5, 5], [9, 0, 0, 0]]))
    >>> ph.tl.entropy(specimens)
    >>> specimens.obs["entropy"].tolist()
    [2.0, 0.0]
    """
    values = entropy_bits(companion.shares(specimens, allow_failed=True))
    check_free(specimens, Entropy, key_added)
    specimens = specimens.copy() if copy else specimens
    write(specimens, Entropy(key=key_added), {Entropy.bits: values})
    return specimens if copy else None


def entropy_bits(shares: np.ndarray) -> np.ndarray:
    """Return the entropy of each row."""
    return entr(shares).sum(axis=1) / np.log(2)
