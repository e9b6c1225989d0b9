"""Sorting and looking up lists of coordinates, given as one array of indices per mode."""

from collections.abc import Sequence

import numpy as np

from sopd_cli.algebra.arrays import Array


def sort_keys(coordinates: Sequence[Array], shape: Sequence[int]) -> Array:
    """An integer for each entry, which sorts as its coordinates do, however large the shape."""
    keys, span = np.zeros(len(coordinates[0]), np.int64), 1
    for indices, size in zip(coordinates, shape, strict=True):
        if span * size >= 2**63:
            distinct, keys = np.unique(keys, return_inverse=True)
            span = len(distinct)
        keys *= size
        keys += indices
        span *= size
    return keys


def sorting_order(keys: Array) -> Array:
    """`argsort` of such keys. Where a position fits beside its key, a plain sort is faster."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys)
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def run_starts(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    is_start = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def matches(
    first: Sequence[Array], second: Sequence[Array], shape: Sequence[int]
) -> tuple[Array, Array]:
    """The positions, in each of two lists without repeats, of the coordinates that both hold."""
    keys = sort_keys([np.concatenate(pair) for pair in zip(first, second, strict=True)], shape)
    order = sorting_order(keys)
    keys = keys[order]
    twins = np.flatnonzero(keys[1:] == keys[:-1])
    one, other = order[twins], order[twins + 1]
    return np.minimum(one, other), np.maximum(one, other) - len(first[0])
