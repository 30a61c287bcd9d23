"""Archetypal analysis by block descent (Chen, Mairal and Harchaoui 2014), with momentum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scphemd._core.common.blocks import map_blocks, row_blocks

from .simplex import refine_weights, simplex_weights

_TOLERANCE = 1e-5
_BLOCK_SIZE = 1024  # Points whose products and weights stay in the cache together.
_N_CANDIDATES = 32  # Points that may join the builders of an archetype in one pricing round.
_N_ROUNDS = 2  # Pricing rounds in one iteration.
_DEAD = 1e-7  # An archetype whose squared weights sum to less is unused.
_MOMENTUM = 0.5  # Share of the last move that is added to the next; more overshoots at small numbers of archetypes.


@dataclass(frozen=True)
class Level:
    """The fit for one number of archetypes.

    Attributes
    ----------
    archetypes
        Archetypes by dimensions; equal to ``builders @ points``.
    builders
        Archetypes by points, each row on the simplex.
    residual
        Frobenius norm of what the archetypes leave unexplained, relative to that of the centred points.
    n_iterations
        Iterations that were run.
    converged
        Whether the residual stopped falling within the iterations allowed.
    """

    archetypes: np.ndarray
    builders: sparse.csr_array
    residual: float
    n_iterations: int
    converged: bool


def successive_projections(points: np.ndarray, n_picks: int) -> tuple[np.ndarray, np.ndarray]:
    """Pick, again and again, the point farthest from the span of the earlier picks.

    Returns the positions of the picks and their squared distances from that span; fewer than `n_picks` if the rank runs
    out. Ties go to the longer point, then to the earlier one.
    """
    residuals = np.array(points, dtype=np.float64, order="C")
    lengths = remaining = _squared_norms(residuals)
    negligible = 1e-20 * lengths.max(initial=0.0)
    positions, squared_norms = [], []
    for _ in range(min(n_picks, *residuals.shape)):
        largest = remaining.max()
        if largest <= negligible:
            break
        tied = np.flatnonzero(remaining >= largest * (1 - 1e-12))
        pick = tied[lengths[tied].argmax()]
        positions.append(pick)
        squared_norms.append(remaining[pick])
        direction = residuals[pick] / np.sqrt(remaining[pick])
        # Downdating the norms alone would be cheaper, but too coarse to tell where the rank ends.
        for rows in row_blocks(len(residuals), _BLOCK_SIZE):
            residuals[rows] -= np.outer(np.einsum("ij,j->i", residuals[rows], direction), direction)
        remaining = _squared_norms(residuals)
    return np.array(positions, dtype=np.intp), np.array(squared_norms, dtype=np.float64)


def fit_levels(
    points: np.ndarray, starts: np.ndarray, counts: Sequence[int], *, max_iter: int = 50, tol: float = _TOLERANCE
) -> list[Level]:
    """Fit a level from ``starts[:count]`` for each of `counts`, on several threads.

    The residual never rises. A fit stops once an iteration without momentum lowers it by at most `tol`.
    """
    points, starts = np.asarray(points, dtype=np.float64), np.asarray(starts)
    if not all(1 <= count <= len(starts) for count in counts):
        raise ValueError(f"Each level needs between 1 and {len(starts)} archetypes, the number of starts.")
    if not np.isfinite(points).all():
        raise ValueError("Points must be finite.")
    # With a total sum of squares of 1, the loss is the square of the relative residual.
    standard = np.subtract(points, points.mean(axis=0), order="C")
    standard /= np.abs(standard).max() or 1.0
    standard /= np.sqrt(_squared_norms(standard).sum()) or 1.0

    def fit(count: int) -> Level:
        builders, residual, n_iterations, converged = _descend(standard, starts[:count], max_iter, tol)
        return Level(builders @ points, builders, residual, n_iterations, converged)

    return list(map_blocks(fit, counts, "Fitting archetypes"))


@dataclass(frozen=True)
class _State:
    """Archetypes, with all that the next step needs to know about the best weights H of the points X on them."""

    members: np.ndarray  # Archetypes by working set: positions of points.
    shares: np.ndarray  # The builder weights of those points.
    archetypes: np.ndarray
    overlaps: np.ndarray  # H'H
    sums: np.ndarray  # H'X
    residual: float


def _descend(
    points: np.ndarray, starts: np.ndarray, max_iter: int, tol: float
) -> tuple[sparse.csr_array, float, int, bool]:
    weights = np.zeros((len(points), len(starts)))  # Kept between iterations as the warm start.
    state = previous = _weigh(points, starts[:, None], np.ones((len(starts), 1)), weights)
    n_iterations, converged = 0, False
    while n_iterations < max_iter and not converged:
        n_iterations += 1
        push = _MOMENTUM * (state.archetypes - previous.archetypes)
        members, shares = _rebuild(points, state, push)
        restarted = _restart_dead(points, state, members, shares)
        trial = _weigh(points, members, shares, weights)
        gain = state.residual - trial.residual
        # A poor step may be the fault of the momentum, so only a plain step can end the fit.
        converged = gain <= tol and previous is state
        previous, state = state, trial if gain >= 0 else state
        if gain <= tol or restarted:
            previous = state

    rows, slots = np.nonzero(state.shares)
    entries = state.shares[rows, slots], (rows, state.members[rows, slots])
    return sparse.csr_array(entries, shape=(len(starts), len(points))), state.residual, n_iterations, converged


def _weigh(points: np.ndarray, members: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> _State:
    """Solve for the weights of every point, in place, and sum them up."""
    archetypes = np.einsum("km,kmd->kd", shares, points[members])
    gram = archetypes @ archetypes.T
    overlaps, sums, total = np.zeros_like(gram), np.zeros_like(archetypes), 0.0
    for rows in row_blocks(len(points), _BLOCK_SIZE):
        block, block_weights = points[rows], weights[rows]
        refine_weights(gram, block @ archetypes.T, block_weights)
        overlaps += block_weights.T @ block_weights
        sums += block_weights.T @ block
        total += float(np.vdot(block, block))
    loss = total - 2 * np.vdot(sums, archetypes) + np.vdot(overlaps, gram)
    return _State(members, shares, archetypes, overlaps, sums, float(np.sqrt(max(loss, 0.0))))


def _rebuild(points: np.ndarray, state: _State, push: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each archetype in turn to its best place in the hull of the points, with the optimum shifted by `push`.

    Each solve is exact on a working set: the present builders, and the points of steepest descent. One matrix product
    prices all points for all archetypes, so an archetype comes to rest only where no point at all would improve it.
    """
    members, shares, archetypes, overlaps = state.members, state.shares, state.archetypes.copy(), state.overlaps
    sums = state.sums + overlaps @ push
    for _ in range(_N_ROUNDS):
        members, shares = _working_sets((sums - overlaps @ archetypes) @ points.T, members, shares)
        for j in np.flatnonzero(overlaps.diagonal() >= _DEAD):
            move = (sums[j] - overlaps[j] @ archetypes) / overlaps[j, j]
            offsets = points[members[j]] - archetypes[j]
            refine_weights(offsets @ offsets.T, (offsets @ move)[None], shares[j : j + 1])
            archetypes[j] += shares[j] @ offsets
    return members, shares


