"""The objective with some factors kept non-negative, for a tensor with or without gaps.

The eliminated factor solves a non-negative least-squares problem in each row. Its optimum is unique
and continuous, so the gradient in the other factors keeps its form (Danskin's theorem). A point is
clipped to its bounds before it is evaluated. An entry is *held* if a Newton step in it alone would
reach its bound, and the preconditioner acts only on the rest.
"""

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import Array, Factors, unit_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS, Evaluation, Operator
from sopd_cli.objectives.incomplete import LEAST_DAMPING, IncompleteObjective
from sopd_cli.tensors.base import Memo, Tensor


class NonnegativeObjective(IncompleteObjective):
    def __init__(self, tensor: Tensor, symmetry: Symmetry, ridge: float, letters: str) -> None:
        super().__init__(tensor, symmetry, ridge)
        self.bounded = set(letters) | ({WEIGHTS} if _bounds_weights(symmetry, letters) else set())
        self.lowest = np.concatenate(
            [np.full(self.sizes[name], 0 if name in letters else -np.inf) for name in self.letters]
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

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        if (point < self.lowest).any():
            point = np.maximum(point, self.lowest)
            factors = self.unpack(point)
        return super()._evaluate(point, factors, memo, slope)

    def _with_slope(self, evaluation: Evaluation, factors: Factors, memo: Memo) -> Evaluation:
        evaluation = super()._with_slope(evaluation, factors, memo)
        reach = self.diagonal(evaluation) * evaluation.point
        evaluation.normals["free"] = (evaluation.gradient <= reach) | (self.lowest < 0)
        return evaluation

    def is_free(self, evaluation: Evaluation) -> Array:
        """Which entries of the point aren't held."""
        return evaluation.normals["free"]

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        is_free = self.is_free(evaluation)
        precondition = self._inverse(evaluation, LEAST_DAMPING, is_free)
        return lambda vector: precondition(vector * is_free) * is_free

    def _admissible(self, letter: str, rows: Array) -> Array:
        return unit_rows(np.maximum(rows, 0) if letter in self.bounded else rows)

    def _solve(self, name: str, normal: Array, target: Array) -> Array:
        solve = rowwise.nonnegative_solve if name in self.bounded else rowwise.solve
        return solve(normal, target)


def _bounds_weights(symmetry: Symmetry, letters: str) -> bool:
    """Whether a negative weight would undo the constraint. An odd, free letter can take a sign."""
    odd = {letter for letter, count in symmetry.counts.items() if count % 2}
    return (odd or set(symmetry.letters)) <= set(letters)
