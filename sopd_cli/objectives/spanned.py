"""The objective with gaps, where some factors lie in the span of a design (CANDELINC).

Gaps don't commute with a projection of the tensor, so the factors' rows are projected instead, and
their gradients. Such a factor is never eliminated. Its preconditioner is that of a complete tensor,
which treats all indices alike, and so keeps a direction within the span.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.choice import largest_free
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.tensors.base import Memo, Tensor


class SpannedObjective(NonnegativeObjective):
    def __init__(
        self, tensor: Tensor, symmetry: Symmetry, ridge: float, named: str, bases: Factors
    ) -> None:
        """`bases` are orthonormal rows. Other letters may be `named` as non-negative."""
        self.eliminates = largest_free(tensor, symmetry, bases)
        super().__init__(tensor, symmetry, ridge, named)
        self.bases = bases
        self.seen = {letter: own for letter, own in self.seen.items() if letter not in bases}

    def unit_point(self, factors: Factors) -> Array:
        return self._within(super().unit_point(factors))

    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        product = super().gauss_newton(evaluation)
        return lambda vector: self._within(product(vector))

    def _with_slope(self, evaluation: Evaluation, factors: Factors, memo: Memo) -> Evaluation:
        at = super()._with_slope(evaluation, factors, memo)
        for letter in self.bases:
            normal = self._normals(letter, factors, memo, self.full_mask)
            at.normals[letter] = self.symmetry.counts[letter] * normal
        return at._replace(gradient=self._within(at.gradient))

    def _admissible(self, letter: str, rows: Array) -> Array:
        return super()._admissible(letter, self._projected(letter, rows))

    def _within(self, vector: Array) -> Array:
        parts = [self._projected(letter, rows) for letter, rows in self.unpack(vector).items()]
        return np.concatenate(parts, axis=2)

    def _projected(self, letter: str, rows: Array) -> Array:
        return rows @ self.bases[letter].mT @ self.bases[letter] if letter in self.bases else rows
