"""Symmetric matrices of which only one triangle was saved, with zeros or NaN in the other.

Averaging with those zeros would halve every entry off the diagonal, so `--symmetrize` first copies
the triangle across. Nothing else does: the adjacency of an acyclic graph is triangular too.

The functions that take `values` expect the two tied modes first, and go a row at a time.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.stored import StoredArray

UPPER, LOWER = 1, -1
CORNER = 64  # rows of a streamed tensor's first matrix, by which it is judged
ROUNDING = 1e-5

type Pair = tuple[int, ...]  # two modes


def saved_sides(values: Array) -> Array:
    """For each matrix, the one side that holds anything but zeros and NaN, or else 0."""
    has_upper = has_lower = np.zeros(values.shape[2:], bool)
    for place in range(len(values) - 1):
        has_upper = has_upper | _is_entry(values[place, place + 1 :]).any(axis=0)
        has_lower = has_lower | _is_entry(values[place + 1 :, place]).any(axis=0)
        if (has_upper & has_lower).all():
            break
    return np.asarray(UPPER * has_upper + LOWER * has_lower)


def copy_across(values: Array, sides: Array) -> None:
    """Overwrite the other side of each matrix that has a saved one."""
    for place in range(len(values) if sides.any() else 0):
        row, column = values[place, place + 1 :], values[place + 1 :, place]
        np.copyto(column, row, where=sides == UPPER)
        np.copyto(row, column, where=sides == LOWER)


def triangles(data: Data, pair: Pair, each: bool = False) -> Array:
    """`saved_sides`, but none in a tensor with other asymmetric matrices, as directed data has."""
    entries, observed = data.entries, data.observed
    is_masked = isinstance(observed, np.ndarray) and observed.shape == entries.shape
    if is_masked and (sides := triangles(Data(observed), pair, each)).any():
        return sides
    if data.is_sparse:
        found = _sides_of_entries(entries, pair)[_is_entry(entries.data)]
        return np.asarray(found.max(initial=0) + found.min(initial=0))
    if isinstance(entries, StoredArray):
        sizes = [min(n, CORNER if mode in pair else 1) for mode, n in enumerate(entries.shape)]
        buffer = np.empty(CORNER**2 * entries.dtype.itemsize, np.uint8)
        entries = entries.read(tuple(slice(0, size) for size in sizes), buffer)
    values = np.moveaxis(entries, pair, (0, 1))
    sides = saved_sides(values)
    for place in range(len(values)):
        if not sides.any():
            break
        is_mirrored = np.isclose(values[place], values[:, place], ROUNDING, 0, equal_nan=True)
        is_explained = is_mirrored.all(axis=0) | (sides != 0)
        sides = sides * is_explained.all(axis=tuple(range(each, sides.ndim)), keepdims=True)
    return sides


def completed(data: Data, pair: Pair, sides: Array) -> Data:
    """A copy with whole matrices, and a mask to match. The entries must be in memory."""

    def whole(array: Array) -> Array:
        array = array.copy("K")
        copy_across(np.moveaxis(array, pair, (0, 1)), sides)
        return array

    budget, held = data.budget(), data.budget().held
    budget.require((held - data.site.held) * (1 + data.is_sparse), "the completed matrices")
    return replace(
        data,
        entries=_whole_list(data.entries, pair, sides) if data.is_sparse else whole(data.entries),
        observed=None if data.observed is None else whole(data.observed),
        site=replace(data.site, held=held),
    )


def _whole_list(entries: Any, pair: Pair, side: Array) -> Any:
    sides = _sides_of_entries(entries, pair)
    kept, saved = sides != -side, sides == side
    swap = dict(zip(pair, pair[::-1], strict=True))
    coordinates = [
        np.concatenate([own[kept], entries.coords[swap.get(mode, mode)][saved]])
        for mode, own in enumerate(entries.coords)
    ]
    values = np.concatenate([entries.data[kept], entries.data[saved]])
    return type(entries)((values, tuple(coordinates)), entries.shape)


def _sides_of_entries(entries: Any, pair: Pair) -> Array:
    return np.sign(entries.coords[pair[1]] - entries.coords[pair[0]])


def _is_entry(values: Array) -> Array:
    return (values != 0) & (values == values)
