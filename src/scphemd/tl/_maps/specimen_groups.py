"""Groups of similar specimens."""

from functools import cache
from typing import Literal

import numpy as np
from anndata import AnnData

from scphemd._core.maps import groups
from scphemd._data.columns import Labels, text_array
from scphemd._results.dependencies import read_distances
from scphemd._results.map_results import Groups
from scphemd._results.store import check_free, write
from scphemd._utils.checks import check_choice, check_count
from scphemd._utils.docs import shared_docs


@shared_docs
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
