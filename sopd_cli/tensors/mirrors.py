"""How entries compare with their mirrors, in two modes of one letter.

A *slice* is all entries that agree in the modes of other letters, such as one matrix of `iik`.
Each has three sums: of the magnitudes above the diagonal, of those below, and of the *discord*
|a − b| − NOISE · (|a| + |b|) of mirrored entries, which is positive for directed data.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Shape
from sopd_cli.algebra.coordinates import sort_keys
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.blocks import Block
from sopd_cli.tensors.boxes import Box
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.stored import HeldArray, StoredArray
from sopd_cli.tensors.tallies import ALL, Tally
from sopd_cli.tensors.triangles import Modes

NOISE = 0.1
BLOCK_SHARE = 8  # a block is this much smaller than usual, for its mirror and the temporaries


def mirror_sums(data: Data, pair: Modes, group: Modes) -> Array:
    """(3, slices). A list's slices are numbered by `slice_numbers`, and an array's in C order."""
    if data.is_sparse:
        return _list_sums(data, pair, group)
    if isinstance(data.entries, StoredArray):
        tensor = BlockedTensor(data.entries, data.site)
    else:
        tensor = BlockedTensor(HeldArray(data.entries), Site(data.site.max_memory))
    tally = _Sums(pair, group)
    if tensor.streamed and not tensor.affords(tally):
        tally = _Sums(pair, tuple(range(len(tensor.shape))))  # as one slice
    boxes = tensor.source.array.mirrored_boxes(tensor.block_entries // BLOCK_SHARE + 1, [pair])
    half = [box for box in boxes if box[pair[0]].start <= box[pair[1]].start]
    return tensor.run(tally, boxes=half)[0].reshape(3, -1)


def slice_numbers(data: Data, group: Modes) -> tuple[Array, int]:
    """Each listed entry's slice, and their count. Empty ones count only beside a mask."""
    entries = data.entries
    sizes = [1 if mode in group else size for mode, size in enumerate(entries.shape)]
    keys = sort_keys([own % size for own, size in zip(entries.coords, sizes, strict=True)], sizes)
    if data.observed is not None:
        return keys, prod(sizes)
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers, len(distinct)


@dataclass
class _Sums(Tally):
    pair: Modes
    group: Modes

    def shape(self, sizes: Shape) -> Shape:
        return 3, *(size for mode, size in enumerate(sizes) if mode not in self.group)

    def place(self, box: Box) -> Any:
        return ALL, *(span for mode, span in enumerate(box) if mode not in self.group)

    def measure(self, block: Block) -> Array:
        (first, second), box, places = self.pair, list(block.box), np.ogrid[block.box]
        box[first], box[second] = box[second], box[first]
        mirror = block if box[first] == box[second] else block.beside(tuple(box))
        is_above = places[first] < places[second]
        terms = _terms(block.entries, mirror.entries.swapaxes(first, second))
        return np.array([np.nansum(own, self.group, where=is_above) for own in terms])


def _list_sums(data: Data, pair: Modes, group: Modes) -> Array:
    entries, (slices, count) = data.entries, slice_numbers(data, group)
    places, (rows, columns) = list(entries.coords), (entries.coords[mode] for mode in pair)
    places[pair[0]], places[pair[1]] = np.minimum(rows, columns), np.maximum(rows, columns)
    _, firsts, pairs = np.unique(sort_keys(places, entries.shape), True, True)
    above, below = np.full((2, len(firsts)), np.nan if data.unlisted_missing else 0.0)
    for values, is_own in (above, rows < columns), (below, rows > columns):
        values[pairs[is_own]] = entries.data[is_own]
    with np.errstate(all="ignore"):
        terms = _terms(above, below)
    return np.array([np.bincount(slices[firsts], np.nan_to_num(own), count) for own in terms])


def _terms(above: Array, below: Array) -> tuple[Array, Array, Array]:
    above, below = above.astype(float, copy=False), below.astype(float, copy=False)
    upper, lower = abs(above), abs(below)
    return upper, lower, abs(above - below) - NOISE * (upper + lower)
