"""The order of specimens along a trajectory."""

import numpy as np
from anndata import AnnData

from scphemd._core.maps.diffusion_map import path_lengths, trends
from scphemd._data.columns import text_array
from scphemd._data.design import Selection, named_specimens
from scphemd._results import Pseudotime, check_free, companion, read_distances, write
from scphemd._utils import check_count

_GRID_POINTS = 101


def pseudotime(
    specimens: AnnData,
    root: Selection,
    *,
    groupby: str | None = None,
    n_neighbors: int | None = None,
    key_added: str = "pseudotime",
    copy: bool = False,
) -> AnnData | None:
    """Order specimens by how far they lie from a root, along the cohort rather than straight across it.

    Each specimen is linked to its nearest neighbours by EMD, and the minimum spanning tree joins what is left apart.
    Pseudotime is the length of the shortest path from the nearest root specimen, divided by the longest such path.

    Parameters
    ----------
    specimens
        Specimens with distances.
    root
        A specimen's name or a list of names; with `groupby`, a group or a list of groups. All of them get 0.
    groupby
        The column of `obs` that holds the groups.
    n_neighbors
        Links for each specimen; by default one less than the root of half their number. Fewer follow a tighter
        curve, and more average out noise.
    key_added
        The column and the record to write.
    {copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["pseudotime"]`, from 0 to 1, and `uns["pseudotime"]`, with the
    `roots`, the longest path's `length` in units of EMD, and the subtypes' smoothed shares, `trends`, along a `grid`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[10, 0], [2, 8], [8, 2], [6, 4]]))
    >>> ph.tl.emd(specimens, ground_distance=[[0, 1], [1, 0]])
    >>> ph.tl.pseudotime(specimens, "0")
    >>> specimens.obs["pseudotime"].round(2).tolist()
    [0.0, 1.0, 0.25, 0.5]
    """
    check_count("n_neighbors", n_neighbors, optional=True)
    distances, shares = read_distances(specimens), companion.shares(specimens)
    roots = named_specimens(specimens, root, groupby, "root")
    check_free(specimens, Pseudotime, key_added)
    n_neighbors = n_neighbors or max(1, round(np.sqrt(specimens.n_obs / 2)) - 1)
    lengths = path_lengths(distances, roots, n_neighbors)
    if lengths.max() == 0:
        raise ValueError(
            "Every specimen is in `root` or identical to one that is, so there is no order. "
            "Choose a smaller root, or add specimens that differ."
        )
    times, grid = lengths / lengths.max(), np.linspace(0, 1, _GRID_POINTS)
    result = Pseudotime(
        key=key_added,
        params={"groupby": groupby, "n_neighbors": n_neighbors},
        roots=text_array(specimens.obs_names[roots]),
        length=float(lengths.max()),
        grid=grid,
        trends=trends(times, shares, grid),
    )
    specimens = specimens.copy() if copy else specimens
    write(specimens, result, {Pseudotime.times: times})
    return specimens if copy else None
