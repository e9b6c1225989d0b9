"""The one way to write a CP model: unit columns, fixed signs, and weights by descending size.

Each column's entry of largest magnitude is made positive. Where some letter occurs an odd number of
times, the last such letter then takes the weight's sign, so a weight is negative only if it must
be. A factor that is kept non-negative is passed over.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, leading_signs, row_norms
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS


def canonical(symmetry: Symmetry, factors: Factors, nonnegative: str = "") -> tuple[Array, Factors]:
    """Weights (fits, rank) and unit factors (fits, rank, size) of the same model."""
    weights = factors[WEIGHTS][..., 0] if WEIGHTS in factors else np.ones(1)
    units = {}
    for letter, count in symmetry.counts.items():
        rows = factors[letter]
        scales = row_norms(rows) * leading_signs(rows)
        units[letter] = rows / (scales + (scales == 0))[..., None]
        if not scales.all():
            units[letter][scales == 0, 0] = 1  # a component of weight zero still has unit columns
        weights = weights * scales**count
    if odd := [letter for letter, count in symmetry.counts.items() if count % 2]:
        odd = [letter for letter in odd if letter not in nonnegative] or odd
        units[odd[-1]] *= np.copysign(1, weights + 0.0)[..., None]
        weights = np.abs(weights)
    order = np.arange(len(weights))[:, None], (-np.abs(weights)).argsort(axis=1, kind="stable")
    return weights[order], {letter: rows[order] for letter, rows in units.items()}
