"""Non-negative least squares from the normal equations, for use inside other kernels."""

import numba
import numpy as np

RIDGE = 1e-10  # shares weight evenly between identical columns


@numba.njit(nogil=True, cache=True)
def solve_nonnegative(gram: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise `x @ gram @ x / 2 - target @ x` over x >= 0, by Lawson and Hanson's active set from a feasible start."""
    solution, free = start.copy(), start > 0
    tolerance = 1e-13 * np.abs(target).max()
    for _ in range(10 * len(target)):
        trial = _solve_free(gram, target, free)
        step, blocking = 1.0, -1
        for column in np.flatnonzero(trial < 0):
            to_zero = solution[column] / (solution[column] - trial[column])
            if to_zero < step:
                step, blocking = to_zero, int(column)
        solution = np.maximum(solution + step * (trial - solution), 0)
        if blocking >= 0:
            solution[blocking], free[blocking] = 0, False
            continue
        gradient = np.where(free, -np.inf, target - (gram * solution).sum(axis=1))
        if gradient.max() <= tolerance:
            break
        free[gradient.argmax()] = True
    return solution


@numba.njit(nogil=True, cache=True)
def _solve_free(gram: np.ndarray, target: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Solve for the `free` unknowns by Cholesky; a call into LAPACK would cost more than the work."""
    columns = np.flatnonzero(free)
    factor, values = np.zeros((len(columns), len(columns))), target[columns]
    for row, own in enumerate(columns):
        for column in range(row + 1):
            entry = gram[own, columns[column]]
            for inner in range(column):
                entry -= factor[row, inner] * factor[column, inner]
            if column < row:
                factor[row, column] = entry / factor[column, column]
                values[row] -= factor[row, column] * values[column]
            else:
                factor[row, row] = np.sqrt(max(entry, 0) + RIDGE * gram[own, own] + 1e-300)
        values[row] /= factor[row, row]
    solution = np.zeros(len(target))
    for row in range(len(columns) - 1, -1, -1):
        for later in range(row + 1, len(columns)):
            values[row] -= factor[later, row] * solution[columns[later]]
        solution[columns[row]] = values[row] / factor[row, row]
    return solution


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def normal_equations(design: np.ndarray, weights: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two sides of weighted least squares; `design` is unknowns × observations."""
    gram, target = np.empty((len(design), len(design))), np.empty(len(design))
    for row in range(len(design)):
        weighted = design[row] * weights
        for column in range(row + 2):
            other, total = values if column > row else design[column], 0.0
            for position in range(len(weighted)):
                total += weighted[position] * other[position]
            if column > row:
                target[row] = total
            else:
                gram[row, column] = gram[column, row] = total
    return gram, target


@numba.njit(nogil=True, cache=True)
def combine(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `coefficients @ design`, with the same rounding whatever else is being computed."""
    total = np.zeros(design.shape[1])
    for row, coefficient in enumerate(coefficients):
        for position in range(len(total)):
            total[position] += coefficient * design[row, position]
    return total


@numba.njit(nogil=True, cache=True)
def fit_nnls(design: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Fit each row of `profiles` by the rows of `design`, leaving out its NaN."""
    coefficients = np.empty((len(profiles), len(design)))
    for row, profile in enumerate(profiles):
        missing = np.isnan(profile)
        gram, target = normal_equations(design, 1.0 - missing, np.where(missing, 0, profile))
        coefficients[row] = solve_nonnegative(gram, target, np.ones(len(design)))
    return coefficients
