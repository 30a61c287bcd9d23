"""The cost of moving a cell from one subtype or state to another."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from scphemd._data.columns import labels
from scphemd._data.mudata import CellData
from scphemd._results import cohort
from scphemd._results.cohort_results import Counted, Grounded
from scphemd._results.companion import distance_matrix
from scphemd._results.handler import Cells
from scphemd._utils.checks import check_choice
from scphemd._utils.messages import warn

type Ground = Literal["expression", "phate"] | pd.DataFrame | np.ndarray


def ground_distance[Data: CellData](
    adata: Data, *, ground: Ground = "expression", key: str = "phemd", copy: bool = False
) -> Data | None:
    """Measure the distances between the centres of the subtypes, and between those of their states.

    The step of :func:`phemd` after :func:`histograms`. :func:`scphemd.get.specimens` then gives the object for
    :func:`emd`, :func:`specimen_map` and :func:`specimen_groups`.

    Returns
    -------
    None, or a copy if `copy` is set. Adds `ground_distance` and `state_distance` to `uns["phemd"]`, and drops the
    distances, map and groups that came from an earlier ground distance.

    Examples
    --------
    >>> import numpy as np, scphemd as ph
    >>> adata = ph.datasets.branching(20)
    >>> ph.tl.phemd(adata, "specimen", n_subtypes=3)
    >>> ph.tl.ground_distance(adata, ground=1 - np.eye(3))
    >>> specimens = ph.get.specimens(adata)
    >>> ph.tl.emd(specimens)
    >>> bool(specimens.obsp["emd"].max() <= 1)
    True
    """
    cells = Cells(adata, key=key, copy=copy)
    result = cohort.read_step(cells.adata, Counted, key)
    stored_order = cohort.subtype_labels(cells.adata, result).names
    shown_order = labels(cells.adata, cohort.subtype_column(cells.adata, result), "key").names
    if not isinstance(checked := check_ground(ground, shown_order), str):
        ground = pd.DataFrame(checked, shown_order, shown_order)
    return cells.store(add_ground_distance(result, ground, stored_order), keep=True)


def check_ground(ground: Ground, subtypes: np.ndarray | None) -> str | np.ndarray:
    """Return the name of a space, or the user's distances in the order of `subtypes`."""
    if isinstance(ground, str | None):
        check_choice("ground", ground, ("expression", "phate"))
        return str(ground)
    if subtypes is None:
        raise ValueError(
            "Your own `ground` needs subtypes that are known beforehand. Pass `subtype_key`, or run "
            "`ph.tl.phemd` first and then `ph.tl.ground_distance`."
        )
    return distance_matrix(ground, list(subtypes), "`ground`")


def add_ground_distance(result: Counted, ground: Ground, subtypes: np.ndarray) -> Grounded:
    """Extend a result with ground distances. The user's own are between subtypes, so states then play no part."""
    space = check_ground(ground, subtypes)
    if not isinstance(space, str):
        return Grounded(**result.carried(ground="user"), ground_distance=space)

    if space == "phate" and (n_parts := result.manifold.n_graph_components) > 1:
        warn(
            f"The cell graph falls into {n_parts} disconnected parts, and PHATE distances between parts do not say "
            'how far apart they are. Use `ground="expression"`, or raise `knn`.'
        )
    subtype_centres, state_centres = result.states.subtype_centres[space], result.states.centres[space]
    return Grounded(
        **result.carried(ground=space),
        ground_distance=cdist(subtype_centres, subtype_centres),
        state_distance=None if result.n_states is None else cdist(state_centres, state_centres),
    )
