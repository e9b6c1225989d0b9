"""From data as it was read to a tensor that is checked, safely scaled and of the right kind."""

from contextlib import suppress
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, inner
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.machine import Budget
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.reversed import ReversedTensor
from sopd_cli.tensors.stored import StoredArray

MAX_ORDER = 16
# Within this range of squared norms, even products of Gram matrices stay finite and normal.
SAFE_SQUARES = (1e-100, 1e100)
# An array with this many entries and at most this share of nonzeros is faster as a sparse tensor.
SPARSE_ABOVE, SPARSE_SHARE = 1 << 23, 0.01
CONVERTED_BYTES = 1 << 28  # the most that is widened to float64 in one piece
SLIGHT = 10_000  # entries, whose memory isn't worth counting
HELD_COPIES = 4  # of a partial result that is kept, counting what is made from it
SAMPLE_STRIDE = 2_654_435_761  # a prime, which scatters a sample over all modes


class NotFinite(SopdError):
    """An array that was taken for complete holds NaN or Inf."""


def open_tensor(
    data: Data, *, each: bool = False, diagonals: tuple[tuple[int, ...], ...] = ()
) -> Tensor:
    """With `each`, the first axis of the entries counts the members of a complete stack.

    Entries on which two indices of a group in `diagonals` agree count as gaps.
    """
    entries = data.entries
    check_entries(entries, each)
    if data.site.card is not None or isinstance(entries, StoredArray):
        return _open_large(data)
    if each:
        return open_dense(entries)
    if isinstance(entries, np.ndarray) and data.observed is None and not diagonals:
        with suppress(NotFinite):
            return _open_complete(data)
    from sopd_cli.tensors.gaps import open_with_gaps

    return open_with_gaps(data, diagonals)


def _open_complete(data: Data) -> Tensor:
    entries = data.entries
    if entries.size >= SPARSE_ABOVE:
        sample = entries.flat[np.arange(4096) * SAMPLE_STRIDE % entries.size]
        if np.count_nonzero(sample) < SPARSE_SHARE * len(sample):
            from sopd_cli.tensors.gaps import open_nonzeros

            if (sparse := open_nonzeros(data, 2 * SPARSE_SHARE)) is not None:
                return sparse
    is_ready = entries.dtype == np.float64 and entries.flags.forc
    if not is_ready and 8 * entries.size > min(CONVERTED_BYTES, data.site.room // 3):
        return _open_large(data)
    is_fortran = entries.flags.f_contiguous and not entries.flags.c_contiguous
    tensor = open_dense((entries.T if is_fortran else entries)[None])
    opened = ReversedTensor(tensor) if is_fortran else tensor
    if entries.size > SLIGHT:
        budget = data.budget()
        if not np.may_share_memory(entries, tensor.entries):
            budget.held += tensor.entries.nbytes
        share_budget(budget, tensor, opened)
    return opened


def share_budget(budget: Budget, *tensors: Tensor) -> None:
    """Give them the budget, and keep their partial results within what it leaves."""
    for tensor in tensors:
        tensor.budget = budget
        tensor.held_entries = min(tensor.held_entries, budget.spare // (8 * HELD_COPIES))


def _open_large(data: Data) -> Tensor:
    from sopd_cli.tensors.large import open_large

    return open_large(data)


def unit_for(peaks: Array) -> Array:
    """A power of two near each largest magnitude, so that scaling is exact."""
    return np.ldexp(1.0, np.frexp(peaks)[1] - 1)


def check_entries(entries: Any, each: bool = False) -> None:
    """Refuse what is no real tensor, from its dtype and shape alone."""
    if entries.dtype.kind == "c":
        raise SopdError("the data is complex; save its real part or its magnitude")
    if entries.dtype.kind not in "biuf":
        kind = "text" if entries.dtype.kind in "SUT" else f"of type {entries.dtype}"
        raise SopdError(f"the data is {kind}, not numbers; save it as an array of real numbers")
    if 2 <= entries.ndim - each <= MAX_ORDER and 0 not in entries.shape:
        return
    shape = format_shape(entries.shape)
    if 2 <= entries.ndim - each <= MAX_ORDER:
        raise SopdError(f"the data is empty (shape {shape}); check the program that wrote it")
    after = " after the axis that --each takes" if each else ""
    raise SopdError(f"the data has shape {shape}; a tensor needs 2 to {MAX_ORDER} modes{after}")


def open_dense(stack: Array) -> DenseTensor:
    """A stack in float64. It is copied only to convert it, or to scale it away from overflow."""
    stack = np.ascontiguousarray(stack, dtype=np.float64)
    with np.errstate(all="ignore"):
        squares = inner(stack, stack)
    if all(SAFE_SQUARES[0] < square < SAFE_SQUARES[1] for square in squares.tolist()):
        return DenseTensor(stack, np.sqrt(squares))
    flat = stack.reshape(len(stack), -1)
    peaks = np.maximum(flat.max(axis=1), -flat.min(axis=1))
    if not np.isfinite(peaks).all():
        where = tuple(map(int, np.unravel_index(np.isfinite(flat).argmin(), stack.shape)[1:]))
        raise NotFinite(f"the entry at {where} is not finite; replace it with a number")
    units = unit_for(peaks)
    return DenseTensor((flat / units[:, None]).reshape(stack.shape), units=units)
