"""The rank of each unfolding.

Contracting every mode but one with P sets of Gaussian vectors gives P random combinations of that
mode's fibres, whose rank is the unfolding's or P, whichever is less. They are drawn a few at a
time, until some are dependent or a fixed amount of work is spent.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor

FIRST_PROBES = 32
SPARE_PROBES = 8  # beyond the rank, so that the probes' own conditioning hides no direction
MOST_PROBES = 1024
PROBE_WORK = 4_000_000_000  # multiplications for one mode
PROBE_ENTRIES = 1 << 22  # of all the probes


def multilinear_rank(
    tensor: Tensor, symmetry: Symmetry, precision: float
) -> tuple[list[int], bool]:
    """The ranks above rounding at this precision, and whether some are only lower bounds."""
    sizes, random = symmetry.sizes(tensor.shape), np.random.default_rng(0)
    limits = {letter: min(size, tensor.size // size) for letter, size in sizes.items()}
    affordable = min(PROBE_WORK // tensor.work, PROBE_ENTRIES // sum(tensor.shape), MOST_PROBES)
    most = max(min(max(limits.values()) + SPARE_PROBES, affordable), FIRST_PROBES)
    images = {letter: np.empty((0, size)) for letter, size in sizes.items()}
    ranks: dict[str, int] = {}
    unsettled, drawn = list(sizes), 0
    while unsettled and drawn < most:
        probes = {
            name: random.standard_normal((1, FIRST_PROBES, size)) for name, size in sizes.items()
        }
        memo: Memo = {}
        drawn += FIRST_PROBES
        for letter in unsettled:
            image = tensor.contract_but(letter, symmetry, probes, memo)[0]
            images[letter] = np.concatenate([images[letter], image])
        if drawn & (drawn - 1) == 0 or drawn >= most:  # the singular values cost more each time
            ranks |= {letter: _rank(images[letter], precision) for letter in unsettled}
            unsettled = [
                name for name in unsettled if drawn - SPARE_PROBES < ranks[name] < limits[name]
            ]
    return [ranks[letter] for letter in symmetry.spec], bool(unsettled)


def _rank(rows: Array, precision: float) -> int:
    values = np.linalg.svd(rows, compute_uv=False)
    return int((values > precision * values[0]).sum())
