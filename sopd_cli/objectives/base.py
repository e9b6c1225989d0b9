"""The least-squares problem of a CP model, with one factor eliminated.

The model is linear in any unshared factor, so for given other factors the best one follows in
closed form (variable projection). The largest unshared factor is eliminated this way. Where every
letter is shared, the weights play its part, as a factor of size 1, which also frees their signs.

What remains is the *point*: the other factors side by side in one (fits, rank, total size) array.
The function to minimise is

    ½ loss² = ½ (‖T − model‖² + ridge · Σᵣ weightᵣ²) / ‖T‖²,

which doesn't change when a row of the point's factors is scaled. Models are those of T / ‖T‖.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, row_norms, unit_rows
from sopd_cli.algebra.blocks import side_by_side
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor

WEIGHTS = "_"  # the name of the weights among the factors
NEARBY = "nearby"  # in a memo: the eliminated factor at a point close by
SHIFT = 0.3

type Operator = Callable[[Array], Array]  # linear, on arrays shaped like the point


class Evaluation(NamedTuple):
    point: Array
    linear: Array  # the eliminated factor
    error: Array  # ‖T − model‖ / ‖T‖
    loss: Array  # the error, with the ridge's penalty
    gradient: Any = ()  # shaped like the point, where asked for
    normals: Any = ()  # the diagonal blocks of JᵀJ, in the objective's own form


class Objective(ABC):
    def __init__(
        self, tensor: Tensor, symmetry: Symmetry, ridge: float = 0.0, linear: str | None = None
    ) -> None:
        self.tensor, self.symmetry, self.ridge = tensor, symmetry, ridge
        self.sizes = symmetry.sizes(tensor.shape)
        self.linear = linear or max(
            symmetry.unshared[::-1], key=self.sizes.__getitem__, default=WEIGHTS
        )
        self.letters = tuple(letter for letter in symmetry.letters if letter != self.linear)
        self.spans = side_by_side({letter: self.sizes[letter] for letter in self.letters})
        self.lost = np.zeros(tensor.count)  # of the squared error, outside a compressed tensor
        self.norms = np.maximum(tensor.norms, TINY)[:, None, None]

    def select(self, members: Array) -> Self:
        """The objective whose stack has one member per fit."""
        if self.tensor.count == 1:
            return self
        selected = copy(self)
        selected.tensor, selected.norms = self.tensor.select(members), self.norms[members]
        selected.lost = self.lost[members]
        return selected

    def pack(self, factors: Factors) -> Array:
        parts = [factors[letter] for letter in self.letters]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def unpack(self, point: Array) -> Factors:
        return {letter: point[..., span] for letter, span in self.spans.items()}

    def require_room(self, fits: int, rank: int) -> None:  # noqa: B027  (most need no more)
        """Refuse so many fits of this rank if the objective's own arrays wouldn't fit in memory."""

    def unit_point(self, factors: Factors) -> Array:
        return self.pack({letter: unit_rows(factors[letter]) for letter in self.letters})

    def factors(self, evaluation: Evaluation) -> Factors:
        """The whole model: the point's factors and the eliminated one."""
        return self.unpack(evaluation.point) | {self.linear: evaluation.linear}

    def evaluate(
        self, at: Array | Factors, memo: Memo | None = None, *, slope: bool = True
    ) -> Evaluation:
        """Eliminate the linear factor. With `slope`, find the gradient and normal matrices too."""
        memo = {} if memo is None else memo
        if isinstance(at, dict):
            factors = {letter: at[letter] for letter in self.letters}
            return self._evaluate(self.pack(factors), factors, memo, slope)
        return self._evaluate(at, self.unpack(at), memo, slope)

    def evaluate_step(self, origin: Evaluation, step: Array) -> Evaluation:
        return self.evaluate(origin.point + step, {NEARBY: origin.linear})

    @abstractmethod
    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        """`factors` are the point's, in a dict that may be extended."""

    @abstractmethod
    def best_factor(self, letter: str, factors: Factors, memo: Memo) -> Array:
        """The least-squares value of an unshared factor, given all the others."""

    @abstractmethod
    def diagonal(self, evaluation: Evaluation) -> Array:
        """The diagonal D of the normal matrices, shaped like the point."""

    @abstractmethod
    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        """The inverse of the normal matrices, plus `damping` (one number per fit) times D."""

    @abstractmethod
    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        """JᵀJ for the point, with the eliminated factor free to follow."""


def rows_by_mode(symmetry: Symmetry, factors: Factors) -> list[Array]:
    """One factor per mode, with any weights folded into the first."""
    rows = [factors[letter] for letter in symmetry.spec]
    if WEIGHTS in factors:
        rows[0] = rows[0] * factors[WEIGHTS]
    return rows


def component_sizes(symmetry: Symmetry, factors: Factors) -> Array:
    """The norm of each component, (fits, rank)."""
    sizes: Any = 1.0
    for name, rows in factors.items():
        sizes = sizes * row_norms(rows) ** symmetry.counts.get(name, 1)
    return sizes


def shifted(ascent: Array, old: Array, count: int) -> Array:
    """A power step's unit rows, held back for a letter of `count` modes so that it can't swing."""
    return ascent + SHIFT * (count - 1) ** 0.5 * old
