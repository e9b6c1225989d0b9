"""Where a sparse tensor's entries lie, grouped into fibres.

A fibre holds the entries that differ only in one mode, the *inner* one. The tensor is then a matrix
with a row for each non-empty fibre, and its size follows the entries, whatever the shape. The inner
mode is the one that leaves the fewest fibres, since all further work is done per fibre. Fibres are
cut into blocks, so that temporaries stay small.
"""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.coordinates import matches, run_starts, sort_keys, sorting_order

BLOCK_FIBRES = 4096
SAMPLE_ENTRIES = 1 << 16  # of a temporary that should stay in the cache
LONG_FIBRES = 16  # entries on average, at which the search for a better inner mode isn't worth it
SMALL_MATRIX = 1 << 16  # entries; up to here BLAS beats a sparse product, and needs no SciPy


class Block:
    """Consecutive fibres. `indices` has each fibre's index in every mode but the inner one."""

    def __init__(self, pattern: Pattern, starts: Array) -> None:
        self.shape, self.entries = pattern.shape, slice(starts[0], starts[-1])
        self.indices = {mode: pattern.coordinates[mode][starts[:-1]] for mode in pattern.outer}
        self._starts = starts - starts[0]
        self._columns = pattern.coordinates[pattern.inner][self.entries]
        self._width = pattern.shape[pattern.inner]
        self._adders: dict[tuple[int, ...], Any] = {}

    def __len__(self) -> int:
        return len(self._starts) - 1

    def matrix(self, values: Array) -> Any:
        """Fibres by the inner mode, for the values of the whole pattern."""
        return _matrix(values[self.entries], self._columns, self._starts, self._width)

    def adder(self, modes: tuple[int, ...]) -> Any:
        """The matrix that adds each fibre's row to the row of its indices in these modes."""
        if modes not in self._adders:
            sizes = [self.shape[mode] for mode in modes]
            targets = np.zeros(len(self), int)
            if modes:
                targets = sort_keys([self.indices[mode] for mode in modes], sizes)
            starts = np.arange(len(self) + 1)
            self._adders[modes] = _matrix(np.ones(len(self)), targets, starts, prod(sizes)).T
        return self._adders[modes]


class Pattern:
    def __init__(self, coordinates: Sequence[Array], shape: tuple[int, ...], inner: int) -> None:
        """The coordinates don't repeat, and are sorted with the inner mode varying fastest."""
        self.coordinates, self.shape, self.inner = list(coordinates), shape, inner
        self.outer = [mode for mode in range(len(shape)) if mode != inner]

    def __len__(self) -> int:
        return len(self.coordinates[0])

    @cached_property
    def blocks(self) -> list[Block]:
        starts = np.append(run_starts(_keys(self.coordinates, self.shape, self.outer)), len(self))
        # Each block adds into a whole factor, which mustn't cost more than the block itself.
        step = max(BLOCK_FIBRES, 2 * max(self.shape))
        return [Block(self, starts[at : at + step + 1]) for at in range(0, len(starts) - 1, step)]

    @cached_property
    def occupied(self) -> tuple[list[Array], Pattern] | None:
        """Each mode's non-empty slices and the pattern on those alone, if that is much smaller."""
        if max(self.shape) <= BLOCK_FIBRES:
            return None
        flags = [np.zeros(size, bool) for size in self.shape]
        for is_used, indices in zip(flags, self.coordinates, strict=True):
            is_used[indices] = True
        slices = [np.flatnonzero(is_used) for is_used in flags]
        if not 0 < sum(map(len, slices)) < sum(self.shape) // 2:
            return None
        coordinates = [
            (is_used.cumsum(dtype=indices.dtype) - 1)[indices]
            for is_used, indices in zip(flags, self.coordinates, strict=True)
        ]
        return slices, Pattern(coordinates, tuple(map(len, slices)), self.inner)

    def sample(self, rows: Sequence[Array]) -> Array:
        """Each fit's model Σᵣ ⊗ₘ rows[m][r] at the coordinates, (fits, entries)."""
        fits, rank, _ = rows[0].shape
        first, *middle, last = (np.ascontiguousarray(own.transpose(2, 0, 1)) for own in rows)
        model = np.empty((fits, len(self)))
        step = max(SAMPLE_ENTRIES // (fits * rank), 64)
        for at in range(0, len(self), step):
            places = [indices[at : at + step] for indices in self.coordinates]
            product = first.take(places[0], axis=0)
            for columns, indices in zip(middle, places[1:], strict=False):
                product *= columns.take(indices, axis=0)
            model[:, at : at + step] = np.einsum("efr,efr->fe", product, last.take(places[-1], 0))
        return model

    def swapped(self, first: int, second: int) -> list[Array]:
        coordinates = list(self.coordinates)
        coordinates[first], coordinates[second] = coordinates[second], coordinates[first]
        return coordinates

    def mirrors(self, first: int, second: int) -> tuple[Array, Array]:
        """The entries whose mirror in two modes is listed too, and those mirrors."""
        return matches(self.coordinates, self.swapped(first, second), self.shape)

    def sum_by_slice(self, values: Array, mode: int | None) -> Array:
        """The sums of (fits, entries) values over each slice of a mode, or over everything."""
        if mode is None:
            return values.sum(axis=1)
        indices, size = self.coordinates[mode], self.shape[mode]
        return np.array([np.bincount(indices, own, size) for own in values], dtype=float)


def arrange(
    coordinates: Sequence[Array], values: Array, shape: tuple[int, ...], inner: int | None = None
) -> tuple[Pattern, Array]:
    """The pattern of entries in any order, and their (count, entries) values. Repeats add up."""
    index_type = np.int32 if max(*shape, len(coordinates[0])) < 2**31 else np.int64
    coordinates = [indices.astype(index_type, copy=False) for indices in coordinates]
    if inner is None:
        inner = _best_inner(coordinates, shape)
    keys = _keys(coordinates, shape, [*_others(shape, inner), inner])
    if not (keys[1:] > keys[:-1]).all():
        order = sorting_order(keys)
        starts = run_starts(keys[order])
        values = values.take(order, axis=1)
        if len(starts) < len(order):
            values, order = np.add.reduceat(values, starts, axis=1), order[starts]
        coordinates = [indices[order] for indices in coordinates]
    return Pattern(coordinates, shape, inner), values


def _best_inner(coordinates: Sequence[Array], shape: tuple[int, ...]) -> int:
    last = len(shape) - 1
    runs_as_given = len(run_starts(_keys(coordinates, shape, range(last))))
    if runs_as_given * LONG_FIBRES <= len(coordinates[0]):
        return last
    fibres = [
        len(run_starts(np.sort(_keys(coordinates, shape, _others(shape, mode)))))
        for mode in range(len(shape))
    ]
    return int(np.argmin(fibres))


def _others(shape: tuple[int, ...], mode: int) -> list[int]:
    return [other for other in range(len(shape)) if other != mode]


def _keys(coordinates: Sequence[Array], shape: tuple[int, ...], modes: Sequence[int]) -> Array:
    return sort_keys([coordinates[mode] for mode in modes], [shape[mode] for mode in modes])


def _matrix(values: Array, columns: Array, starts: Array, width: int) -> Any:
    """A matrix from its compressed rows, in whichever form multiplies faster."""
    height = len(starts) - 1
    if height * width <= max(SMALL_MATRIX, 4 * len(values)):
        matrix = np.zeros((height, width))
        matrix[np.repeat(np.arange(height), np.diff(starts)), columns] = values
        return matrix
    from scipy.sparse import csr_array

    return csr_array((values, columns, starts.astype(columns.dtype)), (height, width))
