"""The map of the specimens, and groups of similar ones."""

from functools import cache
from typing import Literal

import numpy as np
from anndata import AnnData

from scphemd._core.maps import groups
from scphemd._core.maps.diffusion_map import DiffusionMap, choose_n_neighbors, diffusion_map, extend
from scphemd._data.columns import Labels, text_array
from scphemd._results import Groups, Map, check_free, read_distances, write
from scphemd._results.maps import read_map
from scphemd._utils import check_choice, check_count


def specimen_map(
    specimens: AnnData, *, n_components: int = 10, n_neighbors: int | None = None, copy: bool = False
) -> AnnData | None:
    r"""Embed the specimens with a diffusion map of their distances.

    The affinity of two specimens is :math:`\sqrt{2 s_i s_j / (s_i^2 + s_j^2)} \exp(-d_{ij}^2 / (s_i^2 + s_j^2))`,
    with local bandwidths :math:`s`, divided by the density at both. The coordinates are the right eigenvectors of
    that random walk times their eigenvalues, so distances on the map are diffusion distances.

    Parameters
    ----------
    {with_distances}
    n_components
        Axes to compute; n specimens have n - 1 at most.
    n_neighbors
        A specimen's bandwidth is its distance to this neighbour. Fewer show more local detail. By default it is
        the root of half the specimens and at least 3, raised until the neighbourhoods join all specimens.
    {copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obsm["X_phemd"]`, without the constant component, and
    `uns["phemd_map"]` with the eigenvalues.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9.0, 1], [6, 4], [1, 9]]))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.specimen_map(specimens)
    >>> specimens.obsm["X_phemd"][:, 0].argsort()
    array([0, 1, 2])
    """
    check_count("n_components", n_components)
    check_count("n_neighbors", n_neighbors, optional=True)
    distances = read_distances(specimens)
    check_free(specimens, Map)
    n_neighbors = n_neighbors or choose_n_neighbors(distances)
    fitted = diffusion_map(distances, n_components, n_neighbors)

    specimens = specimens.copy() if copy else specimens
    result = Map(
        params={"n_components": n_components, "n_neighbors": n_neighbors},
        specimens=text_array(specimens.obs_names),
        eigenvalues=fitted.eigenvalues,
        bandwidths=fitted.bandwidths,
        densities=fitted.densities,
    )
    write(specimens, result, {Map.places: fitted.coordinates})
    return specimens if copy else None


def specimen_groups(
    specimens: AnnData,
    *,
    n_groups: int | None = None,
    method: Literal["hierarchical", "pam"] = "hierarchical",
    copy: bool = False,
) -> AnnData | None:
    """Group the specimens by their distances.

    Groups describe a cohort; they are no evidence of structure, since specimens that differ by noise are grouped too.

    Parameters
    ----------
    {with_distances}
    n_groups
        By default, the number from 2 to 15 with the lowest Kelley-Gardner-Sutcliffe penalty.
    method
        Cut the complete-linkage tree, as the paper does, or partition around medoids.
    {copy}

    Returns
    -------
    None, or a copy if `copy` is set. Writes `obs["phemd_group"]`, named "G-1", "G-2", ... along the dendrogram,
    which is in `uns["phemd_groups"]`.

    Examples
    --------
    >>> import anndata as ad, numpy as np, scphemd as ph
    >>> specimens = ad.AnnData(np.array([[9.0, 1], [8, 2], [1, 9], [2, 8]]))
    >>> ph.tl.emd(specimens, ground_distance=1 - np.eye(2))
    >>> ph.tl.specimen_groups(specimens)
    >>> list(specimens.obs["phemd_group"])
    ['G-1', 'G-1', 'G-2', 'G-2']
    """
    check_choice("method", method, ("hierarchical", "pam"))
    check_count("n_groups", n_groups, optional=True)
    distances = read_distances(specimens)
    check_free(specimens, Groups)
    tree = groups.build_tree(distances)
    n_distinct = int((tree[:, 2] > 0).sum()) + 1
    if n_groups is not None and n_groups > n_distinct:
        raise ValueError(f"`n_groups={n_groups}` is more than the {n_distinct} specimens that differ. Ask for fewer.")

    @cache
    def partition(count: int) -> np.ndarray:
        return groups.partition_around_medoids(distances, count) if method == "pam" else groups.cut_tree(tree, count)

    n_groups = n_groups or groups.choose_n_groups(distances, partition, n_distinct)
    codes = groups.number_along_leaves(partition(n_groups), tree)

    specimens = specimens.copy() if copy else specimens
    column = Labels(codes, text_array([f"G-{code + 1}" for code in range(n_groups)])).categorical()
    write(specimens, Groups(params={"n_groups": n_groups, "method": method}, linkage=tree), {Groups.column: column})
    return specimens if copy else None


def place_on_map(new: AnnData, reference: AnnData, distances: np.ndarray) -> np.ndarray:
    """Return the places of `new` specimens on the reference's map, given their EMDs to its specimens."""
    fields, n_neighbors = read_map(reference)
    return extend(DiffusionMap(**fields), distances, n_neighbors)
