"""Batch alignment with Harmony (Korsunsky et al. 2019)."""

import numpy as np

from . import blocks

MIN_CELLS = 16  # harmonypy makes round(n / 30) clusters and needs one


def harmonize(points: np.ndarray, batches: list[np.ndarray], theta: float | list[float], seed: int) -> np.ndarray:
    """Align `points` over one or more covariates, each an array of codes, with one `theta` or one each."""
    thetas = [
        value for value, codes in zip(np.broadcast_to(theta, len(batches)), batches, strict=True) if np.ptp(codes)
    ]
    covariates = {str(position): codes for position, codes in enumerate(batches) if np.ptp(codes) > 0}
    if not covariates:
        return points.copy()
    try:
        import harmonypy
    except ImportError as error:
        raise ImportError(
            "Aligning cells needs harmonypy, which has no wheel for Windows. Work in WSL, or leave out `batch_key`, "
            "and give `ph.pp.recipe_premnas` `cell_cycle=False, align_depth=False`.",
            name="harmonypy",
        ) from error
    if len(points) < MIN_CELLS:
        raise ValueError(f"Harmony needs at least {MIN_CELLS} cells, not {len(points)}. Leave out `batch_key`.")
    # Harmony clusters by angle around the origin, which says little about uncentred intensities.
    centre = points.mean(axis=0, dtype=np.float64)
    # Dimensions × cells is the one orientation that harmonypy never takes for the other.
    result = harmonypy.run_harmony(
        (points - centre).T,
        covariates,
        list(covariates),
        theta=thetas,
        random_state=seed,
        verbose=False,
        ncores=blocks.n_threads,
    )
    aligned = np.asarray(result.Z_corr)
    if aligned.shape != points.shape or not np.isfinite(aligned).all():
        raise RuntimeError("Harmony gave no valid result. Check that the cells vary, and that harmonypy is >= 2.1.")
    return aligned + centre
