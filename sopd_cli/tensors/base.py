"""The passes: everything that a solver may ask of a tensor's entries.

A `Tensor` is a stack of `count` tensors of one shape, usually one. An argument with a leading axis
of fits pairs with the stack member by member, and a stack of one serves any number of fits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import rank_one_terms
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.machine import Budget

type Memo = dict[Any, Any]  # partial products that several contractions share; the caller drops it


class Tensor(ABC):
    shape: tuple[int, ...]
    count: int = 1
    sketchable: bool = True  # whether a projection shows the tensor's symmetry, and cheaply
    sketch: Tensor | None = None  # such a projection, where an earlier pass left one
    short: Tensor | None = None  # its `long_mode` stand-in, where an earlier fit left one
    is_array: bool = False  # whether `as_stack` is a view of its entries
    is_sparse: bool = False  # whether a pass costs by the stored entries, not by the shape
    multiplies: bool = False  # whether it has the pass `multiply`
    streamed: bool = False  # whether a pass reads a file or crosses a network, and so is dear
    is_on_card: bool = False
    held_entries: int = 1 << 25  # the largest partial result that is worth keeping to save passes
    slowest_mode: int | None = None  # one along which blocks are thin: best not contracted alone
    observed: Array | None = None  # of a dense tensor with gaps: false in them
    norms: Array  # (count,) Frobenius norms, far from overflow and underflow
    units: Array  # (count,) the user's entries are these times the ones that the passes see

    @cached_property
    def budget(self) -> Budget:
        """A tensor that was opened from an input of some size has that input's."""
        return Budget()

    @property
    def residual_bytes(self) -> int:
        """What a CP model's residual takes beside the budget, where gaps require forming it."""
        return 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def observed_count(self) -> int:
        return self.size

    @property
    def coverage(self) -> float:
        """The share of the entries that is observed."""
        return self.observed_count / self.size

    def distinct_count(self, symmetry: Symmetry) -> float:
        """The observed entries that the symmetry doesn't tie to one another."""
        return self.coverage * symmetry.dimension(self.shape)

    @property
    def has_gaps(self) -> bool:
        """If so, it is an `incomplete.IncompleteTensor`."""
        return False

    @property
    def work(self) -> int:
        """Multiplications per component in one pass, by which plans weigh their choices."""
        return self.size

    def observed_by_slice(self, modes: Sequence[int]) -> Array:
        """The observed entries in each slice, added up over these modes of one size."""
        size = self.shape[modes[0]]
        return np.full(size, len(modes) * self.size / size)

    def select(self, members: Array) -> Tensor:
        """The stack with one member per fit."""
        return self

    def beside_entries(self, work: Callable[[Tensor], Any]) -> Any:
        """Run `work` in the array namespace of the entries, and fetch the arrays it returns."""
        return work(self)

    @abstractmethod
    def contract(self, rows: Sequence[Array | None]) -> Array:
        """Contract with one (fits, rank, size) factor per mode, and keep the modes given None.

        The result is (fits, rank, product of the kept sizes).
        """

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        """Contract every mode but one of `letter`'s. The tensor must have the symmetry.

        Any of the letter's modes gives the same (fits, rank, size) result, so an implementation
        picks the cheapest, and may leave in `memo` what the other letters can reuse.
        """
        return self.contract(rows_but(symmetry.modes[letter][-1], symmetry, factors))

    @abstractmethod
    def project(self, bases: Sequence[Array | None]) -> Array:
        """Multiply each mode by a (count, new size, size) matrix, or by None for the identity.

        The result is a (count, *new shape) array, which the caller must not change.
        """

    def as_stack(self) -> Array:
        """Every entry, with zeros in any gaps, as a (count, *shape) array not to be changed."""
        return self.project([None] * len(self.shape))

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        """Multiply a (fits, rank, product of the modes' sizes) block by that unfolding."""
        raise SopdError("this method needs a dense tensor in memory; use --method auto or lbfgs")

    @abstractmethod
    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        """‖T − Σᵣ ⊗ₘ rows[m][r]‖² for each fit, from the residual itself, whole or by slice."""

    def slice_energies(self, mode: int) -> Array:
        """The squared norm of each slice along a mode, (1, size): the residual of no model."""
        return self.residual_squares([np.zeros((1, 1, size)) for size in self.shape], mode)

    def tucker_residual_squares(
        self, core: Array, bases: Sequence[Array], by_mode: int | None = None
    ) -> Array:
        """The same for a (fits, *ranks) core, expanded by one (fits, rank, size) basis per mode."""
        return self.residual_squares(rank_one_terms(core, bases), by_mode)

    @abstractmethod
    def swap_squares(self, first: int, second: int) -> Array:
        """‖T − T with two modes swapped‖² for each member."""

    @abstractmethod
    def symmetrized(self, symmetry: Symmetry) -> Tensor:
        """The nearest tensor with this symmetry, in the same units."""


def rows_but(kept: int | None, symmetry: Symmetry, factors: Factors) -> list[Array | None]:
    """Factors by mode, for `Tensor.contract`, with one mode kept."""
    return [None if mode == kept else factors[name] for mode, name in enumerate(symmetry.spec)]
