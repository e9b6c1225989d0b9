"""A short stand-in for a tensor with one mode far longer than the others together.

Unfold the tensor along that mode as X. Once a model's factor for that mode is the best one for its
other factors, the error depends on X only through XᵀX. So a square root of that matrix poses the
same problem for the other factors, and one pass then gives the long one.

Rounding in XᵀX hides whatever holds less than about 1e-15 of the energy. The stand-in therefore
serves only fits whose squared error is far above that.
"""

from collections.abc import Iterator

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import BLOCK_ENTRIES, DenseTensor


def shortened(tensor: Tensor) -> DenseTensor:
    """The stand-in for a single array. Its slices along that mode descend in norm."""
    shape = list(tensor.shape)
    mode = shape.index(max(shape))
    tiles = tall_tiles(np.moveaxis(tensor.as_stack()[0], mode, 0))
    energies, vectors = np.linalg.eigh(sum(tile.T @ tile for tile in tiles))
    del shape[mode]
    root = (vectors * np.sqrt(energies.clip(0))).T[::-1].reshape(1, -1, *shape)
    return DenseTensor(np.ascontiguousarray(np.moveaxis(root, 1, mode + 1)), units=tensor.units)


def tall_tiles(entries: Array) -> Iterator[Array]:
    """The unfolding along the first mode, a few rows at a time, since it may be a copy."""
    parts = np.array_split(entries, min(entries.size // BLOCK_ENTRIES + 1, len(entries) // 64 + 1))
    return (part.reshape(len(part), -1) for part in parts)
