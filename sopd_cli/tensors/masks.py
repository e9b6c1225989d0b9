"""Which entries are observed, as a tensor W of weights between 0 and 1.

Everything that a fit needs to know of the gaps is a contraction of W, or of W ∘ M for a model M.
Each kind of mask does that at the cost of whichever is least: all entries, the observed ones, the
gaps, or one of many slices that are alike. Weights are fractions only in a symmetrised mask, where
some of an entry's mirrors are missing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, Array, Factors
from sopd_cli.algebra.packing import pair_indices
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import MODE_NAMES, Symmetry, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.machine import Budget
from sopd_cli.tensors.base import Memo, rows_but
from sopd_cli.tensors.dense import DenseTensor, symmetrize
from sopd_cli.tensors.factored import Contractible, Diagonals, FactoredTensor, normal_matrices
from sopd_cli.tensors.sparse import SparseTensor

PARTIAL_ENTRIES = 1 << 22
NEGLIGIBLE = 1e-5  # of a row's largest entry; see `PuncturedMask.residual_squares`


class Mask(ABC):
    weights: Contractible  # W itself
    shape: tuple[int, ...]
    work: int  # as for a tensor
    is_entrywise = True  # otherwise `apply` is another projector, which couples a factor's rows

    def slice_counts(self, mode: int) -> Array:
        """The observed entries in each slice of a mode."""
        if mode not in self._slice_counts:
            self._slice_counts[mode] = self._count(mode).round(4)
        return self._slice_counts[mode]

    def _count(self, mode: int) -> Array:
        ones = [None if m == mode else np.ones((1, 1, n)) for m, n in enumerate(self.shape)]
        return self.weights.contract(ones)[0, 0]

    def relative_coverage(self, mode: int) -> Array:
        """`slice_counts` over their mean."""
        counts = self.slice_counts(mode)
        return counts / counts.mean()

    @cached_property
    def _slice_counts(self) -> dict[int, Array]:
        return {}

    def normal_matrices(
        self, letter: str | None, symmetry: Symmetry, factors: Factors, memo: Memo
    ) -> Array:
        """W contracted with aᵣ ∘ aₛ on every mode but one of the letter's, or for None on all.

        The mask must have the symmetry. The result is a new (fits, rank, rank, size) array, whose
        size may be 1 where all rows have the same matrix.
        """
        pairs = {}
        for name in symmetry.letters:
            if name != letter or name in symmetry.shared:
                rows = factors[name]
                first, second, places = pair_indices(rows.shape[1])
                if (key := ("pairs", id(rows))) not in memo:
                    memo[key] = rows, rows[:, first] * rows[:, second]
                pairs[name] = memo[key][1]
        kept = letter or symmetry.letters[0]
        packed = self.contract_but(kept, symmetry, pairs, memo)
        if letter is None:
            packed = (packed * pairs[kept]).sum(axis=2, keepdims=True)
        return packed.take(places, axis=1)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        """As for a tensor, but the size may be 1 where all rows are the same."""
        return self.weights.contract_but(letter, symmetry, factors, memo)

    @abstractmethod
    def apply(self, rows: Sequence[Array]) -> Contractible:
        """W ∘ Σᵣ ⊗ₘ rows[m][r], as a stack with one member per fit."""

    @abstractmethod
    def symmetrized(self, symmetry: Symmetry) -> Mask:
        """The mean over all permutations of each letter's modes."""


