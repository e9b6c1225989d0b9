"""The leading subspace of a mode, from a tensor of which little is observed.

Let X be the unfolding with zeros in the gaps, and p the observed share. Off its diagonal, XXᵀ is on
average p² times the Gram matrix of the whole tensor, but on the diagonal p times. At small p the
diagonal drowns the rest, so it is scaled by p before the eigenvectors are taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.coordinates import sort_keys
from sopd_cli.algebra.products import unfold
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.sparse import SparseTensor

GRAM_SIZE = 600  # a longer mode's Gram matrix is never formed


def leading_subspace(
    tensor: IncompleteTensor, mode: int, count: int, less: Sequence[Array] | None = None
) -> Array:
    """Up to `count` orthonormal rows, strongest first, of the tensor less a model."""
    matrix = _unfolding(tensor.values, mode)
    if less is not None:
        matrix = matrix - _unfolding(tensor.mask.apply(less), mode)
    size, excess = matrix.shape[0], (1 - tensor.coverage) * (matrix * matrix).sum(axis=1)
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


def _unfolding(tensor: Any, mode: int) -> Any:
    """A dense or sparse tensor as a matrix. A sparse one's has no empty columns."""
    if not isinstance(tensor, SparseTensor):
        return unfold(tensor.entries, [mode])[0]
    from scipy.sparse import csr_array

    coordinates, sizes = list(tensor.pattern.coordinates), list(tensor.shape)
    rows, height = coordinates.pop(mode), sizes.pop(mode)
    fibres, columns = np.unique(sort_keys(coordinates, sizes), return_inverse=True)
    return csr_array((tensor.values[0], (rows, columns)), (height, len(fibres)))
