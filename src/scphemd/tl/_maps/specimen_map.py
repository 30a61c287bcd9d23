"""The map of the specimens."""

from anndata import AnnData

from scphemd._core.maps.diffusion_map import choose_n_neighbors, diffusion_map
from scphemd._data.columns import text_array
from scphemd._results.dependencies import read_distances
from scphemd._results.map_results import Map
from scphemd._results.store import check_free, write
from scphemd._utils.checks import check_count
from scphemd._utils.docs import shared_docs


@shared_docs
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
