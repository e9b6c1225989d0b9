"""Bases for compressing a sparse tensor, from contractions in place of projections.

Projecting all modes but one on w vectors each leaves w² numbers per row and fibre of a third-order
tensor, which for a long mode is far more than the tensor holds. A contraction with a few times w
random mixtures of the other modes' bases samples the same range, at a cost that is linear in w.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.batched import leading_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor

MIXTURES = 2  # per vector of a basis
SWEEPS = 2


def sample_bases(
    tensor: Tensor, symmetry: Symmetry, sizes: dict[str, int], random: np.random.Generator
) -> tuple[Array, Factors]:
    """The core, and a basis for each letter in `sizes`."""
    full, width = symmetry.sizes(tensor.shape), MIXTURES * max(sizes.values())
    bases: Factors = {}

    def mixtures(letter: str) -> Array:
        if letter not in bases:
            return random.random((1, width, full[letter])) - 0.5
        return random.standard_normal((1, width, bases[letter].shape[1])) @ bases[letter]

    for letter in [*sizes] * SWEEPS:
        kept = symmetry.modes[letter][-1]
        rows = [None if mode == kept else mixtures(name) for mode, name in enumerate(symmetry.spec)]
        bases[letter] = leading_rows(tensor.contract(rows).mT, sizes[letter])[0]
    return tensor.project([bases.get(name) for name in symmetry.spec]), bases
