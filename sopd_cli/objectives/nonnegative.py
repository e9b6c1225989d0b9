"""Objectives with some factors kept non-negative.

The eliminated factor solves a non-negative least-squares problem in each row. Its optimum is unique
and continuous, so the gradient in the other factors keeps its form (Danskin's theorem). A point is
clipped to its bounds before it is evaluated. An entry is *held* if a Newton step in it alone would
reach its bound, and the preconditioner acts only on the rest.
"""

import numpy as np

from sopd_cli.algebra import pivoting, rowwise
from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors, unit_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS, Evaluation, Objective, Operator
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.objectives.incomplete import LEAST_DAMPING, IncompleteObjective
from sopd_cli.tensors.base import Memo, Tensor


class _Bounded(Objective):
    eliminates: str | None = None

    def __init__(self, tensor: Tensor, symmetry: Symmetry, ridge: float, named: str) -> None:
        """`named` are the letters to keep non-negative."""
        super().__init__(tensor, symmetry, ridge, linear=self.eliminates)
        self.named = named
        self.bounded = set(named) | ({WEIGHTS} if _bounds_weights(symmetry, named) else set())
        self.lowest = np.concatenate(
            [np.full(self.sizes[name], 0 if name in named else -np.inf) for name in self.letters]
        )

    def unit_point(self, factors: Factors) -> Array:
        """Bounded rows are turned to be mostly positive, and clipped. A free letter turns too."""
        factors, turns = dict(factors), np.ones(1)
        for name in self.bounded & set(factors):
            signs = np.where(np.vecdot(factors[name], np.abs(factors[name])) < 0, -1, 1)[..., None]
            factors[name] = np.maximum(signs * factors[name], 0)
            turns = turns * signs ** self.symmetry.counts.get(name, 1)
        for letter in self.letters:
            if letter not in self.bounded and self.symmetry.counts[letter] % 2:
                factors[letter] = turns * factors[letter]
                break
        return super().unit_point(factors)

    def clipped_share(self, factors: Factors) -> float:
        """The most that `unit_point` would take from the squared length of a row."""
        balances = [
            np.abs(np.vecdot(rows, np.abs(rows))) / (np.vecdot(rows, rows) + TINY)
            for rows in map(factors.__getitem__, self.named)
        ]
        return float(1 - np.min(balances)) / 2

    def evaluate(
        self, at: Array | Factors, memo: Memo | None = None, *, slope: bool = True
    ) -> Evaluation:
        at = at if isinstance(at, dict) else np.maximum(at, self.lowest)
        return super().evaluate(at, memo, slope=slope)


class NonnegativeTerms(_Bounded, CompleteObjective):
    """For a complete tensor. Only the weights are eliminated, which needs no solve for each row."""

    eliminates = WEIGHTS

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        """A component whose weight would turn negative is dropped."""
        at = super()._evaluate(point, factors, memo, slope)
        if (at.linear < 0).any() and (WEIGHTS in self.bounded or self.symmetry.unshared):
            return self.evaluate(point * (at.linear > 0), slope=slope)
        return at


class NonnegativeObjective(_Bounded, IncompleteObjective):
    """For a tensor with or without gaps."""

    def _with_slope(self, evaluation: Evaluation, factors: Factors, memo: Memo) -> Evaluation:
        evaluation = super()._with_slope(evaluation, factors, memo)
        reach = self.diagonal(evaluation) * evaluation.point
        evaluation.normals["free"] = (evaluation.gradient <= reach) | (self.lowest < 0)
        return evaluation

    def is_free(self, evaluation: Evaluation) -> Array:
        """Which entries of the point aren't held."""
        return evaluation.normals["free"]

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        """A component without weight has no curvature, and would be sent infinitely far."""
        is_free = self.is_free(evaluation) & (self.diagonal(evaluation) > EPSILON**2)
        precondition = self._inverse(evaluation, LEAST_DAMPING, is_free)
        return lambda vector: precondition(vector * is_free) * is_free

    def _signs(self, strengths: Array) -> Array:
        return np.ones_like(strengths) if WEIGHTS in self.bounded else super()._signs(strengths)

    def _admissible(self, letter: str, rows: Array) -> Array:
        return unit_rows(np.maximum(rows, 0) if letter in self.bounded else rows)

    def _solve(self, name: str, normal: Array, target: Array, nearby: Array | None = None) -> Array:
        if name in self.bounded:
            return pivoting.nonnegative_solve(normal, target, nearby)
        return rowwise.solve(normal, target)


def _bounds_weights(symmetry: Symmetry, letters: str) -> bool:
    """Whether a negative weight would undo the constraint. An odd, free letter can take a sign."""
    odd = {letter for letter, count in symmetry.counts.items() if count % 2}
    return (odd or set(symmetry.letters)) <= set(letters)
