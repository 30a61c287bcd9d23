"""Groups of cells that are of the same kind in every arm, made from the automatic subtypes."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from scphemd._core.cells.states import assign_states
from scphemd._core.common.blocks import one_thread
from scphemd._core.common.grouped import cross_count, group_means
from scphemd._core.common.nearest import build_index
from scphemd._core.stats import matching
from scphemd._results import Cohort, FittedCells


def common_subtypes(
    fit: FittedCells[Cohort], owners: np.ndarray, arms: np.ndarray
) -> tuple[np.ndarray, list[list[int]]]:
    """Group the cells so that a group holds the same kind of cell in every arm.

    A shift that most subtypes share between the arms is removed, and each cell goes to the nearest fine state. Two
    subtypes that are one type before and after that shift are joined. Cells of a state that only one side has are left
    out. No values are read: a cell whose coordinates were not stored is represented by its nearest drawn cell.

    Parameters
    ----------
    fit
        The cells, and their fit.
    owners
        The specimen of each cell, as a code. A cell with -1 takes no part.
    arms
        A code for each specimen.

    Returns
    -------
    Each cell's group, or -1 if it is in no test, and for each group the subtypes that it stands for, the largest first.
    """
    manifold, fitted = fit.result.manifold, fit.result.states
    subtypes, state_subtypes = fit.result.cell_subtypes.astype(np.int32), fitted.subtype
    cells = np.flatnonzero((owners >= 0) & (subtypes[fit.rows] >= 0))
    rows, fitted_owners = fit.rows[cells], np.full(len(subtypes), -1)
    fitted_owners[rows] = owners[cells]
    levels, arms = np.unique(arms, return_inverse=True)
    cell_arms = arms[owners[cells]]
    counts = cross_count(cell_arms, subtypes[rows], (len(levels), state_subtypes.max() + 1))

    labels, specimens = subtypes[manifold.drawn], fitted_owners[manifold.drawn]
    drawn_arms = np.where(specimens >= 0, arms[specimens], -1)
    with one_thread():
        points = manifold.aligned().astype(np.float64)
        states = assign_states(points @ fitted.scaling, labels, fitted.centres["expression"], state_subtypes)
        points -= (middle := points.mean(axis=0))
        members = (drawn_arms == arm for arm in range(len(levels)))
        drawn = [matching.Arm(points[own], labels[own], specimens[own]) for own in members]
        shifts, is_joined = _match(drawn, counts)
        if shifts.any():
            used = drawn_arms >= 0
            present, codes = np.unique(states[used], return_inverse=True)
            centres = group_means(points[used] - shifts[drawn_arms[used]], codes, len(present))
            space, places = fit.space(), cells
            if space is None:
                space, places = manifold.aligned(), manifold.nearest[rows]
            cell_states = np.empty(len(cells), int)
            for arm, shift in enumerate(shifts):
                index, is_own = build_index(centres + middle + shift), cell_arms == arm
                cell_states[is_own] = present[index.query(space[places[is_own]])]
        else:
            cell_states = states[manifold.nearest[rows]]

    # A type that has moved may have no state in both arms, so it is kept or left out as a whole.
    into, has_moved = connected_components(is_joined, directed=False)[1], (is_joined | is_joined.T).any(axis=0)
    state_groups, n_states = into[state_subtypes], len(state_subtypes)
    clusters = np.where(has_moved[state_subtypes], n_states + state_groups, np.arange(n_states))
    is_kept = matching.overlaps(cross_count(cell_arms, clusters[cell_states], (len(levels), clusters.max() + 1)))
    groups = np.full(len(owners), -1)
    groups[cells] = np.where(is_kept[:, clusters], state_groups, -1)[cell_arms, cell_states]
    by_size = np.argsort(-counts.sum(axis=0), kind="stable")
    return groups, [by_size[into[by_size] == group].tolist() for group in range(into.max() + 1)]


def _match(drawn: list[matching.Arm], counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match each arm to the largest, given their `drawn` cells and the `counts` (arms × subtypes) of all cells.

    Returns the shifts to remove (arms × dimensions), and subtypes × subtypes: which are one type that has moved.
    """
    base = int(np.argmax([len(arm.points) for arm in drawn]))
    shifts, is_joined = np.zeros((len(drawn), drawn[base].points.shape[1])), np.zeros(2 * counts.shape[1:], bool)
    for code, arm in enumerate(drawn):
        if code != base and len(arm.points):
            shift = matching.shared_shift(drawn[base], arm)
            shifts[code] = matching.significant_part(drawn[base], arm, shift)
            for halves in matching.shifted_types(drawn[base], arm, shift, counts[[base, code]]):
                is_joined[halves] = True
    return shifts, is_joined
