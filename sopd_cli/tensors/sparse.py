"""A sparse tensor, whose passes cost a few operations per stored entry and component.

With S the matrix of fibres (see `pattern`), contracting the inner mode is the product S·A. Each
fibre's row is then multiplied by its rows of the other factors, and added to its row of the result.
To keep the inner mode instead, those rows are multiplied first, and Sᵀ comes last.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import product
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.coordinates import sort_keys
from sopd_cli.algebra.products import khatri_rao
from sopd_cli.algebra.symmetry import Symmetry, format_shape
from sopd_cli.tensors.base import Memo, Tensor, rows_but
from sopd_cli.tensors.pattern import Block, Pattern, arrange

ENTRY_COST = 12  # of a stored entry, in multiplications of a dense matrix product
WIDE_ENTRIES = 1 << 22  # of a block's temporaries, above which components go in several passes
CACHED_FIBRES = 256
MATCHING_BYTES = 56  # for each entry, while the list is sorted together with its mirror image
LEAST_WIDTH = 16
MEMO_ENTRIES = 1 << 24  # the largest partial product that is kept for another contraction


class SparseTensor(Tensor):
    is_sparse = True

    def __init__(self, pattern: Pattern, values: Array, units: Array | None = None) -> None:
        """`values` is (count, entries), in the pattern's order."""
        self.pattern, self.values = pattern, values
        self.shape, self.count = pattern.shape, len(values)
        self.units = np.ones(self.count) if units is None else units

    @classmethod
    def from_entries(
        cls,
        coordinates: Sequence[Array],
        values: Array,
        shape: tuple[int, ...],
        units: Array | None = None,
    ) -> SparseTensor:
        """One tensor from entries in any order. Repeats add up."""
        return cls(*arrange(coordinates, values[None], shape), units)

    @cached_property
    def norms(self) -> Array:  # type: ignore[override]
        return np.sqrt(np.vecdot(self.values, self.values))

    @property
    def work(self) -> int:
        return ENTRY_COST * (len(self.pattern) + sum(self.shape))

    def select(self, members: Array) -> SparseTensor:
        if self.count == 1:
            return self
        return SparseTensor(self.pattern, self.values[members], self.units[members])

    def contract(self, rows: Sequence[Array | None]) -> Array:
        return self._contract(rows, None)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        kept = max(symmetry.modes[letter], key=lambda mode: mode != self.pattern.inner)
        return self._contract(rows_but(kept, symmetry, factors), memo)

    def _contract(self, rows: Sequence[Array | None], shared: Memo | None) -> Array:
        """Partial products are kept only in a memo that is `shared` with other contractions."""
        memo = {} if shared is None else shared
        given = {mode: factor for mode, factor in enumerate(rows) if factor is not None}
        kept = tuple(mode for mode in range(len(rows)) if mode not in given)
        fits, rank, _ = next(iter(given.values())).shape
        if len(kept) > 1:
            self._require_room(fits * rank, [self.shape[mode] for mode in kept])
            if self.pattern.inner in kept:
                return self._regrouped(max(given)).contract(rows)
        elif kept and self.pattern.occupied:
            return self._contract_occupied(given, kept[0], shared)
        result = np.empty((fits, rank, prod(self.shape[mode] for mode in kept)))
        by_member = result.reshape(self.count, -1, result.shape[2])
        step = max(WIDE_ENTRIES // (2 * max(self.shape)), LEAST_WIDTH)
        for member, at in product(range(self.count), range(0, by_member.shape[1], step)):
            columns = {}
            for mode, factor in given.items():
                key = (id(self), member, at, id(factor))
                if key not in memo:  # holding the factor keeps its id from being reused
                    own = factor.reshape(self.count, -1, self.shape[mode])[member, at : at + step]
                    memo[key] = factor, np.ascontiguousarray(own.T)
                columns[mode] = memo[key][1]
            by_member[member, at : at + step] = self._pass(member, columns, kept, shared).T
        return result

    def _contract_occupied(self, given: dict[int, Array], kept: int, shared: Memo | None) -> Array:
        """Without the empty slices, whose rows of the factors would otherwise cost the most."""
        memo = {} if shared is None else shared
        slices, tensor = self._occupied
        rows: list[Array | None] = [None] * len(self.shape)
        for mode, factor in given.items():
            if (key := ("occupied", id(self), mode, id(factor))) not in memo:
                memo[key] = factor, factor.take(slices[mode], axis=2)
            rows[mode] = memo[key][1]
        image = tensor._contract(rows, shared)
        result = np.zeros((*image.shape[:2], self.shape[kept]))
        result[..., slices[kept]] = image
        return result

    @cached_property
    def _occupied(self) -> tuple[list[Array], SparseTensor]:
        assert self.pattern.occupied
        slices, pattern = self.pattern.occupied
        return slices, SparseTensor(pattern, self.values)

    def _pass(
        self, member: int, columns: dict[int, Array], kept: tuple[int, ...], shared: Memo | None
    ) -> Array:
        """The contraction with (size, width) factors by mode, as (kept sizes, width)."""
        inner, width = self.pattern.inner, next(iter(columns.values())).shape[1]
        total = np.zeros((prod(self.shape[mode] for mode in kept), width))
        memo = {} if shared is None else shared
        room = 0 if shared is None else min(MEMO_ENTRIES, self.held_entries)
        is_worth_keeping = sum(map(len, self.pattern.blocks)) * width <= room
        for block, matrix, transpose in self._matrices[member]:
            parts = [own.take(block.indices[m], axis=0) for m, own in columns.items() if m != inner]
            if inner in columns:
                key = (id(matrix), id(columns[inner]))
                parts.append(memo[key] if key in memo else matrix @ columns[inner])
                if is_worth_keeping:
                    memo[key] = parts[-1]
            for part in parts[1:]:
                parts[0] *= part
            total += (block.adder(kept) if inner in columns else transpose) @ parts[0]
        return total

    def project(self, bases: Sequence[Array | None]) -> Array:
        given = {mode: basis for mode, basis in enumerate(bases) if basis is not None}
        kept = tuple(mode for mode in range(len(bases)) if mode not in given)
        sizes = [given[mode].shape[1] for mode in given] + [self.shape[mode] for mode in kept]
        self._require_room(self.count, sizes)
        if given and len(kept) > 1 and self.pattern.inner in kept:
            return self._regrouped(max(given)).project(bases)
        stack = np.zeros((self.count, *sizes))
        if not given:
            np.moveaxis(stack, 0, -1)[tuple(self.pattern.coordinates)] = self.values.T
            return stack
        for member, target in enumerate(stack):
            columns = {
                mode: np.ascontiguousarray(basis[member % len(basis)].T)
                for mode, basis in given.items()
            }
            for block, matrix, transpose in self._matrices[member]:
                parts = self._fibre_rows(block, matrix, columns)
                if list(given) == [self.pattern.inner]:  # each fibre has a place of its own
                    target[:, *(block.indices[mode] for mode in kept)] = parts[0].T
                    continue
                adder = transpose if self.pattern.inner in kept else block.adder(kept)
                _add_outer_products(target, parts, adder if kept else None)
        return stack.transpose(0, *(np.argsort([*given, *kept]) + 1))

    def projected_list(self, bases: Sequence[Array | None]) -> SparseTensor:
        """`project` for one tensor, as a sparse one. Each entry gives one per row of a basis."""
        pattern, values, shape = self.pattern, self.values, list(self.shape)
        for mode, basis in enumerate(bases):
            if basis is not None:
                shape[mode] = height = basis.shape[1]
                needed = 2 * listed_bytes(height * len(pattern), self.shape)
                self.budget.require(needed, "the sparse tensor within its basis")
                values = (values * basis[0][:, pattern.coordinates[mode]]).reshape(1, -1)
                coordinates = [np.tile(own, height) for own in pattern.coordinates]
                coordinates[mode] = np.arange(height).repeat(len(pattern))
                pattern, values = arrange(coordinates, values, tuple(shape))
        return self._rearranged(pattern, values)

    def _fibre_rows(self, block: Block, matrix: Any, columns: dict[int, Array]) -> list[Array]:
        return [
            matrix @ own if mode == self.pattern.inner else own.take(block.indices[mode], axis=0)
            for mode, own in columns.items()
        ]

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        from scipy.sparse import coo_array

        groups = (modes, [mode for mode in range(len(self.shape)) if mode not in modes])
        sizes = [[self.shape[mode] for mode in group] for group in groups]
        fits, rank, _ = block.shape
        self._require_room(fits * rank, sizes[1])
        places = tuple(
            sort_keys([self.pattern.coordinates[mode] for mode in group], own)
            for group, own in zip(groups, sizes, strict=True)
        )
        by_member = block.reshape(self.count, -1, block.shape[2])
        products = [
            rows @ coo_array((values, places), tuple(map(prod, sizes)))
            for rows, values in zip(by_member, self.values, strict=True)
        ]
        return np.concatenate(products).reshape(fits, rank, -1)

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        from sopd_cli.tensors.masks import PuncturedMask

        return PuncturedMask(self.shape).residual_squares(self, rows, by_mode)

    def mirrors(self, first: int, second: int) -> tuple[Array, Array]:
        self.budget.require(MATCHING_BYTES * len(self.pattern), "measuring the symmetry")
        return self.pattern.mirrors(first, second)

    def swap_squares(self, first: int, second: int) -> Array:
        entries, mirrors = self.mirrors(first, second)
        differences = self.values.take(entries, axis=1) - self.values.take(mirrors, axis=1)
        lone = np.delete(self.values, entries, axis=1)
        return np.vecdot(differences, differences) + 2 * np.vecdot(lone, lone)

    def symmetrized(self, symmetry: Symmetry) -> SparseTensor:
        """By averaging over swaps, as `dense.symmetrize` does."""
        pattern, values = self.pattern, self.values
        for modes in symmetry.modes.values():
            for done, mode in enumerate(modes[1:], start=1):
                needed = 16 * (done + 1) * len(pattern) * (len(self.shape) + 2)
                self.budget.require(needed, "the symmetrized tensor")
                images = [pattern.swapped(earlier, mode) for earlier in modes[: done + 1]]
                coordinates = [np.concatenate(parts) for parts in zip(*images, strict=True)]
                values = np.tile(values / (done + 1), done + 1)
                pattern, values = arrange(coordinates, values, self.shape)
        return self._rearranged(pattern, values)

    def _rearranged(self, pattern: Pattern, values: Array) -> SparseTensor:
        """A second list of the entries, which lasts as long as this one."""
        self.budget.hold(listed_bytes(len(pattern), self.shape), "the sparse tensor")
        tensor = SparseTensor(pattern, values, self.units)
        tensor.budget, tensor.held_entries = self.budget, self.held_entries
        return tensor

    @cached_property
    def _matrices(self) -> list[list[tuple[Block, Any, Any]]]:
        """For each member, every block with its matrix of fibres and the transpose of that."""
        return [
            [(block, own, own.T) for block in self.pattern.blocks for own in [block.matrix(values)]]
            for values in self.values
        ]

    @cached_property
    def _other_groupings(self) -> dict[int, SparseTensor]:
        return {}

    def _regrouped(self, inner: int) -> SparseTensor:
        if inner not in self._other_groupings:
            arranged = arrange(self.pattern.coordinates, self.values, self.shape, inner)
            self._other_groupings[inner] = self._rearranged(*arranged)
        return self._other_groupings[inner]

    def _require_room(self, copies: int, sizes: Iterable[int]) -> None:
        shape = [copies, *sizes]
        what = f"a dense {format_shape(shape)} part of the sparse tensor"
        self.budget.require(8 * prod(shape), what)


def listed_bytes(count: int, shape: tuple[int, ...]) -> int:
    """For so many entries: their indices and values, the fibres, and the order that sorts them."""
    return count * (4 * len(shape) + 32)


def _add_outer_products(target: Array, parts: list[Array], adder: Any) -> None:
    """Add up the outer products of each fibre's rows, by `adder` or else all into one."""
    *leading, last = parts
    if adder is None:
        for at in range(0, len(last), CACHED_FIBRES):
            rows = khatri_rao([part[at : at + CACHED_FIBRES] for part in leading])
            target += (rows.T @ last[at : at + CACHED_FIBRES]).reshape(target.shape)
        return
    leading = [np.ascontiguousarray(part.T) for part in leading]
    counts = None if isinstance(adder, np.ndarray) else np.diff(adder.indptr)
    for place in np.ndindex(*map(len, leading)):
        scales = prod(map(getitem, leading, place, strict=True), start=np.ones(len(last)))
        if counts is None:
            sums = adder @ (last * scales[:, None])
        else:  # scaling the adder's columns needs no temporary as wide as the rows
            scaled = copy(adder)
            scaled.data = adder.data * scales.repeat(counts)
            sums = scaled @ last
        target[place] += sums.T.reshape(target[place].shape)
