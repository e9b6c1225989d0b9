"""Products of small tensors with a matrix per mode, and the subspaces that make those matrices.

A stack is (fits, *shape), and a matrix is (fits, new size, size). Either may have one member that
serves all the fits of the other.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, Shape, by_member, inner
from sopd_cli.algebra.namespaces import namespace

# A Gram matrix resolves directions down to this share of the strongest one's energy.
GRAM_REACH = 1e-7
SLICE_WORK = 1_000_000  # multiplications, from which slice by slice is faster than one tall product
NARROW, NARROW_ABOVE = 4, 100_000  # entries after a mode, and in all
SLIGHT_PADDING = 1 << 21  # entries, for which there is always memory
SMALL_SVD = 300  # entries, up to which the SVD itself is fastest
SMALL_GRAM = 14  # rows, up to which all eigenvectors cost no more than a power step
SKETCHED_GRAM = 80  # rows, beyond which a few thin products cost less than the Gram matrix
CLEAR_GAP = 0.02  # a ratio of energies, whose square is what a power step leaves of the error
MARGIN = 1 + GRAM_REACH * CLEAR_GAP  # so that no gap is clear which a Gram matrix would have lost
ROUGH_SINE = 0.1  # a bound on a start's angle, which is usually a tenth of it


class Directions(NamedTuple):
    """Left singular vectors, or an approximation to them."""

    rows: Array
    energies: Array  # the squared singular values, descending
    left_out: Array | None = None  # the rest of the matrix's energy, where rows are approximate


def fibres(stack: Array, mode: int) -> Array:
    """`unfold` along one mode: each member as a matrix whose columns are its fibres."""
    shape = stack.shape
    if mode + 2 == len(shape):
        return stack.reshape(shape[0], -1, shape[-1]).mT
    if mode > 1:
        stack = stack.reshape(shape[0], prod(shape[1 : mode + 1]), shape[mode + 1], -1)
    return (stack.swapaxes(1, 2) if mode else stack).reshape(shape[0], shape[mode + 1], -1)


def sampled_fibres(stack: Array, mode: int, count: int) -> Array:
    """A fixed scatter of the columns of `fibres`, which copies no others."""
    entries = stack.swapaxes(mode + 1, -1)
    places: tuple = (slice(None), *_scattered(entries.shape[1:-1], count))
    return entries[places].mT


@lru_cache(maxsize=16)
def _scattered(shape: tuple[int, ...], count: int) -> tuple[Array, ...]:
    places = np.random.default_rng(0).choice(prod(shape), count, replace=False)
    return np.unravel_index(np.sort(places), shape)


def mode_product(stack: Array, matrices: Array, mode: int) -> Array:
    view, is_last, shape = _product_layout(stack.shape, matrices.shape[1], mode)
    if len(view) > 3 and view[3] <= NARROW and _pads_cheaply(stack, matrices, view[3]):
        # BLAS idles on such narrow matrices, as of an image's colours, so zeros fill one product.
        matrices, is_last = _for_each_entry(matrices, view[3]), True
        view = (view[0], -1, matrices.shape[2])
    elif len(view) > 3:
        matrices = matrices[:, None]
    stack = stack.reshape(view)
    return (stack @ matrices.mT if is_last else matrices @ stack).reshape(shape)


def _pads_cheaply(stack: Array, matrices: Array, count: int) -> bool:
    room = max(min(stack.size, SLIGHT_PADDING), stack.size // 8)
    return stack.size > NARROW_ABOVE and matrices.size * count**2 <= room


def _for_each_entry(matrices: Array, count: int) -> Array:
    """The Kronecker products with an identity. `numpy.kron` would compute each zero."""
    fits, height, size = matrices.shape
    spread = namespace(matrices).zeros((fits, height, count, size, count))
    for entry in range(count):
        spread[:, :, entry, :, entry] = matrices
    return spread.reshape(fits, height * count, size * count)


@lru_cache(maxsize=1024)
def _product_layout(shape: Shape, height: int, mode: int) -> tuple[Shape, bool, Shape]:
    """A stack's shape as matrices, whether the mode runs along their rows, and the product's."""
    count, size, after = shape[0], shape[mode + 1], shape[mode + 2 :]
    product = (-1, *shape[1 : mode + 1], height, *after)
    if mode == 0:
        return (count, size, -1), False, product
    if prod(after) > 1:
        return (count, -1, size, prod(after)), False, product
    if mode > 1 and prod(shape[2:]) * height > SLICE_WORK:
        return (count, shape[1], -1, size), True, product
    return (count, -1, size), True, product


def in_shrinking_order(matrices: Sequence[Array | None]) -> list[tuple[float, bool, int, Array]]:
    """Each matrix after its growth, whether its mode is an inner one, and that mode.

    This order keeps the intermediates small. Among equals the ends go first: they take one product.
    """
    last = len(matrices) - 1
    return sorted([
        (matrix.shape[1] / matrix.shape[2], 0 < mode < last, mode, matrix)
        for mode, matrix in enumerate(matrices)
        if matrix is not None
    ])  # fmt: skip


def multilinear(stack: Array, matrices: Sequence[Array | None]) -> Array:
    """Multiply every mode that has a matrix."""
    for _, _, mode, matrix in in_shrinking_order(matrices):
        stack = mode_product(stack, matrix, mode)
    return stack


def rotated(stack: Array, turns: Sequence[Array]) -> Array:
    """`multilinear` with a square matrix on every mode. Each product moves its mode to the end."""
    shape = stack.shape
    for turn in turns:
        stack = stack.reshape(shape[0], turn.shape[2], -1).mT @ turn.mT
    return stack.reshape(shape)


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
    terms = np.moveaxis(core, along + 1, -1).reshape(len(core), -1, ranks[along])

    def factor(mode: int, rows: Array | None) -> Array:
        if rows is None:
            return terms
        return terms @ rows if mode == along else rows[:, places[mode].ravel()]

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
    return singular_directions(matrices, count).rows


def singular_directions(matrices: Array, count: int, grams: Array | None = None) -> Directions:
    """`singular_rows` with their energies. The Gram matrices may be at hand already."""
    fits, height, width = matrices.shape
    if width < count:
        matrices = np.concatenate([matrices, np.zeros((fits, height, count - width))], axis=2)
    if height * width > SMALL_SVD or width > 2 * height:
        if grams is None:
            rows, energies = batched.leading_rows(matrices, count)
        else:
            energies, columns = (part[..., ::-1] for part in batched.eigh(grams))
            rows = columns.mT[:, :count].copy()
        if not any(own[count - 1] < GRAM_REACH * own[0] for own in energies.tolist()):
            return Directions(rows, energies[:, :count])
        if width > height:
            matrices = np.asarray(np.linalg.qr(matrices.mT, mode="r")).mT
    columns, values, _ = batched.svd(matrices)
    return Directions(columns.mT[:, :count].copy(), values[:, :count] ** 2)


def rough_rows(matrices: Array, count: int, sine: float = ROUGH_SINE) -> tuple[Array, bool]:
    """`singular_rows` or cheaper rows of nearly their span, and whether a clear gap showed.

    Those span PG², for fixed orthonormal rows P and the Gram matrix G. The sine of their error is
    at most the square of G's next eigenvalue over the least singular value of PG², and that square
    is at most what they leave of ‖G‖².
    """
    _, height, width = matrices.shape
    if min(height, width) > max(SKETCHED_GRAM, 8 * count) and sine >= ROUGH_SINE:
        return batched.dominant_rows(matrices, count), False
    if not max(SMALL_GRAM, 2 * count) < height <= 2 * width:
        return singular_rows(matrices, count), count == height
    grams = matrices @ matrices.mT
    columns, values, _ = batched.svd(grams @ (grams @ _fixed_columns(height, count)))
    image = grams @ columns
    members = by_member(inner(grams, grams), inner(image, image), values)
    bound = max([(MARGIN * total - kept) / (own[-1] + TINY) for total, kept, own in members])
    if bound < sine:
        return columns.mT, True
    return singular_directions(matrices, count, grams).rows, bound < ROUGH_SINE


@lru_cache(maxsize=32)
def _fixed_columns(height: int, count: int) -> Array:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((height, count)))[0]


def power_step(matrices: Array, rows: Array) -> Array:
    """Approximate left singular vectors, by one subspace iteration from these rows."""
    across = batched.svd((rows @ matrices).mT)[0]  # LAPACK is faster on the tall side
    return batched.svd(matrices @ across)[0].mT.copy()


def improved_directions(matrices: Array, rows: Array) -> Directions:
    """Nearly `singular_directions`, and at least as good as the given rows, without the cubic cost.

    One product with the Gram matrix serves where all that it leaves out is far weaker than what it
    keeps. Otherwise the best rows in the span of the old ones and a power step's are taken.
    """
    count, (_, height, width) = rows.shape[1], matrices.shape
    shorter = min(height, width)
    if shorter <= count or height * width <= SMALL_SVD:
        return singular_directions(matrices, count)
    columns, energies, _ = batched.svd(matrices @ (matrices.mT @ rows.mT))
    entries = matrices if matrices.flags.c_contiguous else matrices.mT
    members = by_member(inner(entries, entries), energies)
    left_out = np.array([MARGIN * total - sum(own) for total, own in members])
    if all(rest < CLEAR_GAP * own[-1] for rest, own in by_member(left_out, energies)):
        return Directions(columns.mT, energies, left_out)
    if shorter <= 5 * count + 32:
        return singular_directions(matrices, count)
    is_resolved = (energies[:, -1] > GRAM_REACH * energies[:, 0]).all()
    stepped = columns.mT if is_resolved else power_step(matrices, rows)
    basis = orthonormal_rows(np.concatenate([rows, stepped], axis=1))
    within, energies, _ = singular_directions(basis @ matrices, count)
    return Directions(within @ basis, energies, left_out)
