"""Named arrays of any shapes as one vector per fit, for methods that only add and scale."""

from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors


def side_by_side(sizes: dict[str, int]) -> dict[str, slice]:
    """Where each of these lies when they follow one another along an axis."""
    spans, start = {}, 0
    for name, size in sizes.items():
        spans[name], start = slice(start, start + size), start + size
    return spans


class Blocks:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """The shapes leave out the axis of fits."""
        self.shapes = shapes
        self.spans = side_by_side({name: prod(shape) for name, shape in shapes.items()})

    def pack(self, arrays: Factors) -> Array:
        """A (fits, 1, unknowns) array, which has the axes of a CP point."""
        parts = [arrays[name].reshape(len(arrays[name]), 1, -1) for name in self.shapes]
        return np.concatenate(parts, axis=2)

    def unpack(self, point: Array) -> Factors:
        return {
            name: point[:, 0, self.spans[name]].reshape(-1, *shape)
            for name, shape in self.shapes.items()
        }
