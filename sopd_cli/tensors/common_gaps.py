"""Dense tensors whose slices have their gaps in common.

Spectra lose the same band of scatter in every sample, and recordings the same pairs of sensors. The
unfolding along the samples' mode is then complete but for whole columns, and a model of rank R
makes it a matrix of rank R. So that mode can be compressed as if there were no gaps. Any gaps of a
slice's own are filled from that matrix's leading directions, which leaves nearly the same optima.
"""

from collections.abc import Callable

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import TINY, Array, Factors, row_norms
from sopd_cli.algebra.batched import dominant_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.incomplete import FEW, MaskedTensor
from sopd_cli.tensors.masks import BooleanMask

GLANCE = 7  # slices, which show whether there are common gaps at all
DROPPED, FILLED = 0.02, 0.25  # the most of each, as a share of the observed entries
FILLING_SLICES = 2  # per unit of rank
ROUNDS, PROGRESS = 10, 0.7  # a round must leave at most that share of the noise


def with_common_gaps(
    tensor: MaskedTensor, symmetry: Symmetry, rank: int, may_fill: bool = True
) -> tuple[MaskedTensor, int] | None:
    """It or a tensor much like it, and a mode of at least `rank` slices with the same gaps."""
    if not isinstance(tensor.mask, BooleanMask):
        return None
    repeated = tensor.mask.repeated_modes
    if symmetry.order < 3 or symmetry.order - len(repeated) < 2:  # zeros in whole slices do no harm
        return None
    modes = [symmetry.modes[letter][0] for letter in symmetry.unshared]
    for mode in sorted(modes, key=lambda mode: (mode not in repeated, -tensor.shape[mode])):
        if mode in repeated and tensor.shape[mode] >= rank:
            return tensor, mode
        if may_fill and (evened := _evened(tensor, mode, rank)) is not None:
            return evened, mode
    return None


def compressed(
    tensor: Tensor,
    symmetry: Symmetry,
    sizes: dict[str, int],
    random: Callable[[], np.random.Generator],
) -> tuple[MaskedTensor, Factors] | None:
    """A core with its gaps, and bases for those letters that can be compressed to a third."""
    if not (isinstance(tensor, MaskedTensor) and isinstance(tensor.mask, BooleanMask)):
        return None
    lengths = {symmetry.spec[mode]: tensor.shape[mode] for mode in tensor.mask.repeated_modes}
    if not (sizes := {name: n for name, n in sizes.items() if 3 * n <= lengths.get(name, 0)}):
        return None
    core, bases = compress(tensor.given, symmetry, sizes, random)
    assert isinstance(core, DenseTensor)
    return MaskedTensor(core, np.broadcast_to(tensor.mask.distinct, core.shape).copy()), bases


def slice_weights(tensor: MaskedTensor, mode: int) -> Array:
    """The mask of each slice along a mode where they are all the same."""
    assert isinstance(tensor.mask, BooleanMask)
    return tensor.mask.weights.entries[0].take(0, mode)


def _evened(tensor: MaskedTensor, mode: int, rank: int) -> MaskedTensor | None:
    """With the gaps of most of this mode's slices in all of them, and no others."""
    observed = np.moveaxis(tensor.observed, mode, 0)
    glance = observed[:: -(-len(observed) // GLANCE)]
    if len(observed) < FILLING_SLICES * rank or (~glance.any(axis=0)).mean() < FEW:
        return None
    counts = observed.sum(axis=0)
    is_kept = 2 * counts > len(observed)
    dropped, filled = counts[~is_kept].sum(), (len(observed) - counts[is_kept]).sum()
    if dropped > DROPPED * tensor.observed_count or filled > FILLED * tensor.observed_count:
        return None
    entries = np.zeros(tensor.shape)
    matrix = np.moveaxis(tensor.given.entries[0], mode, 0)[:, is_kept]
    np.moveaxis(entries, mode, 0)[:, is_kept] = _completed(matrix, observed[:, is_kept], rank)
    kept = np.broadcast_to(np.expand_dims(is_kept, mode), tensor.shape)
    return MaskedTensor(DenseTensor(entries[None]), kept.copy())


def _completed(matrix: Array, observed: Array, rank: int) -> Array:
    """Each round fits every column's observed entries by the leading directions of the last.

    A direction is damped by the noise's share of it, lest a weak one fit the last round's errors.
    """
    weights, earlier = observed.astype(float), np.inf
    filled = np.where(observed, matrix, matrix.sum(axis=0) / weights.sum(axis=0))
    for _ in range(ROUNDS):
        rows = dominant_rows(filled[None], rank + 1)[0]
        *energies, noise = row_norms(rows @ filled) ** 2 + TINY
        if noise > PROGRESS * earlier:
            break
        rows, earlier = rows[:rank], noise
        normals = ((rows[:, None] * rows) @ weights)[None]
        rowwise.diagonals(normals)[...] += (noise / np.array(energies))[:, None]
        scores = rowwise.inverse(rowwise.regularised(normals))((rows @ matrix)[None])[0]
        filled = np.where(observed, matrix, rows.T @ scores)
    return filled