class DenseMask(Mask):
    weights: DenseTensor

    def __init__(self, weights: DenseTensor) -> None:
        self.weights, self.shape, self.work = weights, weights.shape, weights.work

    def apply(self, rows: Sequence[Array]) -> DenseTensor:
        models = expand(rows)
        models *= self.weights.entries
        return DenseTensor(models)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        """Many rows, such as pairs, go in parts, lest their partial products dwarf the tensor."""
        fits, count, _ = next(iter(factors.values())).shape
        step = max(PARTIAL_ENTRIES * max(self.weights.shape) // (fits * self.work), 64)
        if count <= step:
            return super().contract_but(letter, symmetry, factors, memo)
        parts = (
            {name: own[:, at : at + step] for name, own in factors.items()}
            for at in range(0, count, step)
        )
        images = [self.weights.contract_but(letter, symmetry, part, {}) for part in parts]
        return np.concatenate(images, axis=1)

    def symmetrized(self, symmetry: Symmetry) -> DenseMask:
        return DenseMask(self.weights.symmetrized(symmetry))


class BooleanMask(DenseMask):
    """Its weights can be as large as the tensor, so they are made only for a model that uses them.

    Along a mode whose slices all have the same gaps, they have size 1.
    """

    def __init__(self, observed: Array, budget: Budget, symmetry: Symmetry | None = None) -> None:
        self.observed, self.budget, self.shape = observed, budget, observed.shape
        self.symmetry = symmetry or parse_symmetry(MODE_NAMES[: observed.ndim])
        self.distinct = _without_repeats(observed, self.symmetry)
        self.work = self.distinct.size
        self.repeated_modes = [m for m, n in enumerate(self.distinct.shape) if n < self.shape[m]]

    @cached_property
    def weights(self) -> DenseTensor:  # type: ignore[override]
        stack, symmetry, size = self.distinct[None], self.symmetry, 8 * self.work
        self.budget.hold(size, "the tensor with its mask", size * (len(symmetry.swaps) > 1))
        return DenseTensor(symmetrize(stack, symmetry) if symmetry.shared else stack.astype(float))

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        for name in {symmetry.spec[mode] for mode in self.repeated_modes} & factors.keys():
            factors = factors | {name: factors[name].sum(axis=2, keepdims=True)}
        return super().contract_but(letter, symmetry, factors, memo)

    def _count(self, mode: int) -> Array:
        shape, modes = self.distinct.shape, self.symmetry.modes[self.symmetry.spec[mode]]
        views = (self.distinct.reshape(prod(shape[:m]), shape[m], -1) for m in modes)
        counts = np.mean([np.einsum("anb->n", view, dtype=float) for view in views], axis=0)
        repeats = prod(self.shape[m] for m in self.repeated_modes if m != mode)
        return np.resize(repeats * counts, self.shape[mode])

    def symmetrized(self, symmetry: Symmetry) -> BooleanMask:
        return BooleanMask(self.observed, self.budget, symmetry)


def _without_repeats(observed: Array, symmetry: Symmetry) -> Array:
    for modes in symmetry.modes.values():
        first, last = (
            observed[*(end if mode in modes else slice(None) for mode in range(observed.ndim))]
            for end in (slice(1), slice(-1, None))
        )
        if np.array_equal(first, last) and (observed == first).all():
            observed = first.copy()
    return observed


class ListedMask(Mask):
    """Only the listed entries are observed."""

    weights: SparseTensor

    def __init__(self, weights: SparseTensor) -> None:
        self.weights, self.shape, self.work = weights, weights.shape, weights.work

    def apply(self, rows: Sequence[Array]) -> SparseTensor:
        pattern = self.weights.pattern
        return SparseTensor(pattern, pattern.sample(rows) * self.weights.values)

    def symmetrized(self, symmetry: Symmetry) -> ListedMask:
        return ListedMask(self.weights.symmetrized(symmetry))


class PuncturedMask(Mask):
    """Everything is observed, but for the diagonals and the listed gaps, which lie off them."""

    def __init__(
        self, shape: tuple[int, ...], diagonals: Diagonals = (), gaps: ListedMask | None = None
    ) -> None:
        self.shape, self.diagonals, self.gaps = shape, diagonals, gaps
        self.work = 0 if gaps is None else gaps.work

    @cached_property
    def weights(self) -> FactoredTensor:  # type: ignore[override]
        ones = [np.ones((1, 1, size)) for size in self.shape]
        return FactoredTensor(ones, self.diagonals, self.gaps.weights if self.gaps else None)

    def apply(self, rows: Sequence[Array]) -> FactoredTensor:
        return FactoredTensor(rows, self.diagonals, self.gaps.apply(rows) if self.gaps else None)

    def normal_matrices(
        self, letter: str | None, symmetry: Symmetry, factors: Factors, memo: Memo
    ) -> Array:
        kept = None if letter is None else symmetry.modes[letter][0]
        whole = normal_matrices(rows_but(kept, symmetry, factors), self.diagonals, memo)
        if self.gaps is None:
            return whole
        return whole - self.gaps.normal_matrices(letter, symmetry, factors, memo)

    def symmetrized(self, symmetry: Symmetry) -> PuncturedMask:
        for tied in map(set, symmetry.modes.values()):
            if any(tied & set(modes) and not tied <= set(modes) for modes in self.diagonals):
                raise SopdError(
                    f"the ignored diagonal lacks the symmetry '{symmetry.spec}'; state --symmetry"
                )
        gaps = self.gaps and self.gaps.symmetrized(symmetry)
        return PuncturedMask(self.shape, self.diagonals, gaps)

    def residual_squares(
        self, tensor: SparseTensor, rows: Sequence[Array], by_mode: int | None
    ) -> Array:
        """The squared residual of a sparse tensor whose entries are all observed under this mask.

        Where the tensor is zero, the residual is the model, and its squares there are those over
        all observed entries less those at the stored ones. That cancels when the fit is good. But
        then each component is all but confined to a box of stored entries, and its part in the box
        can be dropped from both sums beforehand, which leaves only small numbers.
        """
        pattern = tensor.pattern
        model = pattern.sample(rows)
        stored = pattern.sum_by_slice((model - tensor.values) ** 2, by_mode)
        boxes = [np.abs(own) > NEGLIGIBLE * np.abs(own).max(axis=2, keepdims=True) for own in rows]
        if (is_boxed := self._are_stored(tensor, boxes)).any():
            inside = [own * (box & is_boxed) for own, box in zip(rows, boxes, strict=True)]
            model -= pattern.sample(inside)
            rows = _difference(rows, inside)
        kept = by_mode or 0
        images = self.apply(rows).contract([*rows[:kept], None, *rows[kept + 1 :]])
        everywhere = np.einsum("frn,frn->f" + "n" * (by_mode is not None), images, rows[kept])
        elsewhere = everywhere - pattern.sum_by_slice(model**2, by_mode)
        return stored + np.maximum(elsewhere, EPSILON * np.abs(everywhere))

    def _are_stored(self, tensor: SparseTensor, boxes: list[Array]) -> Array:
        """Whether every observed entry of a component's box is stored, (fits, rank, 1)."""
        volumes = np.prod([box.sum(axis=2) for box in boxes], axis=0, dtype=float)
        if volumes.min() > 4 * len(tensor.pattern):
            return np.zeros((1, 1, 1), bool)
        rows: list[Array | None] = [None, *(box.astype(float) for box in boxes[1:])]
        ones = SparseTensor(tensor.pattern, np.ones((1, len(tensor.pattern))))
        unstored = self.weights.contract(rows) - ones.contract(rows)
        return np.vecdot(unstored, boxes[0])[..., None] < 0.5


def _difference(rows: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """One model less another, as a telescoping sum whose terms are small if the two are close."""
    terms = [[*others[:m], rows[m] - others[m], *rows[m + 1 :]] for m in range(len(rows))]
    return [np.concatenate(parts, axis=1) for parts in zip(*terms, strict=True)]
