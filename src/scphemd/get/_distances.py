"""The distances between specimens, in each view."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from scphemd._core.stats.views import combined
from scphemd._data.design import as_list, warn_of_doubts
from scphemd._results import companion
from scphemd._specimens.levelled_views import seen_in
from scphemd._specimens.views import View, parts_of, removed_columns, view_distances
from scphemd._utils import check_choice, require_room_for_pairs


def distances(
    specimens: AnnData, view: View = "emd", *, remove: str | Sequence[str] | None = None, level: bool = False
) -> pd.DataFrame:
    """Return the distances between specimens in one of four views, perhaps with donors or batches taken out.

    Parameters
    ----------
    specimens
        A companion, or any table of specimens × cell types with counts or shares.
    view
        `"emd"` sees much mass moving far, and needs a ground distance. `"abundance"` compares log-ratios of the states,
        or of the subtypes if there are none, and sees a rare one doubling. `"state"` compares the subtypes' mean cells,
        and sees a marker shifting inside a subtype; it needs a companion of cells. `"combined"` joins those that the
        specimens have.
    remove
        Columns of `obs`, such as the donor or the batch, whose effects are regressed out, along with whatever is
        confounded with them. They are read as a test's `covariates` are: numbers as a trend, and all else as levels.
        The result is for maps: to test a label, pass these columns to the test instead.
    level
        Return the distances that :func:`~scphemd.tl.specimen_map` uses, with the same sampling noise for all pairs.

    Returns
    -------
    Specimens × specimens. Only the EMD has a unit; the other views are scaled to a root mean square of 1.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> counts = np.array([[900, 98, 2], [900, 80, 20], [100, 898, 2], [100, 880, 20]])
    >>> specimens = ad.AnnData(counts, obs={"donor": ["a", "a", "b", "b"]})
    >>> ph.get.distances(specimens, "abundance").iloc[0].argsort().tolist()  # nearest to its own donor
    [0, 1, 2, 3]
    >>> ph.get.distances(specimens, "abundance", remove="donor").iloc[0].argsort().tolist()
    [0, 2, 3, 1]
    """
    check_choice("view", view, View)
    companion.require_two(specimens)
    require_room_for_pairs(specimens.n_obs)
    warn_of_doubts(specimens)
    removed = None if remove is None else removed_columns(specimens, as_list(remove))
    if level:
        seen = seen_in(specimens, view, may_thin=True)
        matrix = seen.distances if removed is None else seen.without(removed)
    else:
        parts = view_distances(specimens, parts_of(specimens, view), removed)
        matrix = parts["emd"] if view == "emd" else combined(parts)
    return pd.DataFrame(matrix, index=specimens.obs_names, columns=specimens.obs_names)
