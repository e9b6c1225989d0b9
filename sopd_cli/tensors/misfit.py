"""A Tucker model less a tensor with gaps, at the cost of the observed entries or of the gaps.

The model is a (fits, *ranks) core with one (fits, rank, size) basis per mode, or None where a mode
isn't compressed.
"""

from collections.abc import Sequence

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.multilinear import expanded, rank_one_terms
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.incomplete import ListedTensor, MaskedTensor
from sopd_cli.tensors.pattern import Pattern
from sopd_cli.tensors.sparse import SparseTensor

type Bases = Sequence[Array | None]


def misfit(tensor: Tensor, core: Array, bases: Bases) -> Tensor:
    """The model less the tensor where that is observed and zero elsewhere, for each fit."""
    if isinstance(tensor, ListedTensor):
        model = sampled(tensor.given.pattern, core, bases)
        model.values -= tensor.given.values
        return model
    assert isinstance(tensor, MaskedTensor)
    entries = _expanded(tensor, core, bases)
    entries -= tensor.given.entries
    entries *= tensor.observed
    return DenseTensor(entries)


def filled(tensor: Tensor, core: Array, bases: Bases) -> DenseTensor:
    """A dense tensor with the model's values in its gaps."""
    assert isinstance(tensor, MaskedTensor)
    entries = _expanded(tensor, core, bases)
    np.copyto(entries, tensor.given.entries, where=tensor.observed)
    return DenseTensor(entries)


def _expanded(tensor: MaskedTensor, core: Array, bases: Bases) -> Array:
    tensor.budget.require(8 * len(core) * tensor.size, "a fit with gaps")
    return expanded(core, bases)


def sampled(pattern: Pattern, core: Array, bases: Bases) -> SparseTensor:
    """The model at these places and zero elsewhere, for each fit."""
    return SparseTensor(pattern, pattern.sample(rank_one_terms(core, bases)))
