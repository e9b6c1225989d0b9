"""The Tucker problem for a tensor without gaps.

With one factor of orthonormal rows per letter, the best core is the projection C of the tensor on
all of them, and

    ‖T − model‖² = ‖T‖² − ‖C‖².

So only the subspaces matter. The methods need Yₘ, the tensor projected on every mode but m. The
*lead* mode is the one that shrinks most, and the tensor projected on it alone is kept while its
factor stays the same. Every other Yₘ follows from that without a pass, so a sweep over all letters
takes two passes, or one where the lead letter is shared.
"""

from collections.abc import Iterable
from copy import copy
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors, inner, is_any, repeated
from sopd_cli.algebra.multilinear import fibres, on_modes
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.tensors.base import Tensor, rows_but
from sopd_cli.tensors.partial import Partial, project_fits

CORE = "core"  # the core's name among the factors


class Subspaces(NamedTuple):
    factors: Factors  # (fits, rank, size), with orthonormal rows
    core: Array  # in the tensor's units
    energy: Array  # its squared norm
    error: Array

    @property
    def loss(self) -> Array:
        return self.error


class TuckerObjective:
    def __init__(
        self, tensor: Tensor, symmetry: Symmetry, ranks: dict[str, int], norms: Array | None = None
    ) -> None:
        """For a compressed or symmetrised tensor, the original's `norms` make errors its own."""
        self.tensor, self.symmetry, self.ranks = tensor, symmetry, ranks
        self.sizes = dict(zip(symmetry.spec, tensor.shape, strict=True))
        self.norms = (tensor.norms if norms is None else norms) + TINY
        squares = self.norms * self.norms
        self.squares = squares + TINY
        self.total = squares / self.squares  # the squared error of no model at all: 1, or 0
        self.lost = repeated(0.0, tensor.count)
        if norms is not None and norms is not tensor.norms:
            lost = self.total - self.share(tensor.norms**2)
            self.lost = np.where(lost > 100 * EPSILON, lost, 0.0)
        shrinkages = tuple([ranks[letter] / self.sizes[letter] for letter in symmetry.spec])
        self.lead, self.turns, self.kept = _schedule(symmetry, shrinkages, tensor.slowest_mode)
        self.partial: Any = None

    def select(self, members: Array) -> Self:
        if self.tensor.count == 1:
            return self
        selected = copy(self)
        selected.tensor, selected.partial = self.tensor.select(members), None
        selected.norms, selected.lost = self.norms[members], self.lost[members]
        selected.total, selected.squares = self.total[members], self.squares[members]
        return selected

    def at_ranks(self, wanted: dict[str, int]) -> TuckerObjective:
        """The same problem at other ranks, each lowered to the most that a core can use."""
        ranks = {letter: min(rank, self.sizes[letter]) for letter, rank in wanted.items()}
        return TuckerObjective(self.tensor, self.symmetry, usable(self.symmetry, ranks), self.norms)

    @property
    def core_entries(self) -> int:
        return prod([self.ranks[letter] for letter in self.symmetry.spec])

    @property
    def second_rank(self) -> int:
        """The largest that two modes reach."""
        return sorted(self.ranks[letter] for letter in self.symmetry.spec)[-2]

    @property
    def memory(self) -> int:
        """Bytes for the largest Y, its unfolding and its singular vectors."""
        core = self.core_entries
        return 24 * max([core // self.ranks[letter] * size for letter, size in self.sizes.items()])

    def open_at(self, letter: str, factors: Factors) -> Array:
        """Y for the mode `kept[letter]`."""
        return self.project(rows_but(self.kept[letter], self.symmetry, factors))

    def project(self, bases: list[Array | None]) -> Array:
        if bases[self.lead] is None:
            return project_fits(self.tensor, bases)
        if self.partial is None or self.partial.bases[self.lead] is not bases[self.lead]:
            self.partial = None  # frees its memory first
            self.partial = Partial(self.tensor, on_modes(bases[self.lead], [self.lead], len(bases)))
        return self.partial.project(bases)

    def evaluate(self, factors: Factors, core: Array | None = None) -> Subspaces:
        factors = {letter: factors[letter] for letter in self.sizes}
        bases = [factors[letter] for letter in self.symmetry.spec]
        core = self.project([*bases]) if core is None else core
        energy = inner(core, core)
        squares: Array = self.total - energy / self.squares
        if is_any(squares < GRAM_FLOOR):
            squares = self.share(self.tensor.tucker_residual_squares(core, bases)) + self.lost
        return Subspaces(factors, core, energy, np.sqrt(squares))

    def share(self, energy: Array) -> Array:
        """A squared norm for each fit, relative to the tensor's."""
        return energy / self.squares


@lru_cache(maxsize=256)
def _schedule(
    symmetry: Symmetry, shrinkages: tuple[float, ...], slowest_mode: int | None
) -> tuple[int, tuple[str, ...], dict[str, int]]:
    """The lead mode, the letters in the order of a sweep, and the mode that each one's Y keeps."""

    def cost_of_leading(mode: int) -> float:
        """The first mode takes a single matrix product, and a shared letter saves a pass."""
        if mode == slowest_mode:
            return np.inf
        return shrinkages[mode] / symmetry.counts[symmetry.spec[mode]] * (2 if mode else 1)

    def cost_of_holding(letter: str) -> tuple[float, int]:
        mode = symmetry.modes[letter][-1]
        return shrinkages[mode] * (2 if 0 < mode < symmetry.order - 1 else 1), -mode

    lead = min(range(symmetry.order), key=cost_of_leading)
    leader = symmetry.spec[lead]
    # The lead letter comes last, so that the others can use what it left in the last sweep. A start
    # holds the tensor on the first letter in the same way.
    turns = (*sorted(set(symmetry.letters) - {leader}, key=cost_of_holding), leader)
    kept = {
        letter: next((mode for mode in reversed(modes) if mode != lead), lead)
        for letter, modes in symmetry.modes.items()
    }
    return lead, turns, kept


def usable(symmetry: Symmetry, ranks: dict[str, int]) -> dict[str, int]:
    """The ranks, with none above the product of the others."""
    entries = prod(map(ranks.__getitem__, symmetry.spec))
    return {letter: min(rank, entries // rank) for letter, rank in ranks.items()}


def weakest_energy(core: Array, modes: Iterable[int]) -> Array:
    """The least that a core loses with any one direction of these modes."""
    unfoldings = (fibres(core, mode) for mode in modes)
    return np.min([batched.eigh(own @ own.mT)[0][:, 0] for own in unfoldings], axis=0)
