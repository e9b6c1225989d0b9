"""Arrays that stay where they are and are read a box at a time.

An array's *grains* are boxes of about a megabyte that depend on its storage alone, and every block
is a union of them. A fingerprint is the sum of the grains' hashes, so it comes out the same for any
size of block, read in any order, on any number of machines.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import permutations, product
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Shape
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.boxes import Box, balanced, cut, extents, grow, whole

GRAIN_BYTES = 1 << 20


class StoredArray(ABC):
    """One that lives in a file can be pickled, and then read by another process."""

    readings = 1  # how often the source is read when each box is read once
    in_memory = False

    def __init__(
        self, shape: Shape, dtype: Any, is_fortran: bool = False, chunks: Shape | None = None
    ) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.is_fortran, self.chunks = is_fortran, chunks
        self.ndim, self.size = len(shape), prod(shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.known_fingerprint: Array | None = None  # the first pass leaves it here

    @abstractmethod
    def read(self, box: Box, buffer: Array) -> Array:
        """A box of entries in the storage's order. It may use `buffer`, which is bytes."""

    def check(self) -> None:  # noqa: B027
        """Raise if the entries are no longer those that were opened."""

    @property
    def fastest_first(self) -> range:
        return range(self.ndim) if self.is_fortran else range(self.ndim - 1, -1, -1)

    @cached_property
    def grain(self) -> Shape:
        unit = self.chunks or (1,) * self.ndim
        return grow(unit, self.shape, GRAIN_BYTES // self.dtype.itemsize, self.fastest_first)

    def boxes(self, limit: int) -> list[Box]:
        """Boxes of at most `limit` entries, or one grain, in the order of storage."""
        return self._cut(grow(self.grain, self.shape, limit, self.fastest_first))

    def boxes_along(self, limit: int, modes: list[int]) -> list[Box]:
        """Boxes that are long in these modes, and in the fastest, even if slower to read."""
        fastest, *others = self.fastest_first
        order = [fastest, *sorted(others, key=lambda mode: mode not in modes)]
        return self._cut(grow(self.chunks or (1,) * self.ndim, self.shape, limit, order))

    def mirrored_boxes(self, limit: int, groups: list[tuple[int, ...]]) -> list[Box]:
        """Boxes that are as quick to read with the modes of each group permuted."""
        lone = [(mode,) for mode in range(self.ndim) if not any(mode in own for own in groups)]
        speed = self.fastest_first.index
        slowest_first = sorted([*groups, *lone], key=lambda modes: -min(map(speed, modes)))
        return self._cut(balanced(self.shape, limit, slowest_first))

    def shaped(self, buffer: Array, box: Box, dtype: Any = None) -> Array:
        """The start of a buffer of bytes, as an array for that box."""
        dtype, shape = np.dtype(dtype or self.dtype), extents(box)
        flat = buffer[: prod(shape) * dtype.itemsize].view(dtype)
        return flat.reshape(shape, order="F" if self.is_fortran else "C")

    def hash_of(self, box: Box, entries: Array) -> Array:
        """What a union of grains adds to the fingerprint: two words, which wrap around."""
        import xxhash

        total = np.zeros(2, np.uint64)
        for grain in cut(whole(entries.shape), self.grain):
            corner = [outer.start + inner.start for outer, inner in zip(box, grain, strict=True)]
            state = xxhash.xxh3_128(str(corner).encode())
            state.update(entries[grain].ravel("F" if self.is_fortran else "C").view(np.uint8).data)
            total += np.frombuffer(state.digest(), "<u8")
        return total

    def fingerprint(self) -> Array:
        """It costs a pass of its own only where none has been made yet."""
        if self.known_fingerprint is None:
            buffer = np.empty(prod(self.grain) * self.dtype.itemsize, np.uint8)
            hashes = [self.hash_of(box, self.read(box, buffer)) for box in self.boxes(1)]
            self.known_fingerprint = np.sum(hashes, axis=0)
        return self.known_fingerprint

    def _cut(self, sizes: Shape) -> list[Box]:
        if self.is_fortran:
            return [box[::-1] for box in cut(whole(self.shape)[::-1], sizes[::-1])]
        return list(cut(whole(self.shape), sizes))


class HeldArray(StoredArray):
    """An array in memory, which is too large to convert or to move as a whole."""

    in_memory = True

    def __init__(self, entries: Array, chunks: Shape | None = None) -> None:
        super().__init__(entries.shape, entries.dtype, entries.flags.fnc, chunks)
        self.entries = entries

    def read(self, box: Box, buffer: Array) -> Array:
        return self.entries[box]


class SymmetrizedArray(StoredArray):
    """The mean of an array over the permutations of each letter's modes."""

    def __init__(self, source: StoredArray, symmetry: Symmetry) -> None:
        super().__init__(source.shape, np.float64, source.is_fortran)
        self.source, self.in_memory = source, source.in_memory
        self.groups = list(symmetry.modes.values())
        places = np.argsort(sum(self.groups, ()))
        self.orders = [
            np.array(sum(shuffled, ()))[places]
            for shuffled in product(*map(permutations, self.groups))
        ]
        self.readings = len(self.orders)

    def boxes(self, limit: int) -> list[Box]:
        return self.mirrored_boxes(limit // 2, self.groups)  # each read holds a second box

    def boxes_along(self, limit: int, modes: list[int]) -> list[Box]:
        return self.boxes(limit)

    def read(self, box: Box, buffer: Array) -> Array:
        mean = self.shaped(buffer, box)
        mean[...] = 0
        spare = np.empty(mean.size * self.source.dtype.itemsize, np.uint8)
        for order in self.orders:
            image = self.source.read(tuple(box[mode] for mode in order), spare)
            mean += image.transpose(np.argsort(order))
        mean /= len(self.orders)
        return mean

    def check(self) -> None:
        self.source.check()
