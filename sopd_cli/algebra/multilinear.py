"""Products of small tensors with a matrix per mode, and the subspaces that make those matrices.

A stack is (fits, *shape), and a matrix is (fits, new size, size). Either may have one member that
serves all the fits of the other.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, inner

# A Gram matrix resolves directions down to this share of the strongest one's energy.
GRAM_REACH = 1e-7
SLICE_WORK = 1_000_000  # multiplications, from which slice by slice is faster than one tall product
SMALL_SVD = 300  # entries, up to which the SVD itself is fastest
CLEAR_GAP = 0.02  # a ratio of energies, whose square is what a power step leaves of the error


def mode_product(stack: Array, matrices: Array, mode: int) -> Array:
    shape = stack.shape
    view = stack.reshape(len(stack), prod(shape[1 : mode + 1]), shape[mode + 1], -1)
    if view.shape[3] > 1:
        product = matrices[:, None] @ view
    elif mode > 1 and prod(shape[2:]) * matrices.shape[1] > SLICE_WORK:
        product = stack.reshape(*shape[:2], -1, shape[mode + 1]) @ matrices.mT[:, None]
    else:
        product = view[..., 0] @ matrices.mT
    return product.reshape(len(product), *shape[1 : mode + 1], -1, *shape[mode + 2 :])


def multilinear(stack: Array, matrices: Sequence[Array | None]) -> Array:
    """Multiply every mode that has a matrix, in the order that keeps the intermediates small."""
    growths = [
        (matrix.shape[1] / matrix.shape[2], 0 < mode < len(matrices) - 1, mode, matrix)
        for mode, matrix in enumerate(matrices)
        if matrix is not None
    ]
    for _, _, mode, matrix in sorted(growths):  # among equals the ends, which take one product
        stack = mode_product(stack, matrix, mode)
    return stack


def on_modes(matrices: Array | None, modes: Sequence[int], order: int) -> list[Array | None]:
    """One matrix per mode, where only these modes are multiplied."""
    return [matrices if mode in modes else None for mode in range(order)]


def gaussian_probes(shape: Sequence[int], width: int) -> list[Array | None]:
    """Fixed random rows for each mode longer than `width`, which keep norms in expectation.

    Modes of equal size get the same, so a sketch also keeps any symmetry.
    """
    random = np.random.default_rng(0)
    probes = {
        size: random.standard_normal((1, width, size)) / np.sqrt(width)
        for size in sorted(set(shape))
        if size > width
    }
    return [*map(probes.get, shape)]


def rank_one_terms(core: Array, bases: Sequence[Array | None]) -> list[Array]:
    """A Tucker model as the factors of a CP model, with one term per fibre of the core.

    The fibres run along the mode that has no basis, of which there may be one, or the longest.
    """
    ranks = core.shape[1:]
    along = max(range(len(ranks)), key=lambda mode: (bases[mode] is None, ranks[mode]))
    places = np.indices([1 if mode == along else rank for mode, rank in enumerate(ranks)])
    fibres = np.moveaxis(core, along + 1, -1).reshape(len(core), -1, ranks[along])

    def factor(mode: int, rows: Array | None) -> Array:
        if rows is None:
            return fibres
        return fibres @ rows if mode == along else rows[:, places[mode].ravel()]

    return [factor(mode, rows) for mode, rows in enumerate(bases)]


def expanded(core: Array, bases: Sequence[Array | None]) -> Array:
    """The full tensors of Tucker models."""
    return multilinear(core, [None if rows is None else rows.mT for rows in bases])


def orthonormal_rows(rows: Array) -> Array:
    """Gram-Schmidt's rows, completed arbitrarily where the given ones are dependent."""
    columns, triangle = batched.qr(rows.mT)
    return np.ascontiguousarray(columns.mT) * np.copysign(1, triangle.diagonal(0, 1, 2))[..., None]


def singular_rows(matrices: Array, count: int) -> Array:
    """The leading left singular vectors as rows, to full accuracy, however few the columns."""
    fits, height, width = matrices.shape
    if width < count:
        matrices = np.concatenate([matrices, np.zeros((fits, height, count - width))], axis=2)
    if height * width > SMALL_SVD:
        rows, energies = batched.leading_rows(matrices, count)
        if not (energies[:, count - 1] < GRAM_REACH * energies[:, 0]).any():
            return rows
        if width > height:
            matrices = np.asarray(np.linalg.qr(matrices.mT, mode="r")).mT
    return np.ascontiguousarray(batched.svd(matrices)[0].mT[:, :count])


def power_step(matrices: Array, rows: Array) -> tuple[Array, Array]:
    """Approximate left singular vectors and values, by one subspace iteration from these rows."""
    across = batched.svd((rows @ matrices).mT)[0]  # LAPACK is faster on the tall side
    columns, values, _ = batched.svd(matrices @ across)
    return np.ascontiguousarray(columns.mT), values


def improved_rows(matrices: Array, rows: Array) -> Array:
    """Nearly `singular_rows`, and at least as good as the given ones, without the cubic cost.

    A power step serves where all that it leaves out is far weaker than what it keeps. Otherwise the
    best rows in the span of the old and the new are taken.
    """
    count, shorter = rows.shape[1], min(matrices.shape[1:])
    if shorter <= count:
        return singular_rows(matrices, count)
    stepped, values = power_step(matrices, rows)
    left_out = inner(matrices, matrices) - np.vecdot(values, values)
    if (left_out < CLEAR_GAP * values[:, -1] ** 2).all():
        return stepped
    if shorter <= 5 * count + 32:
        return singular_rows(matrices, count)
    basis = orthonormal_rows(np.concatenate([rows, stepped], axis=1))
    return singular_rows(basis @ matrices, count) @ basis
