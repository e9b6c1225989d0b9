"""Symmetric data of which only one triangle was saved, with zeros or NaN in the other.

Averaging with those zeros would halve every entry off the diagonal, so `--symmetrize` first copies
the triangle across. Nothing else does: the adjacency of an acyclic graph is triangular too.

One rule serves arrays, lists and streams. In two modes of a letter, a slice (see `mirrors`) with
entries on one side only is a lone triangle, unless another slice shows that the data is directed.

The functions that take `values` expect the two tied modes first, and go a row at a time.
"""

from dataclasses import replace
from itertools import combinations
from math import factorial
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.tensors.data import Data

UPPER, LOWER = 1, -1

type Modes = tuple[int, ...]
type Sides = dict[Modes, Array]  # by pair of modes, each slice's saved side, or else 0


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


def starts_full(data: Data, pair: Modes) -> bool:
    """At a glance: whether an array's first matrix, or a whole list, has entries on both sides."""
    entries = data.entries
    if data.is_sparse:
        sides = _sides_of_entries(entries.coords, pair)[_is_entry(entries.data)]
        return UPPER in sides and LOWER in sides
    neighbours = (tuple(int(mode == own) for mode in range(entries.ndim)) for own in pair)
    return isinstance(entries, np.ndarray) and all(
        abs(entries.item(place)) > 0 for place in neighbours
    )


def triangles(data: Data, group: Modes, each: bool = False) -> Sides:
    """The pairs among one letter's modes in which some slices are lone triangles."""
    observed = data.observed
    is_masked = isinstance(observed, np.ndarray) and observed.shape == data.entries.shape
    if is_masked and (found := triangles(Data(observed), group, each)):
        return found
    found = {pair: _lone_sides(data, pair, group, each) for pair in combinations(group, 2)}
    return {pair: sides for pair, sides in found.items() if sides.any()}


def _lone_sides(data: Data, pair: Modes, group: Modes, each: bool) -> Array:
    entries = data.entries
    if isinstance(entries, np.ndarray):  # which usually settles it within a row
        sides = saved_sides(np.moveaxis(entries, pair, (0, 1)))
        if not sides.any():
            return sides
    from sopd_cli.tensors.mirrors import mirror_sums

    sums = mirror_sums(data, pair, group)
    has_upper, has_lower, is_discordant = sums.reshape(3, len(entries) if each else 1, -1) > 0
    is_directed = (has_upper & has_lower & is_discordant).any(axis=1, keepdims=True)
    return ((UPPER * has_upper + LOWER * has_lower) * ~is_directed).ravel()


def is_one_way(data: Data, pair: Modes) -> bool:
    """Whether there are entries off the diagonal, and none is matched by its mirror."""
    from sopd_cli.tensors.mirrors import NOISE, mirror_sums

    upper, lower, discord = mirror_sums(data, pair, pair).sum(axis=1)
    return bool(discord > (1 - NOISE - 1e-9) * (upper + lower))


def completed(data: Data, group: Modes, found: Sides) -> Data:
    """A copy with whole slices, and a mask to match. The entries must be in memory.

    Afterwards each entry has the value of its sorted indices. Copying across one pair of modes is
    one exchange in a bubble sort, and n modes take n − 1 rounds.
    """
    steps = [*found.items()] * (len(group) - 1)

    def whole(array: Array) -> Array:
        array = array.copy("K")
        shape = [1 if mode in group else size for mode, size in enumerate(array.shape)]
        for pair, sides in steps:
            copy_across(np.moveaxis(array, pair, (0, 1)), sides.reshape(shape).squeeze(pair))
        return array

    budget, held = data.budget(), data.budget().held
    copies = factorial(len(group)) if data.is_sparse else 1
    budget.require((held - data.site.held) * copies, "the completed matrices")
    return replace(
        data,
        entries=_whole_list(data, group, steps) if data.is_sparse else whole(data.entries),
        observed=None if data.observed is None else whole(data.observed),
        site=replace(data.site, held=held),
    )


def _whole_list(data: Data, group: Modes, steps: list[tuple[Modes, Array]]) -> Any:
    from sopd_cli.tensors.mirrors import slice_numbers

    coordinates, values = data.entries.coords, data.entries.data
    slices, _ = slice_numbers(data, group)
    for pair, sides in steps:
        agreement = _sides_of_entries(coordinates, pair) * sides[slices]
        kept, saved = agreement >= 0, agreement > 0
        swap = dict(zip(pair, pair[::-1], strict=True))
        coordinates = tuple(
            np.concatenate([own[kept], coordinates[swap.get(mode, mode)][saved]])
            for mode, own in enumerate(coordinates)
        )
        values, slices = (np.concatenate([own[kept], own[saved]]) for own in (values, slices))
    return type(data.entries)((values, coordinates), data.entries.shape)


def _sides_of_entries(coordinates: tuple[Array, ...], pair: Modes) -> Array:
    return np.sign(coordinates[pair[1]] - coordinates[pair[0]])


def _is_entry(values: Array) -> Array:
    return (values != 0) & (values == values)
