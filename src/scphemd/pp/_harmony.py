"""Batch alignment of an embedding."""

from collections.abc import Sequence

import numpy as np

from scphemd._core.common.draw import seed_from
from scphemd._core.common.harmony import harmonize
from scphemd._core.common.progress import steps
from scphemd._data.batches import batch_labels
from scphemd._data.channels import analysed_embedding, has_usable_pca
from scphemd._data.matrix import dense
from scphemd._data.mudata import CellData
from scphemd._results import Cells, Harmony, check_free
from scphemd._results.record import fingerprint
from scphemd._utils import check_nonnegative

MAX_DIMENSIONS = 500


def harmony[Data: CellData](
    adata: Data,
    batch_key: str | Sequence[str],
    *,
    use_rep: str | None = None,
    theta: float = 2.0,
    key_added: str = "harmony",
    rng: int | np.random.Generator = 0,
    copy: bool = False,
) -> Data | None:
    """Align batches with Harmony (Korsunsky et al. 2019).

    Name technical batches only. What differs between batches is removed, so a warning names the columns of `obs`
    that are confounded with them, wholly or in part.

    Parameters
    ----------
    adata
        Cells, as an AnnData or a MuData.
    batch_key
        One or more columns of `obs`.
    use_rep
        An embedding in `obsm`, or "X". The default is "X_pca" if it exists and is of analysed channels only,
        and otherwise "X". Of `X`, only
        the channels in `var["analysed"]` are aligned and returned, if a reader has written that.
    theta
        How strongly batches are made to mix.
    key_added
        Takes the place of "harmony" in the names of the slots.
    {rng, copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsm["X_harmony"]`, and its parameters in `uns["harmony"]`.

    Examples
    --------
    >>> import numpy as np, scphemd as ph
    >>> adata = ph.datasets.branching(20, n_features=10)
    >>> adata.obs["run"] = np.arange(adata.n_obs) % 2
    >>> ph.pp.harmony(adata, "run")
    >>> adata.obsm["X_harmony"].shape
    (400, 10)
    """
    cells = Cells(adata, use_rep=use_rep, copy=copy)
    check_free(cells.adata, Harmony, key_added)
    keys = [batch_key] if isinstance(batch_key, str) else list(batch_key)
    if not keys:
        raise ValueError("`batch_key` is empty. Name at least one column of `.obs`.")
    check_nonnegative("theta", theta)
    use_rep = cells.use_rep or ("X_pca" if has_usable_pca(cells.adata) else "X")
    matrix = analysed_embedding(cells.adata, use_rep)
    if len(matrix.features) > MAX_DIMENSIONS:
        raise ValueError(
            f"`{matrix.source}` has {len(matrix.features):,} features, and Harmony takes at most {MAX_DIMENSIONS}. "
            "Run `sc.pp.pca` first."
        )
    batches = [batch_labels(cells.adata, key).codes for key in keys]
    with steps("harmony", 1) as begin:
        begin("aligning batches")
        points = dense(matrix.read_finite(slice(None)))
        aligned = harmonize(points, batches, theta, seed_from(np.random.default_rng(rng)))

    params = {"batch_key": keys, "use_rep": use_rep, "theta": theta, "rng": rng}
    result = Harmony(key=key_added, params=params, cells=fingerprint(cells.adata.obs_names), features=matrix.features)
    return cells.store(result, {Harmony.aligned: aligned})
