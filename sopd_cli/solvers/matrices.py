"""The best model of a matrix, which needs no race.

Without symmetry, the truncated SVD is the only local minimum. With it, there is one for each number
of negative eigenvalues that the model keeps, and descent can't change that number. A compression
with eigenvalues of both signs may have mixed their vectors, so it can't be trusted with the choice.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor

DIRECT_ENTRIES = 4_000_000  # up to which all eigenvectors cost no more than a race
DIRECT_COPIES = 4


def best_rows(tensor: Tensor, symmetry: Symmetry, rank: int) -> Factors:
    """The dominant eigenvectors or singular vectors."""
    matrices = tensor.as_stack()
    if symmetry.shared:
        values, vectors = batched.eigh(matrices)
        order = np.argsort(-np.abs(values), axis=1)[:, :rank, None]
        return {symmetry.spec[0]: np.take_along_axis(vectors.mT, order, axis=1)}
    left, _, right = batched.svd(matrices)
    return dict(zip(symmetry.spec, (left.mT[:, :rank], right[:, :rank]), strict=True))


def is_small(tensor: Tensor) -> bool:
    """Whether `best_rows` of the whole is affordable."""
    entries = tensor.size * tensor.count
    has_room = 8 * DIRECT_COPIES * entries <= tensor.budget.spare
    return (tensor.is_array or tensor.is_sparse) and tensor.size <= DIRECT_ENTRIES and has_room


def has_both_signs(cores: Array) -> bool:
    values = batched.eigh(cores)[0]
    return bool((values[:, 0] * values[:, -1] < 0).any())
