"""The symmetry spec: one letter per mode, where modes with the same letter share a factor."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from math import comb, prod

from sopd_cli.errors import SopdError, UsageError

MODE_NAMES = "ijklmnopqrstuvwxyzabcdefgh"


class Symmetry:
    """A parsed spec such as `iik`. Get one from `parse_symmetry`."""

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.order = len(spec)
        self.counts = dict(Counter(spec))  # by letter, in order of first appearance
        self.letters = tuple(self.counts)
        self.modes = {
            letter: tuple(mode for mode, name in enumerate(spec) if name == letter)
            for letter in self.letters
        }
        self.shared = tuple(letter for letter in self.letters if self.counts[letter] > 1)
        self.unshared = tuple(letter for letter in self.letters if self.counts[letter] == 1)
        # Pairs of modes whose swaps generate every permutation that the symmetry allows.
        self.swaps = tuple((own[0], mode) for own in self.modes.values() for mode in own[1:])

    def __repr__(self) -> str:
        return f"Symmetry({self.spec!r})"

    def untied(self) -> Symmetry:
        """The spec of the same order in which no modes share a factor."""
        return parse_symmetry(MODE_NAMES[: self.order])

    def sizes(self, shape: Sequence[int]) -> dict[str, int]:
        """The size of each letter's modes, which must agree."""
        if len(shape) != self.order:
            raise SopdError(
                f"symmetry '{self.spec}' has {self.order} letters, but the tensor has "
                f"{len(shape)} modes (shape {format_shape(shape)}); give one letter per mode"
            )
        sizes = dict(zip(self.spec, shape, strict=True))
        for letter, size in zip(self.spec, shape, strict=True):
            if size != sizes[letter]:
                raise SopdError(
                    f"symmetry '{self.spec}' ties modes of sizes {size} and {sizes[letter]} (shape "
                    f"{format_shape(shape)}); give the same letter only to modes of equal size"
                    + self._reordered(shape)
                )
        return sizes

    def _reordered(self, shape: Sequence[int]) -> str:
        """A hint, where the letters suit the shape once they are rotated, as iik does as kii."""
        for turn in range(1, self.order):
            spec = self.spec[turn:] + self.spec[:turn]
            if len(set(zip(spec, shape, strict=True))) == len(self.letters):
                return f", as in {spec}"
        return ""

    def dimension(self, shape: Sequence[int], modes: Iterable[int] | None = None) -> int:
        """How many entries are free under this symmetry, over all modes or the given ones."""
        sizes = dict(zip(self.spec, shape, strict=True))
        counts = self.counts if modes is None else Counter(self.spec[mode] for mode in modes)
        return prod(comb(sizes[letter] + count - 1, count) for letter, count in counts.items())

    def free_numbers(self, sizes: dict[str, int], rank: int) -> int:
        """Of a CP model. A matrix's components may be mixed, which takes some away."""
        mixing = comb(rank, 2) * len(sizes) if self.order == 2 else 0
        return rank * (sum(sizes.values()) - len(sizes) + 1) - mixing

    def highest_rank(self, shape: Sequence[int]) -> int:
        """A number of components that suffices for any tensor of this shape and symmetry."""
        if self.order == 2 and self.shared:
            return shape[0]
        free = [shape[self.modes[letter][0]] for letter in self.unshared]
        return self.dimension(shape) // max(free, default=1)


@cache
def parse_symmetry(spec: str) -> Symmetry:
    if not re.fullmatch("[a-z]{2,26}", spec):
        raise UsageError(
            f"{spec!r} is not a symmetry spec; give one lower-case letter per mode, at least two, "
            "such as iik, iiii or ijk"
        )
    return Symmetry(spec)


def equal_pairs(shape: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """The pairs of modes that have a diagonal."""
    modes = range(len(shape))
    return tuple((p, q) for p in modes for q in modes[p + 1 :] if shape[p] == shape[q] > 1)


def format_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"
