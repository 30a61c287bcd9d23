"""Which perturbations differ from their controls."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from scphemd._utils.checks import check_count
from scphemd._utils.docs import shared_docs
from scphemd.pl._draw.colors import Coloring
from scphemd.pl._draw.layout import Panel
from scphemd.pl._draw.legends import add_legends
from scphemd.pl._draw.marks import points
from scphemd.pl._draw.text import PointLabels
from scphemd.pl._input import check_table

_REST, _CALLED = "darkgray", "tab:red"


@shared_docs
def perturbation_test(table: pd.DataFrame, *, fdr: float = 0.05, n_labels: int = 10, ax: Axes | None = None) -> Axes:
    """Draw each perturbation's significance against its distance from the controls.

    A grey point far to the right is often a perturbation with few cells, whose distance is mostly noise.

    Parameters
    ----------
    table
        The result of :func:`~scphemd.tl.perturbation_test`.
    fdr
        The q-value up to which a perturbation is called.
    n_labels
        How many to name: all if there are no more than this, or else the most significant of those called.
    {ax}

    Returns
    -------
    The axes of the points.

    Examples
    --------
    >>> import matplotlib.pyplot as plt, pandas as pd, scphemd as ph
    >>> table = pd.DataFrame({"distance": [0.9, 0.1], "pvalue": [0.001, 0.6], "qvalue": [0.002, 0.6]}, ["a", "b"])
    >>> ph.pl.perturbation_test(table).get_legend().get_texts()[0].get_text()
    'q ≤ 0.05 (1)'
    >>> plt.close()
    """
    check_table(table, ["distance", "pvalue", "qvalue"], "ph.tl.perturbation_test")
    check_count("n_labels", n_labels, 0)
    tested = table.dropna(subset="pvalue").sort_values("pvalue", kind="stable")
    places = np.column_stack([tested["distance"], -np.log10(tested["pvalue"])])
    called = (tested["qvalue"] <= fdr).to_numpy()
    colors = to_rgba_array([_REST, _CALLED])[called.astype(int)]

    panel = Panel(ax, (4, 3.2))
    ax = panel.ax
    radius = points(ax, places[:, 0], places[:, 1], colors)
    ax.update_datalim([(0, 0)])
    ax.margins(0.1)
    ax.set(xlim=(0, None), xlabel="Mean EMD to controls", ylabel="−log₁₀ p")
    if (tied := (places[:, 1] == places[:, 1].max(initial=0)).sum()) > 2:
        ax.set_title(f"{tied} share the lowest p that the permutations gave", fontsize="small")
    named = np.flatnonzero(called | (len(tested) <= n_labels))[:n_labels]
    if len(named):
        ax.add_artist(PointLabels(ax, places[named], tested.index[named], radius))
    entries = [(f"q ≤ {fdr:g} ({called.sum():,})", _CALLED), (f"q > {fdr:g} ({(~called).sum():,})", _REST)]
    if len(tested) < len(table):
        entries.append((f"not tested ({len(table) - len(tested):,})", "none"))
    add_legends(ax, [Coloring("Perturbations", colors, entries)], marker="o")
    return panel.fit()
