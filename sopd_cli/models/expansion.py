"""A model's full tensor, computed a box at a time, so that it may be larger than memory."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.result import Result
from sopd_cli.tensors.boxes import Box, cut, extents, grow, whole
from sopd_cli.tensors.stored import StoredArray

EXPANDABLE = ("cp", "tucker")  # models in which a box of the tensor needs only the factors' rows
PIECE_ENTRIES = 1 << 16  # of noise, so that its dozen temporaries stay in the cache


class ModelArray(StoredArray):
    def __init__(self, result: Result) -> None:
        super().__init__(result.shape, np.float64)
        self.result = result

    def read(self, box: Box, buffer: Array) -> Array:
        result, untied = self.result, parse_symmetry(self.result.symmetry).untied().spec
        factors = {
            name: result.factors[letter][span]
            for name, letter, span in zip(untied, result.symmetry, box, strict=True)
        }
        return replace(result, symmetry=untied, factors=factors, shape=extents(box)).to_tensor()


class NoisyArray(ModelArray):
    """A model plus Gaussian noise of its symmetry. Reading it through fills in the model's error.

    Mirrored entries lie far apart in the file, so no stream of random numbers could serve both.
    Each entry's noise is instead a hash of its indices, sorted within each letter.
    """

    def __init__(self, result: Result, noise: float, key: int) -> None:
        """`noise` is the expected norm of the noise, relative to that of this CP model."""
        super().__init__(result)
        assert result.weights is not None
        grams = [result.factors[letter].T @ result.factors[letter] for letter in result.symmetry]
        squares = result.weights @ np.prod(grams, axis=0) @ result.weights
        self.deviation, self.key = noise * np.sqrt(squares / self.size), np.uint64(key)
        self.squares: dict[str, tuple[float, float]] = {}  # by box: of the noise, and of the sum

    def read(self, box: Box, buffer: Array) -> Array:
        entries, noise_squares = super().read(box, buffer), 0.0
        sizes = grow((1,) * self.ndim, entries.shape, PIECE_ENTRIES, self.fastest_first)
        pieces = zip(cut(box, sizes), cut(whole(entries.shape), sizes), strict=True)
        for piece, place in pieces if self.deviation else ():
            noise = _gaussian(self._counters(piece)) * np.float64(self.deviation)
            entries[place] += noise
            noise_squares += np.vdot(noise, noise)
        self.squares[repr(box)] = noise_squares, float(np.vdot(entries, entries))
        return entries

    def measured(self) -> Result:
        noise, total = np.sqrt(np.sum(sorted(self.squares.values()), axis=0))
        return replace(self.result, relative_error=float(noise / total), norm=float(total))

    def _counters(self, box: Box) -> Array:
        indices = list(np.ix_(*(np.arange(s.start, s.stop, dtype=np.uint64) for s in box)))
        for modes in parse_symmetry(self.result.symmetry).modes.values():
            for end in range(len(modes), 1, -1):
                for low, high in pairwise(modes[:end]):
                    pair = indices[low], indices[high]
                    indices[low], indices[high] = np.minimum(*pair), np.maximum(*pair)
        counters = np.full((1,) * self.ndim, self.key)
        for index, size in zip(indices, self.shape, strict=True):
            counters = counters * np.uint64(size) + index
        return counters


def _gaussian(counters: Array) -> Array:
    """SplitMix64's output for each counter, turned into a normal number by Box and Muller."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    radius = ((bits >> np.uint64(32)).astype(np.uint32).astype(np.float32) + 0.5) / 2**32
    angle = bits.astype(np.uint32).astype(np.float32) * (2 * np.pi / 2**32)
    return np.sqrt(-2 * np.log(radius)) * np.cos(angle)
