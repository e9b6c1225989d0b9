"""Whether the observed entries hang together.

For two modes, join a slice of one to a slice of the other where they have an observed entry in
common. If that graph falls apart, one island's rows can be multiplied by any number in the first
mode and divided by it in the second. No observed entry changes, but the gaps between islands do.

A contraction of the mask with a set of slices gives their neighbours, so a search takes one pass a
step. None is needed where every slice has over half its entries, since any two then share one.
"""

from itertools import combinations
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.masks import Mask

MOST_STEPS = 20  # a longer chain of slices is taken to go on
SOME = 1e-4  # of an entry, which is less than a symmetrised mask gives it


def parted_letters(mask: Mask, symmetry: Symmetry) -> list[tuple[str, str]]:
    """The pairs of letters in whose modes the observed entries form islands."""
    pairs = combinations(range(symmetry.order), 2)
    named = {
        (symmetry.spec[first], symmetry.spec[second]): (first, second) for first, second in pairs
    }
    return [letters for letters, modes in named.items() if _are_parted(mask, symmetry, *modes)]


def _are_parted(mask: Mask, symmetry: Symmetry, first: int, second: int) -> bool:
    counts, untied = mask.slice_counts(first), symmetry.untied()
    if 2 * len(counts) * counts[counts > 0].min() > prod(mask.shape):
        return False
    ones = {name: np.ones((1, 1, size)) for name, size in untied.sizes(mask.shape).items()}

    def neighbours(slices: Array, mode: int, other: int) -> Array:
        rows = ones | {untied.spec[mode]: slices.astype(float)[None, None]}
        shared = mask.contract_but(untied.spec[other], untied, rows, {})[0, 0]
        return np.resize(shared > SOME, mask.shape[other])

    reached = np.arange(len(counts)) == counts.argmax()
    for _ in range(MOST_STEPS):
        earlier, reached = reached, neighbours(neighbours(reached, first, second), second, first)
        if reached[counts > 0].all():
            return False
        if np.array_equal(earlier, reached):
            return True
    return False
