"""What a tensor's shape and spectrum say about its rank before any fit.

Under white noise of variance σ² per free entry, the best rank-one term of the noise alone explains
about σ²·p·g, where p is the term's number of parameters. For equal sizes, g is the squared
ground-state energy of the spherical spin glass of that order (2, 2.75, 3.22 and 3.85 at orders 2,
3, 4 and 6), which 0.85 + 1.68 ln(order) follows. Where one mode dwarfs the rest, g falls to 1.

Centring, a common reference, and empty or repeated slices take directions from a mode, noise and
all. What is left is a smaller tensor, which a lower rank fits exactly whatever it holds.
"""

from itertools import combinations
from math import log, prod, sqrt
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.models.problem import Problem
from sopd_cli.models.settings import MAX_RANK
from sopd_cli.tensors.compression import compress

CORE_ENTRIES = 4_000_000  # a larger tensor's spectrum is that of its compression
SPECTRUM_WORK = 3_000_000_000  # multiplications for the Gram matrices of the square unfoldings
GAP = 1.5  # a ratio of neighbouring singular values that noise doesn't give
FEW_LACKING = 0.25  # of a mode's directions; more than that are a sign of exact data
ZERO = 1e-7  # a singular value from a Gram matrix, relative to the largest


class Freedom(NamedTuple):
    """The counts by which a model's gain is told from chance."""

    symmetry: Symmetry
    shape: tuple[int, ...]
    entries: float  # observed, and not tied to another by the symmetry

    @classmethod
    def of(cls, problem: Problem, outline: Outline | None) -> Freedom:
        symmetry = problem.symmetry
        sizes = symmetry.sizes(problem.tensor.shape)
        if outline is not None:
            sizes = _spanned_sizes(outline, sizes)
        else:
            sizes = {name: size - (name in problem.centred) for name, size in sizes.items()}
        shape = tuple(max(sizes[letter], 1) for letter in symmetry.spec)
        share = problem.given.distinct_count(symmetry) / symmetry.dimension(problem.given.shape)
        return cls(symmetry, shape, round(share * symmetry.dimension(shape), 6))

    def left_by(self, rank: int) -> float:
        """The degrees of freedom in the residual of a model."""
        return self.entries - self.symmetry.free_numbers(self.symmetry.sizes(self.shape), rank)

    def chance_gain(self) -> float:
        """What one more component seldom explains of white noise, in variances."""
        sizes, order = self.symmetry.sizes(self.shape), len(self.shape)
        total = sum(sizes.values())
        reach = sum(sqrt(self.symmetry.counts[letter] * size) for letter, size in sizes.items())
        balance = (reach**2 / total - 1) / (order - 1)
        expected = (total - len(sizes) + 1) * (1 + (1.68 * log(order) - 0.15) * balance)
        return (sqrt(1.05 * expected) + 0.8) ** 2

    def highest_rank(self) -> int:
        """The rank at which a model has a parameter for every entry, or can fit any tensor."""
        enough = min(prod(self.shape) // max(self.shape), MAX_RANK)
        if self.symmetry.shared and len(self.shape) > 2:
            enough = MAX_RANK  # tied factors may need more
        return next((rank for rank in range(1, enough) if self.left_by(rank) <= 0), enough)


class Outline:
    """A tensor, or a large one's compression, with the singular values of its unfoldings."""

    def __init__(self, stack: Array, symmetry: Symmetry) -> None:
        self.entries, self.symmetry = stack[0], symmetry
        self._spectra: dict[str, Array] = {}

    @classmethod
    def of(cls, problem: Problem, seed: int) -> Outline | None:
        """None with gaps, which raise an unfolding's rank."""
        tensor, symmetry = problem.tensor, problem.symmetry
        if tensor.coverage < 1:
            return None
        if tensor.size > CORE_ENTRIES:
            width = min(round(CORE_ENTRIES ** (1 / symmetry.order)), 64)
            sizes = dict.fromkeys(symmetry.letters, width)
            tensor, _ = compress(tensor, symmetry, sizes, lambda: np.random.default_rng([seed, 1]))
        return cls(tensor.as_stack(), symmetry)

    def spectrum(self, modes: tuple[int, ...]) -> Array:
        letters = "".join(sorted(self.symmetry.spec[mode] for mode in modes))
        if letters not in self._spectra:
            matrix = unfold(self.entries[None], modes)[0]
            gram = matrix @ matrix.T if matrix.shape[0] <= matrix.shape[1] else matrix.T @ matrix
            self._spectra[letters] = np.sqrt(np.abs(np.linalg.eigvalsh(gram)[::-1]))
        return self._spectra[letters]


def _spanned_sizes(outline: Outline, whole: dict[str, int]) -> dict[str, int]:
    """Each letter's slices that aren't empty, less the directions they lack if those are few.

    A tensor that lacks some in every mode is more likely exact than centred.
    """
    symmetry, filled, sizes = outline.symmetry, dict(whole), dict(whole)
    for letter in sorted(sizes, key=sizes.__getitem__):
        mode, *_ = symmetry.modes[letter]
        if outline.entries.shape[mode] < whole[letter]:
            continue
        others = tuple(place for place in range(symmetry.order) if place != mode)
        filled[letter] = sizes[letter] = size = int(outline.entries.any(axis=others).sum())
        if size <= symmetry.dimension([sizes[name] for name in symmetry.spec], others):
            lacking = size - _count_nonzero(outline.spectrum((mode,)))
            sizes[letter] -= lacking * (lacking <= max(FEW_LACKING * size, 1))
    seems_exact = symmetry.order > 2 and all(sizes[name] < filled[name] for name in sizes)
    return filled if seems_exact else sizes


def _count_nonzero(values: Array) -> int:
    return int((values > ZERO * values[0]).sum())


def spectral_gaps(outline: Outline) -> dict[int, float]:
    """The ranks after which an unfolding's singular values drop, highest first, each with the
    relative error that noise of the later values' level would leave. No unfolding exceeds the rank.
    """
    found: dict[int, float] = {}
    for short, long, modes in _unfoldings(outline.symmetry, outline.entries.shape):
        values = outline.spectrum(modes)[:short]
        for rank in _gaps(values, long):
            outside = (1 - rank / len(values)) * (1 - rank / long)  # the tail's share of the noise
            level = np.linalg.norm(values[rank:]) / np.linalg.norm(values) / sqrt(outside)
            found[rank] = max(found.get(rank, 0), float(level))
    return dict(sorted(found.items(), reverse=True))


def _unfoldings(
    symmetry: Symmetry, shape: tuple[int, ...]
) -> list[tuple[int, int, tuple[int, ...]]]:
    """The dimensions and row modes of every mode's unfolding, and of the squarest few others."""

    def distinct(count: int) -> list[tuple[int, int, tuple[int, ...]]]:
        splits = {}
        for modes in combinations(range(symmetry.order), count):
            sides = modes, [mode for mode in range(symmetry.order) if mode not in modes]
            names = frozenset("".join(sorted(symmetry.spec[m] for m in own)) for own in sides)
            short, long = sorted(symmetry.dimension(shape, own) for own in sides)
            splits[names] = short, long, modes
        return sorted(splits.values(), reverse=True)

    if symmetry.order < 4:
        return distinct(1)
    square = distinct(symmetry.order // 2)
    return distinct(1) + square[: max(SPECTRUM_WORK // (square[0][0] * prod(shape)), 1)]


def _gaps(values: Array, long: int) -> list[int]:
    nonzero = _count_nonzero(values)
    counts = np.arange(1, nonzero)
    # The last few singular values of a nearly square matrix of noise lie far apart too.
    is_telling = (nonzero - counts) * (long - counts) >= 100
    drops = counts[is_telling & (values[counts - 1] > GAP * values[counts])].tolist()
    return drops + [nonzero] * (0 < nonzero < len(values))
