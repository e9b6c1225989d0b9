"""A tensor projected on some of its modes, from which several projections follow cheaply."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.multilinear import in_shrinking_order, mode_product, multilinear, on_modes
from sopd_cli.algebra.namespaces import namespace
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor

BEYOND_CACHE = 100_000  # entries


def project_fits(tensor: Tensor, bases: Sequence[Array | None]) -> Array:
    """`Tensor.project`, where the bases may hold several fits for one tensor."""
    fits = max([len(basis) for basis in bases if basis is not None] or [tensor.count])
    if fits == tensor.count:
        return tensor.project(bases)
    if isinstance(tensor, DenseTensor):
        *_, mode, basis = in_shrinking_order(bases)[0]
        rest = [None if place == mode else own for place, own in enumerate(bases)]
        return multilinear(_in_one_pass(tensor.entries, basis, mode), rest)
    modes = [mode for mode, basis in enumerate(bases) if basis is not None]
    if tensor.is_sparse and tensor.count == len(modes) == 1:  # one pass serves all the fits
        stacked = [None if own is None else own.reshape(1, -1, own.shape[2]) for own in bases]
        return _by_fit(tensor.project(stacked)[0], modes[0], fits)
    singles = ([None if b is None else b[fit : fit + 1] for b in bases] for fit in range(fits))
    return np.concatenate([*map(tensor.project, singles)])


def _in_one_pass(entries: Array, basis: Array, mode: int) -> Array:
    """`mode_product` for all fits as one, where that saves more than sorting them out costs."""
    fits, height, size = basis.shape
    if len(entries) > 1 or (mode and (entries.size < BEYOND_CACHE or 3 * height > size)):
        return mode_product(entries, basis, mode)
    return _by_fit(mode_product(entries, basis.reshape(1, -1, size), mode)[0], mode, fits)


def _by_fit(product: Array, mode: int, fits: int) -> Array:
    """A stack, from one projection on the rows of all fits."""
    by_fit = product.reshape(*product.shape[:mode], fits, -1, *product.shape[mode + 1 :])
    return np.ascontiguousarray(np.moveaxis(by_fit, mode, 0))


def projected_size(shape: Sequence[int], bases: Sequence[Array | None]) -> int:
    return prod([n if b is None else b.shape[1] for n, b in zip(shape, bases, strict=True)])


class Partial:
    """It is held where that is smaller than a pass. Otherwise each projection is a pass."""

    def __init__(self, tensor: Tensor, bases: Sequence[Array | None]) -> None:
        self.tensor, self.bases = tensor, bases
        is_small = projected_size(tensor.shape, bases) <= min(tensor.work, tensor.held_entries)
        held = project_fits(tensor, bases) if is_small else None
        self.held = None if held is None else namespace(held).ascontiguousarray(held)
        self._onward: tuple[int, Array, Array] | None = None  # a mode, a basis, and `held` on it

    def project(self, bases: Sequence[Array | None]) -> Array:
        """Project on more modes. Bases for the modes that are done already have no effect."""
        pairs = zip(self.bases, bases, strict=True)
        if self.held is None:
            return project_fits(self.tensor, [new if old is None else old for old, new in pairs])
        pending: list[Any] = [new if old is None else None for old, new in pairs]
        if self._onward is None or pending[self._onward[0]] is not self._onward[1]:
            modes = [mode for mode, basis in enumerate(pending) if basis is not None]
            if len(modes) < 2:
                return mode_product(self.held, pending[modes[0]], modes[0]) if modes else self.held
            *_, mode, basis = in_shrinking_order(pending)[0]
            # The dearest step, which the next call may share.
            self._onward = mode, basis, mode_product(self.held, basis, mode)
        mode, _, product = self._onward
        pending[mode] = None
        return multilinear(product, pending)


class OpenPair(Partial):
    """Projected on all modes but two, for many products along either of those.

    They are held as the first and the last mode, so that each product is a single one of matrices.
    """

    def __init__(self, tensor: Tensor, bases: Sequence[Array | None]) -> None:
        super().__init__(tensor, bases)
        self.first, last = (mode for mode, basis in enumerate(bases) if basis is None)
        done = [mode + 1 for mode, basis in enumerate(bases) if basis is not None]
        self.axes = [0, self.first + 1, *done, last + 1]
        self.back = [*map(self.axes.index, range(len(self.axes)))]
        if self.held is not None:
            turned = namespace(self.held).ascontiguousarray(self.held.transpose(self.axes))
            self.held = turned.transpose(self.back)

    def along(self, mode: int, rows: Array) -> Array:
        order = len(self.bases)
        if self.held is None:
            return self.project(on_modes(rows, [mode], order))
        place = 0 if mode == self.first else order - 1
        return mode_product(self.held.transpose(self.axes), rows, place).transpose(self.back)
