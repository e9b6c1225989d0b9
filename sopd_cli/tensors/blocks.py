"""One pass over the blocks of a stored array, on this machine.

Each thread reads a block and then computes on it with a single BLAS thread, and there is one more
thread than CPUs, so some block is always being read while others are in use. Results are added in
the order of the blocks, which makes them the same in every run.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.machine import blas_threads, one_blas_thread, require_memory
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.boxes import Box, extents
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.reversed import ReversedTensor
from sopd_cli.tensors.stored import HeldArray, StoredArray
from sopd_cli.tensors.tallies import Tally

if TYPE_CHECKING:
    from sopd_cli.tensors.device import Card


PIECE_ENTRIES = 1 << 20
MAX_WRITERS = 8  # more threads than this would only wait for the disk


@dataclass(frozen=True)
class BlockSource:
    array: StoredArray
    unit: float = 1.0  # by which entries are divided
    card: Card | None = None  # where the blocks' passes run

    @property
    def is_held(self) -> bool:
        """Whether a block is a view of the user's own array, and needs no buffer."""
        return isinstance(self.array, HeldArray)


class Scratch(threading.local):
    """Each thread's buffers. Fresh memory for every block would cost as much as reading it."""

    def __init__(self, card: Card | None = None) -> None:
        self.card = card
        self.buffers: dict[str, Array] = {}

    def take(self, purpose: str, count: int) -> Array:
        if purpose not in self.buffers or len(self.buffers[purpose]) < count:
            fresh = np.empty(count, np.uint8) if self.card is None else self.card.staging(count)
            self.buffers[purpose] = fresh
        return self.buffers[purpose]


class Block:
    """A box of entries as stored, and as a tensor that is made only when it is asked for."""

    def __init__(
        self, source: BlockSource, box: Box, scratch: Scratch, entries: Array | None = None
    ) -> None:
        self.source, self.box, self.scratch = source, box, scratch
        if entries is None:
            count = 0 if source.is_held else prod(extents(box)) * source.array.dtype.itemsize
            entries = source.array.read(box, scratch.take("entries", count))
        self.entries = entries

    @cached_property
    def values(self) -> Array:
        """The entries in float64 and in the tensor's units, contiguous in the storage's order."""
        array, entries = self.source.array, self.entries
        is_contiguous = entries.flags["F" if array.is_fortran else "C"]
        is_staged = self.source.card is None or not self.source.is_held
        if entries.dtype == np.float64 and is_contiguous and is_staged and self.source.unit == 1:
            return entries
        values = array.shaped(self.scratch.take("values", 8 * entries.size), self.box, np.float64)
        values[...] = entries
        if self.source.unit != 1:
            values /= self.source.unit
        return values

    @cached_property
    def tensor(self) -> Tensor:
        card, is_fortran = self.source.card, self.source.array.is_fortran
        stack = (self.values.T if is_fortran else self.values)[None]
        if card is not None:
            return card.tensor(card.put(stack), is_fortran)
        return ReversedTensor(DenseTensor(stack)) if is_fortran else DenseTensor(stack)

    def owns(self, part: Array) -> bool:
        return self.source.card is None and part.size == self.entries.size

    def beside(self, box: Box) -> Block:
        return Block(self.source, box, Scratch())


def sweep(
    source: BlockSource,
    boxes: Sequence[Box],
    tallies: Sequence[Tally],
    threads: int,
    progress: Callable[[Box], None] = lambda box: None,
    fetch: Callable[[BlockSource, Box, Scratch], Block] = Block,
) -> list[Array]:
    """Each tally's sum over the boxes. `progress` hears of each box that is done, and may raise."""
    totals = [np.zeros(tally.shape(source.array.shape), tally.dtype) for tally in tallies]
    scratch = Scratch(source.card)

    def measure(box: Box) -> list[Array]:
        block = fetch(source, box, scratch)
        with np.errstate(all="ignore"):  # the caller judges the sums
            parts = [tally.measure(block) for tally in tallies]
        # A pass with nothing to do returns the block itself, whose buffer is about to be reused.
        return [part.copy() if block.owns(part) else part for part in parts]

    with one_blas_thread(), np.errstate(all="ignore"):
        for box, parts in zip(boxes, in_order(measure, boxes, threads), strict=True):
            for tally, total, part in zip(tallies, totals, parts, strict=True):
                tally.add(total, tally.place(box), part)
            progress(box)
    return totals


def pieces(array: StoredArray) -> Iterator[tuple[Box, Array]]:
    """Every entry in the order of storage, made ready by several threads."""
    boxes, threads = array.boxes(PIECE_ENTRIES), min(blas_threads(), MAX_WRITERS)

    def read(box: Box) -> tuple[Box, Array]:
        return box, Block(BlockSource(array), box, Scratch()).entries

    with one_blas_thread():
        yield from in_order(read, boxes, threads)


def gather(array: StoredArray) -> Array:
    """The whole array in memory."""
    require_memory(array.nbytes, f"a tensor of shape {format_shape(array.shape)}")
    entries = np.empty(array.shape, array.dtype)
    for box, piece in pieces(array):
        entries[box] = piece
    return entries


def in_order(work: Callable[[Box], Any], boxes: Sequence[Box], threads: int) -> Iterator[Any]:
    """`Executor.map` that runs only a little ahead, so that results don't pile up."""
    pending: deque[Future] = deque()
    pool = ThreadPoolExecutor(threads, "sopd-block")
    try:
        for box in boxes:
            pending.append(pool.submit(work, box))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
