"""One small positive semidefinite system for each row of a factor.

Matrices are (fits, rank, rank, size), where a size of 1 serves every row, and vectors are laid out
as factors are, (fits, rank, size). LAPACK spends a microsecond on even the smallest matrix, so many
small ones are inverted together, by Gauss-Jordan steps that each run over all of them.
"""

from functools import cache

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array

FLOOR = 1e-13  # relative to the mean diagonal; it keeps rows with too few equations finite
SMALL_RANK = 12
MANY = 48
CACHE_ENTRIES = 1 << 16
PIVOT_CHANCES = 3
EVERY_SUPPORT_ENTRIES = 30_000


def multiply(matrices: Array, vectors: Array) -> Array:
    if matrices.shape[3] == 1:
        return matrices[..., 0] @ vectors
    return np.einsum("frsn,fsn->frn", matrices, vectors)


def diagonals(matrices: Array) -> Array:
    """A writable view, (fits, rank, size)."""
    return np.einsum("frrn->frn", matrices)


def regularised(matrices: Array, damping: Array | float = 0.0) -> Array:
    """A copy that is safely definite, with its diagonal raised by `damping` times itself."""
    matrices = matrices.copy()
    diagonal = diagonals(matrices)
    floor = np.abs(np.add.reduce(diagonal, 2, keepdims=True)) * (FLOOR / diagonal.shape[2]) + 1e-100
    diagonal *= 1 + FLOOR + damping
    diagonal += floor
    return matrices


def restricted(matrices: Array, is_free: Array) -> Array:
    """Each matrix over its free unknowns, with the identity for the rest."""
    matrices = matrices * (is_free[:, :, None] & is_free[:, None])
    diagonals(matrices)[...] += ~is_free
    return matrices


def invert(matrices: Array) -> Array:
    """The inverses of definite matrices, which it may overwrite."""
    fits, rank, _, size = matrices.shape
    if rank > SMALL_RANK or fits * size < MANY or size == 1:
        return batched.inv(matrices.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    flat = matrices.transpose(1, 2, 0, 3).reshape(rank, rank, -1)
    step = CACHE_ENTRIES // rank**2
    for at in range(0, fits * size, step):
        block = flat[..., at : at + step]
        for pivot in range(rank):
            reciprocal = 1 / block[pivot, pivot]
            block[pivot, pivot] = 1
            row, column = block[pivot] * reciprocal, block[:, pivot].copy()
            block[:, pivot] = 0
            block -= column[:, None] * row
            block[pivot] = row
    return flat.reshape(rank, rank, fits, size).transpose(2, 0, 1, 3)


def solve(matrices: Array, targets: Array) -> Array:
    """For semidefinite matrices. One refinement undoes the floor and the inverse's rounding."""
    inverses = invert(regularised(matrices))
    solution = multiply(inverses, targets)
    return solution + multiply(inverses, targets - multiply(matrices, solution))


def nonnegative_solve(matrices: Array, targets: Array) -> Array:
    """For each row, the x ≥ 0 that minimises ½ xᵀNx − bᵀx.

    Block principal pivoting (Kim and Park): solve for the free unknowns, then exchange every one
    that is negative and every fixed one whose gradient is. A row on which that has stopped helping
    exchanges one unknown at a time, which can't cycle. Finished rows drop out.
    """
    if matrices.shape[3] == 1 and targets.size << targets.shape[1] <= EVERY_SUPPORT_ENTRIES:
        return _best_of_every_support(matrices, targets)
    solution = solve(matrices, targets)
    fits, rows = np.nonzero((solution < 0).any(axis=1))
    if not len(rows):
        return solution
    matrices, rank = regularised(matrices).transpose(1, 2, 0, 3), solution.shape[1]
    is_free = np.ascontiguousarray(solution[fits, :, rows].T > 0)
    fewest, chances = np.full(len(rows), rank + 1), np.full(len(rows), PIVOT_CHANCES)
    for _ in range(20 + 3 * rank):
        own = np.ascontiguousarray(matrices[None, :, :, fits, rows % matrices.shape[3]])
        target = np.ascontiguousarray(targets[fits, :, rows].T)
        trial = _solve_definite(restricted(own, is_free[None]), (target * is_free)[None])
        solution[fits, :, rows] = np.maximum(trial[0], 0).T
        slope = multiply(own, trial)[0] - target
        is_wrong = np.where(is_free, trial[0] < 0, slope < -1e-12 * np.abs(target))
        wrong = is_wrong.sum(axis=0)
        if not wrong.any():
            break
        chances = np.where(wrong < fewest, PIVOT_CHANCES, chances - 1)
        is_free ^= is_wrong & ((chances >= 0) | (is_wrong.cumsum(axis=0) == wrong))
        pending = np.flatnonzero(wrong)
        fits, rows, is_free = fits[pending], rows[pending], is_free[:, pending]
        fewest, chances = np.minimum(fewest, wrong)[pending], chances[pending]
    return solution


def _best_of_every_support(matrices: Array, targets: Array) -> Array:
    """For one small matrix, trying all 2ᴿ sets of free unknowns takes the fewest calls."""
    fits, rank, size = targets.shape
    kept, padding = _supports(rank)
    matrix, targets = matrices[:, None, :, :, 0], targets[:, None]
    inverses = batched.inv(matrix * kept + padding) * (kept > 0)
    trials = inverses @ targets
    # By the conditions of optimality: each free unknown is positive, and each other's gradient is.
    is_fixed = padding.sum(axis=2, keepdims=True) > 0.5
    slopes = ((matrix @ inverses - np.eye(rank)) * is_fixed) @ targets
    best = (trials + slopes).min(axis=2).argmax(axis=1)
    return np.maximum(trials[np.arange(fits)[:, None], best, :, np.arange(size)].mT, 0, order="C")


@cache
def _supports(rank: int) -> tuple[Array, Array]:
    """For each set of free unknowns, what to multiply a matrix by and to add, to restrict it."""
    is_free = np.arange(1 << rank)[:, None] >> np.arange(rank) & 1
    kept = is_free[:, None] * is_free[..., None] * (1 + FLOOR * np.eye(rank))
    return kept, np.eye(rank) * (1 - is_free[..., None] + 1e-100)


def _solve_definite(matrices: Array, targets: Array) -> Array:
    _, rank, _, size = matrices.shape
    if rank <= SMALL_RANK // 2 and size >= 4 * MANY:
        return multiply(invert(matrices), targets)
    return batched.solve(matrices[0].transpose(2, 0, 1), targets.T).T
