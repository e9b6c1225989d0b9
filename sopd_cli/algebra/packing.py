"""Symmetric tensors stored once per distinct entry.

Each entry is weighted by the square root of the number of its copies, so inner products are kept.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array


class Packing(NamedTuple):
    indices: tuple[Array, ...]  # by mode, of each distinct entry
    places: Array  # of each distinct entry in the flattened tensor
    sources: Array  # for each entry of the flattened tensor, its distinct entry
    weights: Array


@lru_cache(maxsize=16)
def packing(letters: str, shape: tuple[int, ...]) -> Packing:
    """For a tensor that is symmetric in the modes with the same letter."""
    indices = np.indices(shape).reshape(len(shape), -1)
    for letter in set(letters):
        modes = [mode for mode, name in enumerate(letters) if name == letter]
        indices[modes] = np.sort(indices[modes], axis=0)
    flat = np.ravel_multi_index(tuple(indices), shape)
    places, sources, copies = np.unique(flat, return_inverse=True, return_counts=True)
    return Packing(np.unravel_index(places, shape), places, sources, np.sqrt(copies))


@lru_cache(maxsize=16)
def pair_indices(size: int) -> tuple[Array, Array, Array]:
    """Each pair r ≤ s once, and the place of every (r, s) among those."""
    first, second = np.triu_indices(size)
    places = np.empty((size, size), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places
