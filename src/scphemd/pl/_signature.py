"""The markers that a deconvolution used."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._storage.columns import text_array
from ._colors import by_subtype
from ._input import deconvolution_record
from ._layout import Panel, length_for
from ._marks import top_strip
from ._means import draw_means


def signature(specimens: AnnData, *, ax: Axes | None = None) -> Axes:
    """Draw the signature on the markers that were used, each scaled from 0 in its lowest type to 1 in its highest.

    Markers are grouped by the type in which they peak, shown in the strip above, with the most specific first.
    They are named if there is room. Types whose rows look alike are hard to tell apart.

    Parameters
    ----------
    specimens
        The result of :func:`~scphemd.tl.deconvolve`.
    ax
        Axes to draw on. By default, those of a new figure.

    Returns
    -------
    The axes of the heatmap.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, scphemd as ph
    >>> cells = ph.datasets.cell_line(600, n_genes=400)
    >>> ph.tl.signature(cells, "true_subpopulation")
    >>> specimens = ph.tl.deconvolve(ph.pp.mixtures(cells, "true_subpopulation", n_mixtures=6), cells)
    >>> [label.get_text() for label in ph.pl.signature(specimens).get_yticklabels()]
    ['S1', 'S2', 'S3', 'S4', 'S5', 'S6']
    >>> plt.close()
    """
    markers = text_array(deconvolution_record(specimens, "varm", ["signature"])["markers"])
    means = np.asarray(specimens.varm["signature"], dtype=float)
    coloring = by_subtype(specimens)
    peak, span = means.argmax(axis=0), np.ptp(means, axis=0)
    breadth = (means - means.min(axis=0)).sum(axis=0) / np.where(span > 0, span, np.nan)  # flat markers come last
    order = np.lexsort((breadth, peak))

    panel = Panel(ax, (length_for(len(order), 0.16), length_for(specimens.n_vars, 0.25)))
    ax = panel.ax
    ax.set_xlim(-0.5, len(order) - 0.5)  # The strip takes its limits from the axes.
    top_strip(ax, coloring.colors[peak[order]])
    ax.set_xlabel(f"{len(order):,} markers")
    return draw_means(panel, means[:, order], coloring, markers[order], scale=True, optional_names=True)
