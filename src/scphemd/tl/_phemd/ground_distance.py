"""The cost of moving a cell from one subtype or state to another."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import cdist

from scphemd._data.columns import labels
from scphemd._results import cohort
from scphemd._results.companion import distance_matrix
from scphemd._results.handler import takes_cells
from scphemd._results.record import Record, update_record
from scphemd._utils.messages import check_choice, warn

type Ground = Literal["expression", "phate"] | pd.DataFrame | np.ndarray


@takes_cells
def ground_distance(
    adata: AnnData, *, ground: Ground = "expression", key: str = "phemd", copy: bool = False
) -> AnnData | None:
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
    adata = adata.copy() if copy else adata
    record = cohort.up_to(cohort.read_cohort(adata, key, "histograms"), "histograms")
    stored_order = cohort.subtype_labels(adata, record, key).names
    shown_order = labels(adata, cohort.subtype_slot(key)[1], "key").names
    if not isinstance(checked := check_ground(ground, shown_order), str):
        ground = pd.DataFrame(checked, shown_order, shown_order)
    update_record(adata, key, add_ground_distance(record, ground, stored_order))
    return adata if copy else None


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


def add_ground_distance(record: Record, ground: Ground, subtypes: np.ndarray) -> Record:
    """Extend a record with ground distances. The user's own are between subtypes, so states then play no part."""
    space = check_ground(ground, subtypes)
    if not isinstance(space, str):
        params = {**record["params"], "ground": "user"}
        return {**record, "params": params, "ground_distance": space, "state_distance": None}

    if space == "phate" and (n_parts := record["manifold"]["n_graph_components"]) > 1:
        warn(
            f"The cell graph falls into {n_parts} disconnected parts, and PHATE distances between parts do not say "
            'how far apart they are. Use `ground="expression"`, or raise `knn`.'
        )
    subtype_centres, state_centres = record["states"]["subtype_centres"][space], record["states"]["centres"][space]
    return {
        **record,
        "params": {**record["params"], "ground": space},
        "ground_distance": cdist(subtype_centres, subtype_centres),
        "state_distance": None if record["params"].get("n_states") is None else cdist(state_centres, state_centres),
    }
