"""Tensors with gaps. Their passes see zeros there, and their norms and residuals skip them.

With the mask W, the squared residual of a model M is ‖T‖² − 2⟨W ∘ T, M⟩ + ⟨W, M ∘ M⟩. If M is
symmetric, W ∘ T and W may each be replaced by their mean over the symmetry without changing that
number. This is what `symmetrized` does. An entry whose mirror is observed thus becomes known, at
half the weight, and the error remains that over the entries as they were given.
"""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from math import prod
from typing import NamedTuple, Self

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.coordinates import matches, sort_keys
from sopd_cli.algebra.symmetry import Symmetry, equal_pairs
from sopd_cli.tensors.base import Memo, Tensor
from sopd_cli.tensors.dense import BLOCK_ENTRIES, DenseTensor
from sopd_cli.tensors.masks import BooleanMask, ListedMask, Mask, PuncturedMask
from sopd_cli.tensors.sparse import ENTRY_COST, SparseTensor

# Below this share of all entries, a list of the gaps or of the observed is faster than an array.
FEW = 0.04
COUNTED = 5000  # entries
LISTED_RESIDUAL_BYTES = 80  # for each entry, with its unfolding (`spectral`)


class Pairing(NamedTuple):
    """Sums of squares over the observed entries that lie off the diagonal of two modes."""

    differences: float  # from their mirrors, where those are observed too
    paired: float  # of the entries whose mirrors are observed
    total: float


class IncompleteTensor(Tensor):
    sketchable = False

    def __init__(self, values: Tensor, mask: Mask, observed_count: int) -> None:
        self.values, self.mask, self._observed_count = values, mask, observed_count
        self.shape, self.norms, self.units = values.shape, values.norms, values.units
        self.is_sparse, self.budget = values.is_sparse, values.budget
        self._pairings: dict[tuple[int, int], Pairing] = {}

    @property
    def observed_count(self) -> int:
        return self._observed_count

    @property
    def has_gaps(self) -> bool:
        return True

    @property
    def work(self) -> int:
        return self.values.work + self.mask.work

    def distinct_count(self, symmetry: Symmetry) -> float:
        """Counted where they are few, and otherwise taken to lie evenly, with their mirrors."""
        if not symmetry.shared or self.observed_count > COUNTED or not (places := self._places()):
            return super().distinct_count(symmetry)
        indices = np.array(places)
        for modes in map(list, symmetry.modes.values()):
            indices[modes] = np.sort(indices[modes], axis=0)
        return len(np.unique(sort_keys(list(indices), self.shape)))

    def _places(self) -> Sequence[Array]:
        """The coordinates of the observed entries, where a mask or a list holds them."""
        return ()

    def observed_by_slice(self, modes: Sequence[int]) -> Array:
        return np.sum([self.mask.slice_counts(mode) for mode in modes], axis=0)

    def contract(self, rows: Sequence[Array | None]) -> Array:
        return self.values.contract(rows)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        return self.values.contract_but(letter, symmetry, factors, memo)

    def project(self, bases: Sequence[Array | None]) -> Array:
        return self.values.project(bases)

    def swap_squares(self, first: int, second: int) -> Array:
        """Estimated from the entries whose mirrors are observed too."""
        differences, paired, total = self.pairing(first, second)
        return np.array([differences / (paired + TINY) * total])

    def symmetrized(self, symmetry: Symmetry) -> Self:
        if not symmetry.shared:
            return self
        tensor = copy(self)
        tensor.values = self.values.symmetrized(symmetry)
        tensor.mask = self.mask.symmetrized(symmetry)
        return tensor

    def unpaired_modes(self, symmetry: Symmetry) -> tuple[int, int] | None:
        """Two tied modes in which no nonzero entry is observed together with its mirror."""
        for swap in symmetry.swaps:
            _, paired, total = self.pairing(*swap)
            if total and not paired:
                return swap
        return None

    def pairing(self, first: int, second: int) -> Pairing:
        if (first, second) not in self._pairings:
            self._pairings[first, second] = self._pair(first, second)
        return self._pairings[first, second]

    @abstractmethod
    def _pair(self, first: int, second: int) -> Pairing: ...


