"""A complete stand-in for a dense tensor with gaps, in which a start sees the weak parts too.

Zeros in the gaps are a noise in proportion to the tensor. With the mask W, and P the chance that an
entry is observed,

    M + W ∘ (T − M) / P

is on average T for any model M, and its noise is in proportion to T − M. So M starts at zero, and
each round makes it the part of the stand-in's compression that stands out from the spare vectors.
A direction that doesn't might fit the zeros, and would then keep them in the gaps. P is taken to be
a product of one share per mode, as the slices show them.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import expanded, fibres, multilinear, singular_directions
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.compression import Compression
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.incomplete import MaskedTensor
from sopd_cli.tensors.masks import DenseMask, PuncturedMask

OUTSTANDING = 10  # times the energy of the first spare vector
LEAST_SHARE = 0.2  # of the mean: a slice's few entries stand for no more than that
ROUNDS = 6
PROGRESS = 0.8  # of the last squared misfit; where slices are nearly empty, it may even grow


class Refilled(NamedTuple):
    tensor: DenseTensor
    compression: Compression
    is_clear: bool  # whether as many directions stand out as the ranks ask for


def refilled(
    tensor: Tensor,
    symmetry: Symmetry,
    ranks: dict[str, int],
    compress: Callable[[DenseTensor], Compression],
) -> Refilled:
    """`compress` should keep vectors to spare beyond the `ranks`."""
    assert isinstance(tensor, MaskedTensor)
    earlier = tensor.norms[0] ** 2
    stand_in = DenseTensor(_per_chance(tensor, tensor.values.as_stack().copy()))
    for remaining in range(ROUNDS)[::-1]:
        compression = compress(stand_in)
        core = compression.core.as_stack()
        strong = _outstanding(core, symmetry, ranks)
        counts = {letter: rows.shape[1] for letter, rows in strong.items()}
        is_whole = counts.items() <= ranks.items()
        if is_whole or 0 in counts.values() or not remaining:
            break
        bases = compression.bases | compression.lift(strong, np.zeros(1, int))
        core = multilinear(core, [*map(strong.get, symmetry.spec)])
        model = partial(expanded, core, [*map(bases.get, symmetry.spec)])
        misfit = _misfit(tensor, model())
        if not (squares := np.vdot(misfit, misfit)) < PROGRESS * earlier:
            break
        stand_in, earlier = DenseTensor(misfit), squares
        np.subtract(model(), _per_chance(tensor, misfit), out=misfit)  # two copies at a time
    return Refilled(stand_in, compression, is_whole and bool(counts))


def refilled_with(tensor: MaskedTensor, model: Array) -> DenseTensor:
    """The stand-in whose M is this array, in its place. Unlike a filling, it doesn't favour M."""
    model -= _per_chance(tensor, _misfit(tensor, model.copy()))
    return DenseTensor(model)


def _outstanding(core: Array, symmetry: Symmetry, ranks: dict[str, int]) -> Factors:
    """The core's directions that stand out, for each letter that has a vector to spare."""
    strong = {}
    for letter, rank in ranks.items():
        matrices = fibres(core, symmetry.modes[letter][0])
        if rank < min(matrices.shape[1:]):
            rows, energies, _ = singular_directions(matrices, rank + 1)
            strong[letter] = rows[:, energies[0] > OUTSTANDING * energies[0, -1]]
    return strong


def _misfit(tensor: MaskedTensor, model: Array) -> Array:
    """W ∘ (M − T), in place."""
    if isinstance(mask := tensor.mask, DenseMask):
        model *= mask.weights.entries
    elif isinstance(mask, PuncturedMask) and mask.gaps:
        gaps = mask.gaps.weights
        model[0][tuple(gaps.pattern.coordinates)] *= 1 - gaps.values[0]
    else:
        model *= tensor.observed
    return np.subtract(model, tensor.values.as_stack(), out=model)


def _per_chance(tensor: MaskedTensor, entries: Array) -> Array:
    """Divided by P, in place."""
    shares = map(tensor.mask.relative_coverage, range(len(tensor.shape)))
    first, *rest = (1 / np.maximum(own, LEAST_SHARE) for own in shares)
    entries *= reduce(np.multiply.outer, rest)
    entries.T[...] *= first[:, None] / tensor.coverage
    return entries
