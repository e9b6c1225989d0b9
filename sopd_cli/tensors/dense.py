"""A dense tensor in memory, whose every pass is a matrix product on a reshaped view.

Splitting the modes into a leading and a trailing group makes a C-ordered tensor a matrix without a
copy. Multiplying it by the Khatri-Rao product of one group leaves a small tensor per component
over the other group, from which the contraction for each of those modes follows cheaply. Two such
passes serve every mode, and one does where each letter occurs in the group that remains.
Where both ends are short, either would leave too much, so one group is the longest mode alone.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from sopd_cli.algebra.arrays import Array, Factors, Shape, inner, repeated
from sopd_cli.algebra.multilinear import mode_product, multilinear
from sopd_cli.algebra.namespaces import namespace, vecdot
from sopd_cli.algebra.products import balanced_split, contract_components, khatri_rao, unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor, rows_but

BLOCK_ENTRIES = 1 << 17  # of a temporary that should stay in the cache
# Entries above which a product's result is tall, which BLAS forms up to a quarter faster. But for
# so few rows along a short leading group, a wide one is up to 1.6 times as fast.
TALL_ABOVE, FEW_ROWS = 1 << 20, 32
# Writing and rereading one entry of a partial product, in multiplications of a matrix product.
PARTIAL_ENTRY_COST = 40
# Gathering one entry from both ends of the tensor, per component at a usual rank.
GATHER_COST = 4
SLABS, SLAB_TILES = 8, 64  # parts of a projection that shrinks little, from so many tiles on

type Route = tuple[int, ...]  # the modes to contract first


class DenseTensor(Tensor):
    """It uses only what CuPy's arrays offer too, so the same passes run on a card (`device`)."""

    is_array = multiplies = prefers_tall = True
    tile_entries = BLOCK_ENTRIES

    def __init__(
        self, entries: Array, norms: Array | None = None, units: Array | None = None
    ) -> None:
        """`entries` is a C-ordered (count, *shape) array of float64."""
        self.entries = entries
        self.count, self.shape = len(entries), entries.shape[1:]
        self.units = repeated(1.0, self.count) if units is None else units
        if norms is not None:
            self.norms = norms

    @cached_property
    def norms(self) -> Array:  # type: ignore[override]
        return inner(self.entries, self.entries) ** 0.5

    def select(self, members: Array) -> DenseTensor:
        if self.count == 1:
            return self
        return DenseTensor(self.entries[members], self.norms[members], self.units[members])

    def as_stack(self) -> Array:
        return self.entries

    def contract(self, rows: Sequence[Array | None]) -> Array:
        kept = tuple(mode for mode, factor in enumerate(rows) if factor is None)
        return self._contract_along(_route_keeping(self.shape, kept), rows, {})

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        fits, rank, _ = next(iter(factors.values())).shape
        route, mode = _routes_by_letter(self.shape, symmetry.spec, fits * rank <= FEW_ROWS)[letter]
        return self._contract_along(route, rows_but(mode, symmetry, factors), memo)

    def _contract_along(self, route: Route, rows: Sequence[Any], memo: Memo) -> Array:
        first = [rows[mode] for mode in route]
        rest, sizes = _remainder(self.shape, route)
        if self.size > TALL_ABOVE and (parts := self._in_parts(rows, first[0].shape, prod(sizes))):
            images = [self._contract_along(route, part, {}) for part in parts]
            return namespace(self.entries).concatenate(images, axis=1)
        key = (id(self), route, *map(id, first))
        if key not in memo:
            # Holding the tensor and the factors keeps their ids from being reused.
            memo[key] = (self, first), self.multiply(route, khatri_rao(first))
        return contract_components(memo[key][1], sizes, [rows[mode] for mode in rest])

    def _in_parts(self, rows: Sequence[Any], shape: Shape, left: int) -> list[list[Any]]:
        """A few components at a time, if their partial products would crowd the memory."""
        (fits, rank, _), room = shape, max(self.held_entries, TALL_ABOVE)
        step = max(room // (fits * (left + self.size // left)), 1)
        cuts = range(0, rank if step < rank else 0, step)
        return [[None if own is None else own[:, at : at + step] for own in rows] for at in cuts]

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        fits, rank, size = block.shape
        if self.count == 1:
            block = block.reshape(1, fits * rank, size)
        if list(modes) != list(range(modes[0], modes[-1] + 1)):
            return self._multiply_scattered(modes, block).reshape(fits, rank, -1)
        view = self.entries.reshape(self.count, prod(self.shape[: modes[0]]), size, -1)
        if self.count == 1 and self.size > TALL_ABOVE and 1 in view.shape[1::2]:
            matrix = view[0, ..., 0] if view.shape[3] == 1 else view[0, 0].mT
            is_thin = fits * rank <= FEW_ROWS and modes[0] == 0 and _is_short(size, self.size)
            is_tall = self.prefers_tall and not is_thin
            product = (matrix @ block[0].mT).mT if is_tall else block[0] @ matrix.mT
        elif view.shape[3] == 1:
            product = block @ view[..., 0].mT
        else:
            product = (block[:, None] @ view).swapaxes(1, 2)
        return product.reshape(fits, rank, -1)

    def _multiply_scattered(self, modes: Sequence[int], block: Array) -> Array:
        """The unfolding is a copy, so that of a large tensor is made a few columns at a time."""
        if self.size <= TALL_ABOVE:
            return block @ unfold(self.entries, modes)
        mode = _remainder(self.shape, tuple(modes))[0][0]
        step = max(self.tile_entries * self.shape[mode] // self.size, 16)
        starts, lead = range(0, self.shape[mode], step), (slice(None),) * (mode + 1)
        tiles = (unfold(self.entries[*lead, at : at + step], modes) for at in starts)
        return namespace(block).concatenate([block @ tile for tile in tiles], axis=2)

    def project(self, bases: Sequence[Any]) -> Array:
        shapes = tuple([None if basis is None else basis.shape for basis in bases])
        order = _projection_order(shapes)
        if self.size > SLAB_TILES * self.tile_entries and len(order) > 1:
            _, new_size, size = bases[order[0]].shape
            if new_size * SLABS > size:  # the first product would rival the tensor
                return self._project_in_slabs(bases)
        return _projected(self.entries, bases, order)

    def _project_in_slabs(self, bases: Sequence[Any]) -> Array:
        first, *rest = bases
        order = _projection_order((None, *(None if own is None else own.shape for own in rest)))
        step = -(-self.shape[0] // SLABS)
        slabs = [slice(at, at + step) for at in range(0, self.shape[0], step)]
        parts = (_projected(self.entries[:, slab], bases, order) for slab in slabs)
        if first is None:
            pairs = zip(self.shape, bases, strict=True)
            shape = [size if own is None else own.shape[1] for size, own in pairs]
            stack = namespace(self.entries).empty((len(bases[order[0]]), *shape))
            for slab in slabs:
                stack[:, slab] = next(parts)
            return stack
        total = mode_product(next(parts), first[..., slabs[0]], 0)
        for slab in slabs[1:]:
            total += mode_product(next(parts), first[..., slab], 0)
        return total

    def residual_squares(
        self, rows: Sequence[Array], by_mode: int | None = None, observed: Array | None = None
    ) -> Array:
        """With a C-ordered mask, only the `observed` entries count."""
        if self.size > TALL_ABOVE and _has_short_ends(self.shape, 2 * rows[0].shape[1]):
            return self._residual_squares_in_slices(rows, by_mode, observed)
        split = balanced_split(self.shape)
        left, right = khatri_rao(rows[:split]).mT, khatri_rao(rows[split:])
        matrix = self.entries.reshape(self.count, left.shape[1], right.shape[2])
        on_left = by_mode is None or by_mode < split
        xp = namespace(matrix)
        sums_by_tile: dict[int, Array] = {}
        for down, across in _tiles(*matrix.shape[1:], self.tile_entries // len(left)):
            residual = left[:, down] @ right[..., across]
            residual -= matrix[:, down, across]
            if observed is not None:
                residual *= observed.reshape(matrix.shape[1:])[down, across]
            if on_left:
                start, squares = down.start, vecdot(residual, residual)
            else:
                start, squares = across.start, xp.einsum("fij,fij->fj", residual, residual)
            if start in sums_by_tile:
                squares = squares + sums_by_tile[start]
            sums_by_tile[start] = squares
        sums = xp.concatenate(list(sums_by_tile.values()), axis=1)
        if by_mode is None:
            return sums.sum(axis=1)
        before = prod(self.shape[0 if on_left else split : by_mode])
        return sums.reshape(len(sums), before, self.shape[by_mode], -1).sum(axis=(1, 3))

    def _residual_squares_in_slices(
        self, rows: Sequence[Array], by_mode: int | None, observed: Array | None
    ) -> Array:
        """For a long inner mode, whose Khatri-Rao product with the first would rival the tensor."""
        first, second, *rest = rows
        parts = [
            type(self)(self.entries[:, index]).residual_squares(
                [second, rest[0] * first[..., index, None], *rest[1:]],
                by_mode - 1 if by_mode else None,
                None if observed is None else observed[index],
            )
            for index in range(self.shape[0])
        ]
        return namespace(first).stack(parts, axis=1) if by_mode == 0 else sum(parts[1:], parts[0])

    def tucker_residual_squares(
        self, core: Array, bases: Sequence[Array], by_mode: int | None = None
    ) -> Array:
        """Unfolded along the first mode, the model is a matrix of that mode's rank."""
        rest = unfold(multilinear(core, [None, *(basis.mT for basis in bases[1:])]), [0])
        matrix = type(self)(unfold(self.entries, [0]))
        if not by_mode:
            return matrix.residual_squares([bases[0], rest], by_mode)
        sums = matrix.residual_squares([bases[0], rest], 1).reshape(-1, *self.shape[1:])
        return unfold(sums, [by_mode - 1]).sum(axis=2)

    def swap_squares(self, first: int, second: int) -> Array:
        swapped = self.entries.swapaxes(first + 1, second + 1)
        total = namespace(swapped).zeros(self.count)
        height, width, *rest = self.shape
        for down, across in _tiles(height, width, self.tile_entries // prod(rest)):
            difference = self.entries[:, down, across] - swapped[:, down, across]
            total += inner(difference, difference)
        return total

    def symmetrized(self, symmetry: Symmetry) -> DenseTensor:
        return type(self)(symmetrize(self.entries, symmetry), units=self.units)


def symmetrize(stack: Array, symmetry: Symmetry) -> Array:
    """The mean of a stack of tensors over all permutations of each letter's modes.

    A tensor symmetric in n − 1 modes becomes symmetric in n by averaging over the n ways to swap
    the new mode with one of them or with itself, so n! permutations cost only n²/2 swaps.
    """
    for modes in symmetry.modes.values():
        for done, mode in enumerate(modes[1:], start=1):
            total = stack.astype(float, order="C")
            for earlier in modes[:done]:
                total += stack.swapaxes(earlier + 1, mode + 1)
            total /= done + 1
            stack = total
    return stack


def _projected(stack: Array, bases: Sequence[Any], order: Sequence[int]) -> Array:
    for mode in order:
        stack = mode_product(stack, bases[mode], mode)
    return stack


def _tiles(height: int, width: int, entries: int) -> Iterator[tuple[slice, slice]]:
    """Blocks of about `entries` entries that cover a matrix, with rows kept long."""
    across = min(width, max(entries // min(height, 64), 1))
    down = max(entries // across, 1)
    for top in range(0, height, down):
        for left in range(0, width, across):
            yield slice(top, top + down), slice(left, left + across)


def _has_short_ends(shape: tuple[int, ...], short: int) -> bool:
    """Whether an inner mode outweighs the rest, which are under `short` entries on either side."""
    longest = shape.index(max(shape))
    before, after = prod(shape[:longest]), prod(shape[longest + 1 :])
    is_inner = 0 < longest < len(shape) - 1
    return is_inner and before * after < shape[longest] and max(before, after) < short


@lru_cache(maxsize=256)
def _projection_order(shapes: tuple[Any, ...]) -> list[int]:
    """Modes that shrink most go first, and the ends, which take a single product."""

    def cost(mode: int) -> float:
        _, new_size, size = shapes[mode]
        return new_size / size * (1 if mode == 0 else 1.5 if mode == len(shapes) - 1 else 3)

    return sorted((mode for mode, shape in enumerate(shapes) if shape), key=cost)


@lru_cache(maxsize=256)
def _remainder(shape: tuple[int, ...], route: Route) -> tuple[Route, tuple[int, ...]]:
    """The other modes, and their sizes."""
    rest = tuple(mode for mode in range(len(shape)) if mode not in route)
    return rest, tuple(shape[mode] for mode in rest)


def _route_cost(shape: tuple[int, ...], route: Route, is_few: bool = False) -> int:
    size, contracted = prod(shape), prod(shape[mode] for mode in route)
    is_scattered = route[-1] - route[0] >= len(route)
    partials = contracted + size // contracted
    if is_few and size > TALL_ABOVE and route[0] == 0 and not _is_short(contracted, size):
        partials += contracted  # few rows are slowest along a long leading group
    return size * (1 + GATHER_COST * is_scattered) + PARTIAL_ENTRY_COST * partials


def _is_short(contracted: int, size: int) -> bool:
    """Whether a group of modes is much shorter than the rest."""
    return 4 * contracted**2 < size


def _halves(shape: tuple[int, ...]) -> list[tuple[Route, Route]]:
    """The ways to split the modes into two groups."""
    modes = tuple(range(len(shape)))
    halves = [(modes[:split], modes[split:]) for split in modes[1:]]
    longest = shape.index(max(shape))
    if prod(shape) > TALL_ABOVE and longest in modes[1:-1]:
        halves.append(((longest,), _remainder(shape, (longest,))[0]))
    return halves


@lru_cache(maxsize=256)
def _route_keeping(shape: tuple[int, ...], kept: tuple[int, ...]) -> Route:
    usable = [route for pair in _halves(shape) for route in pair if set(route).isdisjoint(kept)]
    inner_modes = [(mode,) for mode in range(len(shape)) if mode not in kept]
    return min(usable or inner_modes, key=lambda route: _route_cost(shape, route))


@lru_cache(maxsize=256)
def _routes_by_letter(
    shape: tuple[int, ...], spec: str, is_few: bool
) -> dict[str, tuple[Route, int]]:
    """For each letter, a route and the mode to keep, so that all letters together cost least."""
    plans = []
    for leading, trailing in _halves(shape):
        after = {spec[mode]: (leading, mode) for mode in trailing}
        before = {spec[mode]: (trailing, mode) for mode in leading[::-1]}
        plans += [before | after, after | before]

    def cost(plan: dict[str, tuple[Route, int]]) -> int:
        routes = {route for route, _ in plan.values()}
        return sum(_route_cost(shape, route, is_few) for route in routes)

    return min(plans, key=cost)
