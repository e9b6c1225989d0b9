"""A tensor projected on some of its modes, from which several projections follow cheaply."""

from collections.abc import Sequence
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.multilinear import multilinear, on_modes
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor


def project_fits(tensor: Tensor, bases: Sequence[Array | None]) -> Array:
    """`Tensor.project`, where the bases may hold several fits for one tensor."""
    fits = max((len(basis) for basis in bases if basis is not None), default=tensor.count)
    if fits == tensor.count:
        return tensor.project(bases)
    if isinstance(tensor, DenseTensor):
        return multilinear(tensor.entries, bases)
    singles = ([None if b is None else b[fit : fit + 1] for b in bases] for fit in range(fits))
    return np.concatenate([*map(tensor.project, singles)])


def projected_size(shape: Sequence[int], bases: Sequence[Array | None]) -> int:
    return prod(size if b is None else b.shape[1] for size, b in zip(shape, bases, strict=True))


class Partial:
    """It is held where that is smaller than a pass. Otherwise each projection is a pass."""

    def __init__(
        self, tensor: Tensor, bases: Sequence[Array | None], held: Array | None = None
    ) -> None:
        is_small = projected_size(tensor.shape, bases) <= min(tensor.work, tensor.held_entries)
        if held is None and is_small:
            held = np.ascontiguousarray(project_fits(tensor, bases))
        self.tensor, self.bases, self.held = tensor, bases, held

    @classmethod
    def of_slices(cls, tensor: Tensor, mode: int, count: int) -> "Partial | None":
        """Evenly spaced slices of a tensor in memory, which take no pass."""
        if not tensor.is_array:
            return None
        places = np.linspace(0, tensor.shape[mode] - 1, count).astype(int)
        rows = (places[:, None] == np.arange(tensor.shape[mode]))[None]
        index: tuple = (*[slice(None)] * (mode + 1), places)
        slices = np.ascontiguousarray(tensor.as_stack()[index])
        return cls(tensor, on_modes(rows, [mode], len(tensor.shape)), slices)

    def project(self, bases: Sequence[Array | None]) -> Array:
        """Project on more modes. Bases for the modes that are done already have no effect."""
        pairs = list(zip(self.bases, bases, strict=True))
        if self.held is None:
            return project_fits(self.tensor, [new if old is None else old for old, new in pairs])
        return multilinear(self.held, [new if old is None else None for old, new in pairs])
