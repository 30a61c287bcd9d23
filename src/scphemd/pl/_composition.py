"""What specimens are made of."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._storage import companion
from .._storage.columns import as_categorical, column
from ._colors import MISSING_LABEL, by_column, by_subtype, sort_ranks
from ._input import as_specimens
from ._layout import Panel, length_for
from ._legends import add_legends
from ._marks import MAX_SEPARATE_BARS, stacked_bars, top_strips
from ._text import literal, name_specimens, name_ticks


def composition(
    adata: AnnData,
    groupby: str | None = None,
    *,
    sort_by: str | None = None,
    key: str = "phemd",
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of each subtype as stacked bars, one for each specimen or for each group of specimens.

    Specimens keep their order. More than 60 are too many to look up by name, and follow the map's first component.

    Parameters
    ----------
    adata
        The specimens, or cells on which :func:`~scphemd.tl.phemd` has run.
    groupby
        A column of the specimens' `obs`. Draws the mean of each of its groups, in which every specimen counts equally.
    sort_by
        A column of the specimens' `obs` to order them by. It is shown as a strip above the bars.
    key
        Where the result is stored, if `adata` holds cells.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the bars.

    Examples
    --------
    >>> import anndata as ad, matplotlib.pyplot as plt, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]))
    >>> specimens.obs["arm"] = ["mock", "mock", "drug"]
    >>> [label.get_text().split() for label in ph.pl.composition(specimens, "arm").get_xticklabels()]
    [['drug', '(n=1)'], ['mock', '(n=2)']]
    >>> plt.close()
    """
    if groupby is not None and sort_by is not None:
        raise ValueError("Pass `groupby` for a bar per group or `sort_by` for a bar per specimen, but not both.")
    specimens = as_specimens(adata, key)
    shares = companion.shares(specimens)
    subtypes = by_subtype(specimens)
    strips = [] if sort_by is None else [by_column(specimens, sort_by, "sort_by")]
    if groupby is None:
        order = _specimen_order(specimens, sort_by)
        names, shares = list(specimens.obs_names[order]), shares[order]
    else:
        names, shares = _group_means(specimens, groupby, shares)

    panel = Panel(ax, (length_for(len(names), 0.25 if groupby is None else 0.7), 3.2))
    ax = panel.ax
    stacked_bars(ax, shares, subtypes.colors)
    ax.set_ylabel("Share of cells" if groupby is None else "Mean share of cells")
    add_legends(ax, [*strips, subtypes])
    panel.fit()
    if groupby is None:
        name_specimens(ax.xaxis, names)
        top_strips(ax, strips, order, offset=0.09)  # Clear of the topmost tick label.
    else:
        name_ticks(ax.xaxis, names, optional=len(names) > MAX_SEPARATE_BARS)
        ax.set_xlabel(literal(groupby))
    return panel.fit()


def _specimen_order(specimens: AnnData, sort_by: str | None) -> np.ndarray:
    keys = [np.arange(specimens.n_obs)]
    if specimens.n_obs > MAX_SEPARATE_BARS and "X_phemd" in specimens.obsm:
        # Read directly: even a map that is out of date, after selecting subtypes, gives a useful order.
        keys.append(np.asarray(specimens.obsm["X_phemd"])[:, 0])
    if sort_by is not None:
        keys.append(sort_ranks(column(specimens, sort_by, "sort_by")))
    return np.lexsort(keys)


def _group_means(specimens: AnnData, groupby: str, shares: np.ndarray) -> tuple[list[str], np.ndarray]:
    values = column(specimens, groupby, "groupby")
    labels = [*as_categorical(values).categories, MISSING_LABEL]
    ranks = sort_ranks(values)
    present, sizes = np.unique(ranks, return_counts=True)
    # Two lines keep a few labels level. Many are turned upright, and have room for one.
    separator = "\n" if len(present) <= 8 else " "
    names = [f"{labels[rank]}{separator}(n={size})" for rank, size in zip(present, sizes, strict=True)]
    return names, np.array([shares[ranks == rank].mean(axis=0) for rank in present])
