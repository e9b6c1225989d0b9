"""A tensor on a graphics card: the dense passes in another array namespace.

The entries go up once, by blocks through pinned memory. After that only factors and the results of
passes cross the bus. A tensor that the card can't hold stays a `BlockedTensor`, each of whose
blocks is one of these.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.tensors.base import Memo, Tensor
from sopd_cli.tensors.boxes import Box
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.reversed import ReversedTensor
from sopd_cli.tensors.stored import StoredArray
from sopd_cli.tensors.tallies import Tally

RESIDENT_SHARE = 0.6  # of the card's free memory; the rest is for partial products
INSTALL = "pip install cupy-cuda13x (or cupy-cuda12x for CUDA 12)"


class Card:
    """An array namespace, and the ways to and from it."""

    def __init__(self, xp: Any, name: str, free_bytes: int) -> None:
        self.xp, self.name, self.free_bytes = xp, name, free_bytes

    def put(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def get(self, array: Array) -> Array:
        return np.array(array)

    def staging(self, count: int) -> Array:
        """Bytes of main memory that are quick to `put`."""
        return np.empty(count, np.uint8)

    def assign(self, array: Array, place: Any, values: Array) -> Array:
        array[place] = values
        return array

    def holds(self, entries: int) -> bool:
        return 8 * entries <= RESIDENT_SHARE * self.free_bytes

    def tensor(self, stack: Array, is_reversed: bool, norms: Array | None = None) -> DeviceTensor:
        """From a stack of one that is on the card."""
        return DeviceTensor(self, CardDense(stack, moved(self.put, norms)), is_reversed)


class CudaCard(Card):
    def put(self, array: Array) -> Array:
        """`cupy.asarray` would copy it once more on the way."""
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(np.require(array, requirements="C"))
        return copy

    def get(self, array: Any) -> Array:
        return array.get()

    def staging(self, count: int) -> Array:
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(max(count, 1)), np.uint8, count)


def moved(move: Callable[[Array], Array], nest: Any) -> Any:
    """Tuples, lists and dicts of arrays or None, with every array put or got."""
    if isinstance(nest, dict):
        return {key: moved(move, item) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", tuple)(moved(move, item) for item in nest)
    return None if nest is None else move(nest)


@contextmanager
def open_card() -> Iterator[Card]:
    card = find_card()
    try:
        yield card
    except card.xp.cuda.memory.OutOfMemoryError as error:
        raise SopdError(
            f"the {card.name} ran out of memory; lower the rank, or drop --device cuda"
        ) from error


def find_card() -> Card:
    """The first card that CUDA shows to this process."""
    try:
        with warnings.catch_warnings(action="ignore"):  # what matters comes as an error below
            import cupy
    except ImportError:
        raise UsageError(f"--device cuda needs CuPy; run: {INSTALL}") from None
    try:
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    except RuntimeError as error:
        raise UsageError(
            f"--device cuda finds no usable card ({error}); it needs an NVIDIA GPU and a driver "
            "for CuPy's version of CUDA, and under Slurm --gpus=1"
        ) from None
    return CudaCard(cupy, name, min(free, pool.get_limit() or free))


class Upload(Tally):
    """A tally that leaves each block in its place in one array on the card."""

    def __init__(self, card: Card, array: StoredArray) -> None:
        self.card, self.flip = card, -1 if array.is_fortran else 1
        self.entries = card.xp.empty((1, *array.shape[:: self.flip]), np.float64)

    def place(self, box: Box) -> Any:
        return (slice(None), *box[:: self.flip])

    def measure(self, block: Any) -> Array:
        return block.tensor.dense.entries

    def add(self, total: Array, place: Any, part: Array) -> None:
        self.entries = self.card.assign(self.entries, place, part)


class CardDense(DenseTensor):
    """A card wants few, large products, and is as quick with wide results as with tall ones."""

    tile_entries = 1 << 26
    prefers_tall = False


class DeviceTensor(Tensor):
    """Takes and returns arrays in main memory, like any other tensor."""

    multiplies = is_on_card = True
    held_entries = 0  # another pass costs less than fetching a partial result

    def __init__(self, card: Card, dense: DenseTensor, is_reversed: bool = False) -> None:
        self.card, self.dense, self.is_reversed = card, dense, is_reversed
        self.shape, self.units = dense.shape[:: -1 if is_reversed else 1], np.ones(1)

    @cached_property
    def norms(self) -> Array:  # type: ignore[override]
        return self.card.get(self.dense.norms)

    @cached_property
    def native(self) -> Tensor:
        """The same tensor, whose passes take and return arrays on the card."""
        return ReversedTensor(self.dense) if self.is_reversed else self.dense

    def beside_entries(self, work: Callable[[Tensor], Any]) -> Any:
        return moved(self.card.get, work(self.native))

    def contract(self, rows: Sequence[Array | None]) -> Array:
        return self.card.get(self.native.contract(self._put(rows)))

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        for rows in factors.values():  # partial products are remembered by their factors' ids
            if (id(self), id(rows)) not in memo:
                memo[id(self), id(rows)] = rows, self.card.put(rows)
        there = {name: memo[id(self), id(rows)][1] for name, rows in factors.items()}
        return self.card.get(self.native.contract_but(letter, symmetry, there, memo))

    def project(self, bases: Sequence[Array | None]) -> Array:
        return self.card.get(self.native.project(self._put(bases)))

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        return self.card.get(self.native.multiply(modes, self.card.put(block)))

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        return self.card.get(self.native.residual_squares(self._put(rows), by_mode))

    def tucker_residual_squares(
        self, core: Array, bases: Sequence[Array], by_mode: int | None = None
    ) -> Array:
        core, *bases = self._put([core, *bases])
        return self.card.get(self.native.tucker_residual_squares(core, bases, by_mode))

    def swap_squares(self, first: int, second: int) -> Array:
        return self.card.get(self.native.swap_squares(first, second))

    def symmetrized(self, symmetry: Symmetry) -> DeviceTensor:
        averaged: Any = self.native.symmetrized(symmetry)
        dense = averaged.stored if self.is_reversed else averaged
        tensor = DeviceTensor(self.card, dense, self.is_reversed)
        tensor.units = self.units
        return tensor

    def _put(self, arrays: Sequence[Array | None]) -> list[Any]:
        return list(moved(self.card.put, arrays))
