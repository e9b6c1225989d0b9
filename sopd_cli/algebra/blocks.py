"""Named arrays of any shapes as one vector per fit, for methods that only add and scale."""

from itertools import accumulate
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors


class Blocks:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """The shapes leave out the axis of fits."""
        self.shapes = shapes
        stops = accumulate(map(prod, shapes.values()))
        self.spans = {
            name: slice(stop - prod(shape), stop)
            for (name, shape), stop in zip(shapes.items(), stops, strict=True)
        }

    def pack(self, arrays: Factors) -> Array:
        """A (fits, 1, unknowns) array, which has the axes of a CP point."""
        parts = [arrays[name].reshape(len(arrays[name]), 1, -1) for name in self.shapes]
        return np.concatenate(parts, axis=2)

    def unpack(self, point: Array) -> Factors:
        return {
            name: point[:, 0, self.spans[name]].reshape(-1, *shape)
            for name, shape in self.shapes.items()
        }