def _working_sets(descents: np.ndarray, members: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the members in use, and fill up each set with the points of steepest descent."""
    n_points = descents.shape[1]
    size = min(np.count_nonzero(shares, axis=1).max() + _N_CANDIDATES, n_points)
    rows, slots = np.nonzero(shares)
    # Members in use rank first, so one selection finds both kinds.
    descents[rows, members[rows, slots]] = np.inf
    chosen = np.argpartition(descents, -size, axis=1)[:, n_points - size :]
    is_kept = np.take_along_axis(descents, chosen, axis=1) == np.inf
    new_shares = np.zeros(chosen.shape)
    chosen[is_kept], new_shares[is_kept] = members[rows, slots], shares[rows, slots]
    return chosen, new_shares


def _restart_dead(points: np.ndarray, state: _State, members: np.ndarray, shares: np.ndarray) -> bool:
    """Move unused archetypes to the points that are fitted worst, in place, and tell whether there were any."""
    dead = np.flatnonzero(state.overlaps.diagonal() < _DEAD)[: len(points)]
    if len(dead) == 0:
        return False
    errors = np.concatenate(
        [
            _squared_norms(points[rows] - simplex_weights(points[rows], state.archetypes) @ state.archetypes)
            for rows in row_blocks(len(points), _BLOCK_SIZE)
        ]
    )
    members[dead, 0] = np.argsort(-errors, kind="stable")[: len(dead)]
    shares[dead] = 0.0
    shares[dead, 0] = 1.0
    return True


def _squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
