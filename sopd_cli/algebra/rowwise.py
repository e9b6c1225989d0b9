"""One small positive semidefinite system for each row of a factor.

Matrices are (fits, rank, rank, size), where a size of 1 serves every row, and vectors are laid out
as factors are, (fits, rank, size). LAPACK spends a microsecond on even the smallest matrix, so many
small ones are inverted together, by Gauss-Jordan steps that each run over all of them. Still more,
or larger ones, are factored as LDLᵀ instead, which takes a sixth of the products but more calls.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array

FLOOR = 1e-13  # relative to the mean diagonal; it keeps rows with too few equations finite
SMALL_RANK = 12
MANY = 48
CACHE_ENTRIES = 1 << 16
FACTOR_ROWS, FACTOR_ENTRIES = 120, 24_000  # of all the matrices, from which factoring is fastest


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


def suits_factoring(matrices: Array) -> bool:
    fits, _, _, size = matrices.shape
    return size > 1 and fits * size >= FACTOR_ROWS and matrices.size >= FACTOR_ENTRIES


def inverse(matrices: Array) -> Callable[[Array], Array]:
    """The product with the inverses of definite matrices, which it may overwrite."""
    if not suits_factoring(matrices):
        return partial(multiply, invert(matrices))
    for pivot in range(matrices.shape[1]):  # LD takes the lower triangle, and Lᵀ the rest
        done, later = slice(pivot), slice(pivot + 1, None)
        column = matrices[:, pivot:, pivot]
        if pivot:
            column -= multiply(matrices[:, pivot:, done], matrices[:, done, pivot])
        np.divide(column[:, 1:], column[:, :1], out=matrices[:, pivot, later])
    return partial(_substitute, matrices)


def _substitute(factored: Array, targets: Array) -> Array:
    rank, solution = factored.shape[1], targets.copy()
    for row in range(1, rank):
        solution[:, row] -= np.einsum("fsn,fsn->fn", factored[:, :row, row], solution[:, :row])
    solution /= diagonals(factored)
    for row in range(rank - 1)[::-1]:
        later = slice(row + 1, None)
        solution[:, row] -= np.einsum("fsn,fsn->fn", factored[:, row, later], solution[:, later])
    return solution


def solve(matrices: Array, targets: Array) -> Array:
    """For semidefinite matrices. One refinement undoes the floor and the inverse's rounding."""
    roughly = inverse(regularised(matrices))
    solution = roughly(targets)
    return solution + roughly(targets - multiply(matrices, solution))
