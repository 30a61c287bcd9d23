"""How much of each distance is due to the number of cells."""

import numpy as np
from anndata import AnnData
from scipy.spatial.distance import squareform

from scphemd._core.stats import sampling_noise as core
from scphemd._results import companion
from scphemd._results.record import check_free, fingerprint, plain, write_result
from scphemd._utils.messages import check_count, check_level, check_positive
from scphemd.tl._maps.emd import require_emd

from .yields import seen_cells


def sampling_noise(
    specimens: AnnData,
    *,
    confidence: float = 0.95,
    max_noise: float = 0.5,
    n_resamples: int = 64,
    key_added: str = "noise",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> AnnData | None:
    r"""Estimate how far apart specimens would lie through the sampling of cells alone.

    Resampling specimen :math:`i` gives :math:`r_i`, the mean EMD between two repeats of it. With :math:`t_i` the mean
    EMD from a repeat to its source, the noise floor of a pair is :math:`\sqrt{t_i^2 + r_j^2 - t_j^2}`, where :math:`i`
    is the noisier. The interval is for the distance that infinitely many cells would give, which is usually lower
    than the one observed.

    Parameters
    ----------
    specimens
        A companion with distances and cell counts. Bulk is refused.
    confidence
        The level of the intervals.
    max_noise
        A specimen is uncertain if :math:`r_i` exceeds this share of the median distance between specimens.
    n_resamples
        How often each specimen is resampled. Each draw of one half is compared with all of the other.
    key_added
        The prefix of all slots.
    rng
        Seed or generator.
    copy
        Return a changed copy and leave `specimens` as it is.

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsp["noise_floor"]`, `obsp["noise_lower"]`, `obsp["noise_upper"]`,
    `obs["noise"]` (:math:`r_i`), `obs["noise_uncertain"]` and `uns["noise"]`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[600, 400], [400, 600], [5, 5]]))
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.sampling_noise(specimens)
    >>> specimens.obs["noise_uncertain"].tolist()
    [False, False, True]
    """
    check_count("n_resamples", n_resamples, 4)
    check_level("confidence", confidence)
    check_positive("max_noise", max_noise)
    companion.require_two(specimens)
    if "deconvolution" in specimens.uns:
        raise ValueError(
            "These specimens are bulk, so there are no cells to resample. "
            "The uncertainty of their fractions is in `layers['lower']` and `layers['upper']`."
        )
    if (n_cells := companion.cell_counts(specimens)) is None:
        raise ValueError("Sampling noise needs numbers of cells. Put counts in `.X`, or totals in `obs['n_cells']`.")
    distances = companion.distances(specimens)
    require_emd(specimens, "resampling")
    slots = [("obs", key_added), ("obs", f"{key_added}_uncertain")]
    slots += [("obsp", f"{key_added}_{name}") for name in ("floor", "lower", "upper")]
    check_free(specimens, key_added, "sampling_noise", slots)

    cells, generator = seen_cells(specimens, n_cells)[0], np.random.default_rng(rng)
    noise = core.sampling_noise(cells, distances, n_resamples, confidence, generator)
    limit = max_noise * float(np.median(squareform(distances)))
    record = {
        "params": plain({"confidence": confidence, "max_noise": max_noise, "n_resamples": n_resamples, "rng": rng}),
        "limit": limit,
        "distances": fingerprint(distances),
        "n_cells": fingerprint(n_cells),
    }
    values = [noise.repeat, noise.repeat > limit, noise.floor, noise.lower, noise.upper]
    specimens = specimens.copy() if copy else specimens
    write_result(specimens, key_added, "sampling_noise", record, dict(zip(slots, values, strict=True)))
    return specimens if copy else None
