"""Any objective, with some factors held to orthonormal rows.

A point is first replaced by the nearest one that meets the constraint, the polar factor, and the
gradient G of a factor A is cut down to the tangent space, G − sym(GAᵀ)A. Every descent method then
works unchanged.

A tangent direction ΩA + P turns the rows among themselves, with Ω skew, and tilts them out of their
span. Since the rows are orthogonal, JᵀJ is diagonal in these coordinates. With dᵣ the diagonal of
the normal matrix, tilting row r has curvature dᵣ, and turning rows r and s has

    dᵣ + dₛ,   or   dᵣ + dₛ − 2√(dᵣdₛ)·cosᵣₛ  for a letter that occurs exactly twice,

where cosᵣₛ is the cosine between the rest of the two components: matrices that two components
enter alike don't change when those turn. Dividing by these makes a step that of Jacobi's method
for all pairs at once. Far from an optimum the curvatures understate, so each is raised until no
row would move by much more than its length.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, Factors, row_norms, unit_rows
from sopd_cli.objectives.base import Evaluation, Objective, Operator
from sopd_cli.tensors.base import Memo

LEAST_CURVATURE = 1e-10  # of the largest


class OrthogonalObjective(Objective):
    def __init__(self, free: Objective, orthogonal: str) -> None:
        """`free` is the objective without the constraint. It must not eliminate these letters."""
        super().__init__(free.tensor, free.symmetry, free.ridge, free.linear)
        self.free, self.orthogonal = free, orthogonal

    def select(self, members: Array) -> Self:
        selected = super().select(members)
        if selected is not self:
            selected.free = self.free.select(members)
        return selected

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        factors |= {letter: nearest_orthonormal(factors[letter]) for letter in self.orthogonal}
        at = self.free.evaluate(factors, memo, slope=slope)
        return at._replace(gradient=self._tangent(at, at.gradient)) if slope else at

    def best_factor(self, letter: str, factors: Factors, memo: Memo) -> Array:
        return self.free.best_factor(letter, factors, memo)

    def diagonal(self, evaluation: Evaluation) -> Array:
        return self.free.diagonal(evaluation)

    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        product = self.free.gauss_newton(evaluation)
        return lambda vector: self._tangent(evaluation, product(vector))

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        has_free_letters = len(self.orthogonal) < len(self.letters)
        others: Callable[[Array], Array] = np.empty_like
        if has_free_letters:
            others = self.free.preconditioner(evaluation, damping)
        diagonal = self.diagonal(evaluation)
        blocks = {
            letter: self._inverse_curvature(evaluation, letter, diagonal, damping)
            for letter in self.orthogonal
        }

        def precondition(vector: Array) -> Array:
            scaled = others(vector)
            for letter, block in blocks.items():
                scaled[..., self.spans[letter]] = block(vector[..., self.spans[letter]])
            return scaled

        return precondition

    def _inverse_curvature(
        self, at: Evaluation, letter: str, diagonal: Array, damping: Array | None
    ) -> Operator:
        span = self.spans[letter]
        rows, own = at.point[..., span], diagonal[..., span].mean(axis=-1, keepdims=True)
        extra = row_norms(at.gradient[..., span])[..., None]
        extra += LEAST_CURVATURE * own.max(axis=1, keepdims=True) + TINY
        if damping is not None:
            extra += damping[:, None, None] * own
        tilting = own + extra
        turning = tilting + tilting.mT
        if self.symmetry.counts[letter] == 2:
            turning -= 2 * np.sqrt(own * own.mT) * self._cosines_without(letter, at)

        def scale(vector: Array) -> Array:
            overlaps = vector @ rows.mT
            turns = (overlaps - overlaps.mT) / turning
            return turns @ rows + (vector - overlaps @ rows) / tilting

        return scale

    def _cosines_without(self, letter: str, at: Evaluation) -> Array:
        cosines = np.ones(1)
        for name, rows in self.factors(at).items():
            if name != letter:
                units = unit_rows(rows)
                cosines = cosines * (units @ units.mT) ** self.symmetry.counts.get(name, 1)
        return cosines

    def _tangent(self, at: Evaluation, vector: Array) -> Array:
        """Changes `vector` in place."""
        for letter in self.orthogonal:
            rows, part = at.point[..., self.spans[letter]], vector[..., self.spans[letter]]
            overlaps = part @ rows.mT
            part -= (overlaps + overlaps.mT) / 2 @ rows
        return vector


def nearest_orthonormal(rows: Array) -> Array:
    left, _, right = batched.svd(rows)
    return left @ right
