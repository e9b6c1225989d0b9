"""For each row of a factor, the x ≥ 0 that minimises ½ xᵀNx − bᵀx. Arrays are as in `rowwise`.

Block principal pivoting (Kim and Park): solve for the free unknowns, then exchange every one that
is negative and every fixed one whose gradient is. A row on which that has stopped helping exchanges
one unknown at a time, which can't cycle. Finished rows drop out.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.rowwise import (
    FLOOR,
    MANY,
    SMALL_RANK,
    diagonals,
    inverse,
    invert,
    multiply,
    regularised,
    restricted,
    solve,
    suits_factoring,
)

CHUNK_ENTRIES = 1 << 18  # of the matrices of the rows that pivot together
PIVOT_CHANCES = 3
SAFE_INFLATION = 1e6
FEW_SUPPORTS, EVERY_SUPPORT_ENTRIES = 128, 30_000  # over all fits; and their values

# From fits, rows, targets and which unknowns are free, to those unknowns and the others' gradients.
type Attempt = Callable[[Array, Array, Array, Array], Array]


def nonnegative_solve(matrices: Array, targets: Array, nearby: Array | None = None) -> Array:
    """The solution of a `nearby` problem tells which unknowns to try first."""
    count, rank, size = targets.shape
    is_shared = matrices.shape[3] == 1
    if is_shared and count << rank <= min(FEW_SUPPORTS, EVERY_SUPPORT_ENTRIES // (rank * size)):
        return _best_of_every_support(matrices, targets)
    if nearby is None or is_shared:
        solution = solve(matrices, targets)
        is_wrong, guess = solution < 0, (solution if nearby is None else nearby) > 0
    else:
        guess = nearby > 0
        solution = solve(restricted(matrices, guess), targets * guess)
        is_wrong = np.where(guess, solution, multiply(matrices, solution) - targets) < 0
        guess ^= is_wrong
    fits, rows = np.nonzero(is_wrong.any(axis=1))
    if not len(rows):
        return solution
    step = max(CHUNK_ENTRIES // rank**2, MANY)
    if is_shared and count << rank <= min(len(rows) // 2, step) and _inverts_safely(matrices):
        table = _every_support(matrices).reshape(-1, rank, rank).transpose(1, 2, 0)
        attempt = partial(_look_up, np.ascontiguousarray(table))
    else:
        attempt = partial(_restrict_and_solve, regularised(matrices).transpose(1, 2, 0, 3))
    for at in range(0, len(rows), step):
        own, places = fits[at : at + step], rows[at : at + step]
        target = np.ascontiguousarray(targets[own, :, places].T)
        is_free = np.ascontiguousarray(guess[own, :, places].T)
        solution[own, :, places] = _pivot(attempt, own, places, target, is_free).T
    return solution


def _inverts_safely(matrices: Array) -> bool:
    """Unlike a solve, a product with a nearly singular matrix's inverse leaves a large residual."""
    inflation = diagonals(invert(regularised(matrices))) * diagonals(matrices)
    return bool(np.abs(inflation).max() < SAFE_INFLATION)


def _pivot(attempt: Attempt, fits: Array, rows: Array, target: Array, is_free: Array) -> Array:
    """The solutions for these rows. They, the targets and the first guess are (rank, rows)."""
    rank, count = target.shape
    solution, places = np.empty((rank, count)), np.arange(count)
    fewest, chances = np.full(count, rank + 1), np.full(count, PIVOT_CHANCES)
    for _ in range(20 + 3 * rank):
        values = attempt(fits[places], rows[places], target, is_free)
        solution[:, places] = np.maximum(values, 0) * is_free
        is_wrong = values < -1e-12 * np.abs(target) * ~is_free
        wrong = is_wrong.sum(axis=0)
        if not len(pending := np.flatnonzero(wrong)):
            break
        places, wrong, fewest, chances = (own[pending] for own in (places, wrong, fewest, chances))
        target, is_free, is_wrong = (own.take(pending, 1) for own in (target, is_free, is_wrong))
        chances = np.where(wrong < fewest, PIVOT_CHANCES, chances - 1)
        fewest = np.minimum(fewest, wrong)
        if chances.min() < 0:
            is_wrong &= (chances >= 0) | (is_wrong.cumsum(axis=0) == wrong)
        is_free ^= is_wrong
    return solution


def _restrict_and_solve(
    matrices: Array, fits: Array, rows: Array, target: Array, is_free: Array
) -> Array:
    own = np.ascontiguousarray(matrices[None, :, :, fits, rows % matrices.shape[3]])
    trial = _solve_definite(restricted(own, is_free[None]), (target * is_free)[None])
    return np.where(is_free, trial[0], multiply(own, trial)[0] - target)


def _look_up(table: Array, fits: Array, rows: Array, target: Array, is_free: Array) -> Array:
    """Where rows share a matrix and outnumber its supports, each support is inverted only once."""
    rank = len(target)
    supports = (2.0 ** np.arange(rank) @ is_free).astype(int)
    return np.einsum("rsn,sn->rn", table.take((fits << rank) + supports, axis=2), target)


def _best_of_every_support(matrices: Array, targets: Array) -> Array:
    """For one small matrix, trying all 2ᴿ sets of free unknowns takes the fewest calls."""
    fits, rank, size = targets.shape
    values = _every_support(matrices) @ targets[:, None]
    # By the conditions of optimality: each free unknown is positive, and each other's gradient is.
    best = values.min(axis=2).argmax(axis=1)
    chosen = values[np.arange(fits)[:, None], best, :, np.arange(size)] * _supports(rank)[0][best]
    return np.maximum(chosen.mT, 0, order="C")


def _every_support(matrices: Array) -> Array:
    """(fits, 2ᴿ, rank, rank): the map from a target to what an `Attempt` gives."""
    rank, matrix = matrices.shape[1], matrices[:, None, :, :, 0]
    is_free, kept, padding = _supports(rank)
    inverses = batched.inv(matrix * kept + padding) * (kept > 0)
    return np.where(is_free[..., None], inverses, matrix @ inverses - np.eye(rank))


@cache
def _supports(rank: int) -> tuple[Array, Array, Array]:
    """Each set of free unknowns, and what to multiply a matrix by and to add, to restrict it."""
    is_free = np.arange(1 << rank)[:, None] >> np.arange(rank) & 1
    kept = is_free[:, None] * is_free[..., None] * (1 + FLOOR * np.eye(rank))
    return is_free > 0, kept, np.eye(rank) * (1 - is_free[..., None] + 1e-100)


def _solve_definite(matrices: Array, targets: Array) -> Array:
    _, rank, _, size = matrices.shape
    if suits_factoring(matrices) or (rank <= SMALL_RANK // 2 and size >= 4 * MANY):
        return inverse(matrices)(targets)
    return batched.solve(matrices[0].transpose(2, 0, 1), targets.T).T
