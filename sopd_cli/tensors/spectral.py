"""The leading subspace of a mode, from a tensor of which little is observed.

Let X be the unfolding with zeros in the gaps, and p the observed share. Off its diagonal, XXᵀ is on
average p² times the Gram matrix of the whole tensor, but on the diagonal p times. At small p the
diagonal drowns the rest, so it is scaled by p before the eigenvectors are taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.coordinates import run_starts, sort_keys, sorting_order
from sopd_cli.algebra.products import expand, unfold
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.masks import BooleanMask
from sopd_cli.tensors.sparse import SparseTensor

GRAM_SIZE = 600  # a longer mode's Gram matrix is never formed


def leading_subspace(
    tensor: IncompleteTensor, mode: int, count: int, less: Sequence[Array] | None = None
) -> Array:
    """Up to `count` orthonormal rows, strongest first, of the tensor less a model."""
    matrix = _unfolding(tensor.values, mode) if less is None else _misfit(tensor, less, mode)
    is_dense = isinstance(matrix, np.ndarray)
    squares = np.vecdot(matrix, matrix) if is_dense else matrix.power(2).sum(axis=1)
    size, excess = matrix.shape[0], (1 - tensor.coverage) * squares
    if size <= max(GRAM_SIZE, 3 * count):
        vectors = np.linalg.eigh(matrix @ matrix.T - np.diag(excess))[1]
        return vectors.T[::-1][:count].copy()
    from scipy.sparse.linalg import LinearOperator, eigsh

    # The shift makes the operator definite, even where it would be zero.
    shift = (excess.max() or 1.0) - excess
    gram = LinearOperator(
        (size, size), lambda row: matrix @ (row @ matrix) + shift * row, dtype=float
    )
    start = np.random.default_rng(0).standard_normal(size)
    return eigsh(gram, count, which="LA", v0=start, tol=1e-4)[1].T[::-1].copy()


def _misfit(tensor: Any, rows: Sequence[Array], mode: int) -> Any:
    """The unfolding of a model less the tensor, in the model's own array."""
    if isinstance(mask := tensor.mask, BooleanMask):
        weights = mask.weights.entries[0] if mask.symmetry else mask.observed
        tensor.budget.require(8 * tensor.size, "a fit with gaps")
        unfolded = expand([rows[mode], *rows[:mode], *rows[mode + 1 :]])[0]
        entries = np.moveaxis(unfolded, 0, mode)
        entries *= weights
        entries -= tensor.values.entries[0]
        return unfolded.reshape(len(unfolded), -1)
    model = mask.apply(rows)
    if isinstance(model, SparseTensor):  # which has the tensor's pattern
        model.values -= tensor.values.values
    else:
        model.entries -= tensor.values.entries
    return _unfolding(model, mode)


def _unfolding(tensor: Any, mode: int) -> Any:
    """A dense or sparse tensor as a matrix. A sparse one's has no empty columns."""
    if not isinstance(tensor, SparseTensor):
        return unfold(tensor.entries, [mode])[0]
    from scipy.sparse import csr_array

    coordinates, sizes = list(tensor.pattern.coordinates), list(tensor.shape)
    rows, height = coordinates.pop(mode), sizes.pop(mode)
    columns = _ranks(sort_keys(coordinates, sizes), rows.dtype)
    return csr_array((tensor.values[0], (rows, columns)), (height, columns.max() + 1))


def _ranks(keys: Array, dtype: Any) -> Array:
    """Each key's place among the distinct ones, in half the memory that `np.unique` takes."""
    order, ranks = sorting_order(keys), np.zeros(len(keys), dtype)
    ranks[run_starts(keys[order])[1:]] = 1
    ranks[order] = ranks.cumsum(dtype=dtype)
    return ranks
