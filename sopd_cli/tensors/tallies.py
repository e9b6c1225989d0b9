"""What a pass computes from each block, and where that goes in the pass's result.

Every pass is linear in the tensor or a sum of squares over its entries. So it is the same pass on
each block, with the arguments cut to the block's box, added into the part of the result that the
box covers in the modes that remain. A tally holds only the arguments, and is what a worker is sent.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Shape
from sopd_cli.tensors.boxes import Box, extents
from sopd_cli.tensors.opening import NotFinite

if TYPE_CHECKING:
    from sopd_cli.tensors.blocks import Block

ALL = slice(None)


class Tally(ABC):
    dtype: Any = np.float64
    may_stop = True  # whether a request to stop may abandon the pass

    def shape(self, sizes: Shape) -> Shape:
        """The shape of the result for a tensor of those sizes."""
        return (1,)

    def place(self, box: Box) -> Any:
        """The part of the result to which a block adds."""
        return ALL

    def part_size(self, box: Box) -> int:
        return prod(self.shape(extents(box)))

    def summed_modes(self) -> list[int]:
        """The modes along which a longer block adds no more."""
        return []

    @abstractmethod
    def measure(self, block: Block) -> Array:
        """What the block adds, in any shape."""

    def add(self, total: Array, place: Any, part: Array) -> None:
        total[place] += part.reshape(total[place].shape)


def _cut(factors: Sequence[Array | None], box: Box) -> list[Any]:
    return [
        rows if rows is None else rows[..., span] for rows, span in zip(factors, box, strict=True)
    ]


def _remaining(factors: Sequence[Array | None], by_mode: Sequence[Any]) -> list[Any]:
    return [item for rows, item in zip(factors, by_mode, strict=True) if rows is None]


@dataclass
class Contraction(Tally):
    rows: Sequence[Array | None]

    def shape(self, sizes: Shape) -> Shape:
        lead = np.broadcast_shapes(*(rows.shape[:2] for rows in self.rows if rows is not None))
        return (*lead, *_remaining(self.rows, sizes))

    def place(self, box: Box) -> Any:
        return (..., *_remaining(self.rows, box))

    def measure(self, block: Block) -> Array:
        return block.tensor.contract(_cut(self.rows, block.box))

    def summed_modes(self) -> list[int]:
        return [mode for mode, rows in enumerate(self.rows) if rows is not None]


@dataclass
class Projection(Tally):
    bases: Sequence[Array | None]

    def shape(self, sizes: Shape) -> Shape:
        pairs = zip(self.bases, sizes, strict=True)
        return (1, *(size if basis is None else basis.shape[1] for basis, size in pairs))

    def place(self, box: Box) -> Any:
        pairs = zip(self.bases, box, strict=True)
        return (ALL, *(span if basis is None else ALL for basis, span in pairs))

    def measure(self, block: Block) -> Array:
        return block.tensor.project(_cut(self.bases, block.box))

    def summed_modes(self) -> list[int]:
        return [mode for mode, basis in enumerate(self.bases) if basis is not None]


@dataclass
class Product(Tally):
    modes: Sequence[int]
    terms: Array  # (fits, rank, *the modes' sizes)

    def shape(self, sizes: Shape) -> Shape:
        return (*self.terms.shape[:2], *self._others(sizes))

    def place(self, box: Box) -> Any:
        return (..., *self._others(box))

    def measure(self, block: Block) -> Array:
        terms = self.terms[(ALL, ALL, *(block.box[mode] for mode in self.modes))]
        return block.tensor.multiply(self.modes, terms.reshape(*terms.shape[:2], -1))

    def summed_modes(self) -> list[int]:
        return list(self.modes)

    def _others(self, by_mode: Sequence[Any]) -> list[Any]:
        return [item for mode, item in enumerate(by_mode) if mode not in self.modes]


@dataclass
class Residual(Tally):
    """Of a CP model, or with a core of a Tucker model."""

    rows: Sequence[Array]
    by_mode: int | None
    core: Array | None = None
    may_stop = False  # it is what measures the model that an interrupted fit leaves

    def shape(self, sizes: Shape) -> Shape:
        fits = max(map(len, self.rows))
        return (fits,) if self.by_mode is None else (fits, sizes[self.by_mode])

    def place(self, box: Box) -> Any:
        return ALL if self.by_mode is None else (ALL, box[self.by_mode])

    def measure(self, block: Block) -> Array:
        rows = _cut(self.rows, block.box)
        if self.core is None:
            return block.tensor.residual_squares(rows, self.by_mode)
        return block.tensor.tucker_residual_squares(self.core, rows, self.by_mode)


@dataclass
class Swap(Tally):
    """‖T − Tᵀ‖², over the blocks on and to one side of the diagonal."""

    first: int
    second: int

    def measure(self, block: Block) -> Array:
        box = list(block.box)
        here, there = box[self.first], box[self.second]
        if here == there:
            return block.tensor.swap_squares(self.first, self.second)
        box[self.first], box[self.second] = there, here
        difference = block.beside(tuple(box)).values.swapaxes(self.first, self.second)
        flat = (difference - block.values).ravel("K")
        return np.array([2 * flat @ flat])


class Squares(Tally):
    """The squared norm, which also shows whether every entry is a number."""

    def measure(self, block: Block) -> Array:
        squares = block.tensor.norms**2
        if not np.isfinite(squares[0]) and not (is_finite := np.isfinite(block.entries)).all():
            inside = np.unravel_index(is_finite.argmin(), extents(block.box))
            where = tuple(span.start + int(at) for span, at in zip(block.box, inside, strict=True))
            if np.isnan(block.entries[inside]):
                raise Gap(f"the entry at {where} is missing")
            raise NotFinite(f"the entry at {where} is not finite; replace it with a number")
        return squares


class Gap(NotFinite):
    """An entry is NaN."""


class Peak(Tally):
    def measure(self, block: Block) -> Array:
        return np.maximum(block.values.max(), -block.values.min())

    def add(self, total: Array, place: Any, part: Array) -> None:
        np.maximum(total, part, out=total)


class Fingerprint(Tally):
    dtype = np.uint64

    def shape(self, sizes: Shape) -> Shape:
        return (2,)

    def measure(self, block: Block) -> Array:
        return block.source.array.hash_of(block.box, block.entries)