class MaskedTensor(IncompleteTensor):
    """A dense tensor, which is zero where the boolean array `observed` is false."""

    observed: Array

    def __init__(self, given: DenseTensor, observed: Array) -> None:
        self.given, self.observed = given, observed
        count = int(np.count_nonzero(observed))
        mask: Mask
        if observed.size - count >= FEW * observed.size:
            mask = BooleanMask(observed, given.budget)
        elif _lacks_only_its_diagonal(observed, count):
            mask = PuncturedMask(given.shape, equal_pairs(given.shape))
        else:
            places = np.unravel_index(np.flatnonzero(~observed), given.shape)
            gaps = SparseTensor.from_entries(places, np.ones(observed.size - count), given.shape)
            gaps.budget = given.budget
            mask = PuncturedMask(given.shape, gaps=ListedMask(gaps))
        super().__init__(given, mask, count)

    @property
    def residual_bytes(self) -> int:
        """A masked model, and the mask's weights if they are yet to be made."""
        if not isinstance(self.mask, BooleanMask):
            return 0
        return 8 * (self.size + self.mask.work * ("weights" not in vars(self.mask)))

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        return self.given.residual_squares(rows, by_mode, self.observed)

    def _places(self) -> Sequence[Array]:
        return np.nonzero(self.observed)

    def symmetrized(self, symmetry: Symmetry) -> Self:
        """No copy is made where entries and gaps are symmetric already, as they usually are."""
        arrays = self.observed, self.given.entries[0]
        mirrored = (np.array_equal(own, own.swapaxes(*s)) for own in arrays for s in symmetry.swaps)
        if all(mirrored):
            return self
        size = 8 * self.size
        self.budget.hold(size, "the symmetrized tensor", size * (len(symmetry.swaps) > 1))
        return super().symmetrized(symmetry)

    def _pair(self, first: int, second: int) -> Pairing:
        entries, observed = (
            np.moveaxis(own, (first, second), (0, 1))
            for own in (self.given.entries[0], self.observed)
        )
        sums, size = np.zeros(3), len(entries)
        step = max(BLOCK_ENTRIES * size // entries.size, 1)
        for top in range(0, size, step):
            down = np.arange(top, min(top + step, size))
            own = entries[down]
            own[down - top, down] = 0
            both = observed[down] & observed.swapaxes(0, 1)[down]
            both[down - top, down] = False
            parts = ((own - entries.swapaxes(0, 1)[down]) * both, own * both, own)
            sums += [np.vdot(part, part) for part in parts]
        return Pairing(*sums)


class ListedTensor(IncompleteTensor):
    """Only the stored entries of a sparse tensor are observed."""

    def __init__(self, given: SparseTensor) -> None:
        self.given = given
        mask = ListedMask(SparseTensor(given.pattern, np.ones_like(given.values)))
        super().__init__(given, mask, len(given.pattern))

    @property
    def residual_bytes(self) -> int:
        return LISTED_RESIDUAL_BYTES * self.values.work // ENTRY_COST

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        pattern = self.given.pattern
        return pattern.sum_by_slice((pattern.sample(rows) - self.given.values) ** 2, by_mode)

    def _places(self) -> Sequence[Array]:
        return self.given.pattern.coordinates

    def _pair(self, first: int, second: int) -> Pairing:
        values = _off_diagonal(self.given, first, second)
        entries, mirrors = (values[places] for places in self.given.mirrors(first, second))
        return Pairing(*(float(part @ part) for part in (entries - mirrors, entries, values)))


class PuncturedTensor(IncompleteTensor):
    """A sparse tensor whose zeros are observed, except where the mask has cut them out."""

    def __init__(self, given: SparseTensor, mask: PuncturedMask) -> None:
        self.given, self._given_mask = given, mask
        diagonal_modes = sum(mask.diagonals, ())
        free = [size for mode, size in enumerate(given.shape) if mode not in diagonal_modes]
        tied = [given.shape[modes[0]] - n for modes in mask.diagonals for n in range(len(modes))]
        gaps = 0 if mask.gaps is None else len(mask.gaps.weights.pattern)
        super().__init__(given, mask, prod(free + tied) - gaps)

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        return self._given_mask.residual_squares(self.given, rows, by_mode)

    def symmetrized(self, symmetry: Symmetry) -> Self:
        tensor = copy(self)
        tensor.mask = self.mask.symmetrized(symmetry)
        differences = (self.pairing(*swap).differences for swap in symmetry.swaps)
        if self._given_mask.gaps or any(differences):
            tensor.values = self.values.symmetrized(symmetry)
        return tensor

    def _pair(self, first: int, second: int) -> Pairing:
        pattern, mask = self.given.pattern, self._given_mask
        values = _off_diagonal(self.given, first, second)
        total, mirrored = float(values @ values), pattern.swapped(first, second)
        values[on_diagonals(mirrored, mask.diagonals)] = 0
        if mask.gaps is not None:
            values[matches(mirrored, mask.gaps.weights.pattern.coordinates, self.shape)[0]] = 0
        differences = SparseTensor(pattern, values[None]).swap_squares(first, second)
        return Pairing(float(differences[0]), float(values @ values), total)


def on_diagonals(coordinates: Sequence[Array], diagonals: Sequence[Sequence[int]]) -> Array:
    """Whether two indices of some group of modes agree. The coordinates may broadcast."""
    found = np.zeros(np.broadcast_shapes(*(indices.shape for indices in coordinates)), bool)
    for modes in diagonals:
        for place, mode in enumerate(modes):
            for earlier in modes[:place]:
                found |= coordinates[earlier] == coordinates[mode]
    return found


def _lacks_only_its_diagonal(observed: Array, count: int) -> bool:
    """With one pair of equal modes, since then every symmetry keeps that diagonal."""
    if len(pairs := equal_pairs(observed.shape)) != 1:
        return False
    diagonal = observed.diagonal(0, *pairs[0])
    return diagonal.size == observed.size - count and not diagonal.any()


def _off_diagonal(tensor: SparseTensor, first: int, second: int) -> Array:
    coordinates = tensor.pattern.coordinates
    return np.where(coordinates[first] == coordinates[second], 0.0, tensor.values[0])
