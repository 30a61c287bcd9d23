"""The optimal flow between two histograms."""

import warnings

import numpy as np

MAX_ITERATIONS = 10_000_000
_ROUNDING = 1e-13  # of the whole mass


def moved_mass(source: np.ndarray, target: np.ndarray, ground_distance: np.ndarray) -> np.ndarray:
    """Return an optimal plan between two histograms that each sum to 1, without the mass that stays in its bin.

    Along a line, passing mass on from bin to bin costs the same as moving it directly. Of such equal plans, one that
    leaves all shared mass in place is chosen, unless a broken triangle inequality makes a detour cheaper.
    """
    costs = ground_distance / (ground_distance.max() or 1.0)  # POT is silently wrong for tiny costs.
    difference = np.where(np.abs(source - target) > _ROUNDING, source - target, 0)
    if not difference.min() < 0 < difference.max():
        return np.zeros_like(costs)
    direct = _solve(np.maximum(difference, 0), np.maximum(-difference, 0), costs)
    free = _solve(source, target, costs)
    plan = direct if (direct * costs).sum() <= (free * costs).sum() * (1 + 1e-10) else free
    np.fill_diagonal(plan, 0)
    return np.where(plan > _ROUNDING, plan, 0)


def _solve(source: np.ndarray, target: np.ndarray, costs: np.ndarray) -> np.ndarray:
    import ot

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # POT only warns of a failure; the code below is an error.
        plan, log = ot.emd(source / source.sum(), target / target.sum(), costs, numItermax=MAX_ITERATIONS, log=True)
    if log["result_code"] != 1:
        raise RuntimeError(f"The transport plan did not reach its optimum: {log['warning']}")
    return plan * source.sum()
