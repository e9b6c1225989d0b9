"""Opening data that is sparse or has gaps, as the kind of tensor that serves it fastest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Shape
from sopd_cli.algebra.symmetry import equal_pairs, format_shape
from sopd_cli.errors import SopdError
from sopd_cli.machine import Budget
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.factored import Diagonals
from sopd_cli.tensors.incomplete import (
    FEW,
    ListedTensor,
    MaskedTensor,
    PuncturedTensor,
    on_diagonals,
)
from sopd_cli.tensors.masks import ListedMask, PuncturedMask
from sopd_cli.tensors.opening import check_entries, open_dense, share_budget
from sopd_cli.tensors.pattern import arrange
from sopd_cli.tensors.sparse import SparseTensor, listed_bytes


class InfiniteDiagonal(SopdError):
    modes: tuple[int, int]


def open_with_gaps(data: Data, diagonals: Diagonals = ()) -> Tensor:
    """One tensor, without its NaN, its masked entries and these diagonals. It may be complete."""
    shape = tuple(map(int, data.entries.shape))
    check_mask(data.observed, shape)
    opener = _open_array if isinstance(data.entries, np.ndarray) else _open_list
    return opener(data, shape, diagonals, data.budget())


def check_mask(mask: Array | None, shape: Shape, each: bool = False) -> None:
    """One mask may serve every tensor of `each`."""
    if mask is not None and mask.shape not in (shape, shape[each:]):
        raise SopdError(
            f"the data has shape {format_shape(shape)}, but the mask has "
            f"{format_shape(mask.shape)}; give a mask of the same shape"
        )


def open_nonzeros(data: Data, share: float) -> Tensor | None:
    """An array as a sparse tensor, unless more than this share of it is nonzero or NaN."""
    entries = data.entries
    is_nonzero = entries != 0
    if np.count_nonzero(is_nonzero) > share * entries.size:
        return None
    places = np.unravel_index(np.flatnonzero(is_nonzero), entries.shape)
    values = entries[places]
    return None if np.isnan(values).any() else _sparse(places, values, entries.shape, data.budget())


def without_repeats(entries: Any) -> Any:
    """A `coo_array` with its repeats added up, several times faster than SciPy does that."""
    check_entries(entries)
    if entries.has_canonical_format:
        return entries
    values = entries.data.astype(float, copy=False)[None]
    pattern, values = arrange(entries.coords, values, entries.shape, inner=entries.ndim - 1)
    return type(entries)((values[0], tuple(pattern.coordinates)), entries.shape)


def _open_array(data: Data, shape: Shape, diagonals: Diagonals, budget: Budget) -> Tensor:
    entries = data.entries
    budget.require(2 * entries.size, "the tensor with its mask")
    observed = np.equal(entries, entries, order="C")
    if data.observed is not None:
        observed &= data.observed
    if diagonals:
        observed &= ~on_diagonals(np.indices(shape, sparse=True), diagonals)
    count = np.count_nonzero(observed)
    if count < FEW * observed.size:
        places = np.unravel_index(np.flatnonzero(observed), shape)
        return _listed(places, entries[places], shape, budget)
    if np.isinf(entries, where=observed, out=np.zeros(shape, bool)).any():
        _refuse_infinite(np.nonzero(np.isinf(entries) & observed), shape)
    if not (gaps := observed.size - count):
        return open_dense(entries[None])
    if gaps < FEW * observed.size:
        budget.hold(9 * entries.size + listed_bytes(gaps, shape), "the tensor with its gaps")
    else:  # every model then forms the mask's weights or a residual
        budget.hold(9 * entries.size, "the tensor with its mask", briefly=8 * entries.size)
    filled = np.zeros(shape)
    np.copyto(filled, entries, where=observed)
    given = open_dense(filled[None])
    given.budget = budget
    return MaskedTensor(given, observed)


def _open_list(data: Data, shape: Shape, diagonals: Diagonals, budget: Budget) -> Tensor:
    places, values = data.entries.coords, data.entries.data
    is_gap, is_ignored = np.isnan(values), on_diagonals(places, diagonals)
    if data.observed is not None:
        is_ignored |= ~data.observed[places]
    gaps = [indices[is_gap & ~is_ignored] for indices in places]
    if (is_dropped := is_gap | is_ignored).any():
        places, values = [indices[~is_dropped] for indices in places], values[~is_dropped]
    if data.unlisted_missing:
        return _listed(places, values, shape, budget)
    if data.observed is not None:
        is_diagonal = on_diagonals(np.indices(shape, sparse=True), diagonals)
        hidden = np.nonzero(~(data.observed | is_diagonal))
        gaps = [np.concatenate(parts) for parts in zip(gaps, hidden, strict=True)]
    tensor, count = _sparse(places, values, shape, budget), len(gaps[0])
    if not count and not diagonals:
        return tensor
    budget.hold(listed_bytes(count, shape), "the sparse tensor with its gaps")
    listed = ListedMask(SparseTensor.from_entries(gaps, np.ones(count), shape)) if count else None
    punctured = PuncturedTensor(tensor, PuncturedMask(shape, diagonals, listed))
    _require_observed(punctured.observed_count)
    return punctured


def _listed(places: Sequence[Array], values: Array, shape: Shape, budget: Budget) -> ListedTensor:
    _require_observed(len(values))
    budget.hold(8 * len(values), "the sparse tensor")
    return ListedTensor(_sparse(places, values, shape, budget))


def _sparse(places: Sequence[Array], values: Array, shape: Shape, budget: Budget) -> SparseTensor:
    if (is_infinite := np.isinf(values)).any():
        _refuse_infinite([indices[is_infinite] for indices in places], shape)
    if not len(values):
        return SparseTensor.from_entries(places, np.zeros(0), shape)
    budget.hold(listed_bytes(len(values), shape), "the sparse tensor")
    scaled = open_dense(values[None])
    tensor = SparseTensor.from_entries(places, scaled.entries[0], shape, scaled.units)
    share_budget(budget, tensor)
    return tensor


def _require_observed(count: int) -> None:
    if not count:
        raise SopdError("no entry is observed; check the data for NaN, and any mask")


def _refuse_infinite(places: Sequence[Array], shape: Shape) -> None:
    finding = f"the entry at {tuple(int(indices[0]) for indices in places)} is not finite"
    for first, second in equal_pairs(shape):
        if (places[first] == places[second]).all():
            error = InfiniteDiagonal(
                f"{finding}; every infinite entry is on the diagonal, so give --ignore-diagonal"
            )
            error.modes = first, second
            raise error
    raise SopdError(f"{finding}; replace it with a number, or with NaN to mark a gap")
