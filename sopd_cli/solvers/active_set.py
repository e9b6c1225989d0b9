"""Gauss-Newton within bounds, for a complete tensor.

Only the weights w are eliminated, so every letter is in the point. With Γ₋ₗ the Hadamard product of
wwᵀ and the Gram matrices of all modes but one of the letter l, which occurs cₗ times,

    (JᵀJ V)ₗ = cₗ [Γ₋ₗ Vₗ + Σₘ (cₘ − δₗₘ) (Γ₋ₗ₋ₘ ∘ AₘVₘᵀ) Aₗ].

The factors are padded to one size and stacked, so that this is four products for all letters.

The damped model is minimised within the bounds by a primal-dual active set: entries that a step of
their own would take past the bound are put there, and conjugate gradients solve for the others.
Noise decides which of a factor's true zeros stay zero, so a second round corrects the first guess.

No solve is spent on confirming the last step. Where gains fall fast and a step gains what it
promised, the next would gain in the same ratio, plus what this loose solve has left.
"""

from functools import cache
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner, is_all
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.base import Evaluation, Objective
from sopd_cli.objectives.complete import invert_gram
from sopd_cli.solvers.cp_method import CpMethod, CpState
from sopd_cli.solvers.gauss_newton import conjugate_gradients, next_damping
from sopd_cli.solvers.method import State, first_state

ROUNDS = 2
ROUND_TOL = 0.12
ROUND_PRODUCTS = 20
FIRST_DAMPING = 1e-3
SETTLING = 1e-5  # a gain too small for a plateau to lie ahead


class ActiveSet(CpMethod):
    """The objective is `NonnegativeTerms`."""

    name = "gauss-newton"

    def start(self, objective: Objective, factors: Factors) -> CpState:
        at = objective.evaluate(objective.unit_point(factors))
        return first_state(at, np.full(len(at.loss), FIRST_DAMPING))

    def step(self, objective: Any, state: CpState) -> CpState:
        old, damping = state.at, state.memory
        squared_loss = old.loss**2 + TINY
        step, predicted, left = _Model(objective, old, damping).minimum(self.tol * squared_loss)
        gain = predicted / squared_loss
        if is_all(gain < self.tol):  # no pass is spent on a step that can't matter
            return State(old, gain, damping)
        foretold = gain**2 / state.gain + left / squared_loss
        is_last = is_all((foretold < self.tol) & (gain < SETTLING) & (state.gain < 1))
        trial = objective.evaluate(old.point + step, slope=not is_last)
        ratio = (squared_loss - trial.loss**2) / (2 * predicted + TINY)
        if is_last:
            if is_all(gain * (1 - ratio) ** 2 < self.tol):
                return State(trial, foretold, damping)
            trial = objective.evaluate(trial.point)
        return State(prefer(ratio > 0, trial, old), gain, next_damping(damping, ratio))


class _Model:
    """The damped quadratic model at a point. Vectors are (fits, letters × rank, longest size)."""

    def __init__(self, objective: Any, at: Evaluation, damping: Array) -> None:
        self.spans = list(objective.spans.values())
        self.rows = self._stacked(at.point)
        self.gradient = self._flat(self._stacked(at.gradient))
        self.lowest = self._flat(self._stacked(objective.lowest - at.point))
        counts, others, pairs, pair_others = _modes_left(tuple(objective.symmetry.counts.values()))
        grams, identity = self.rows @ self.rows.mT, np.eye(at.point.shape[1])
        weights = (at.linear * at.linear.mT * (1 + objective.ridge * identity))[:, None]
        self.couplings = pairs * weights[:, None] * grams[:, pair_others].prod(axis=3)
        self.normals = counts * weights * grams[:, others].prod(axis=2)
        self.normals *= 1 + damping[:, None, None, None] * identity
        self.diagonal = self.normals.diagonal(0, 2, 3).reshape(len(damping), -1, 1) + TINY
        self.inverses = invert_gram(self.normals.reshape(-1, *identity.shape))
        self.inverses = self.inverses.reshape(self.normals.shape)

    def minimum(self, negligible: Array) -> tuple[Array, Array, Array]:
        """The step, the decrease of ½ loss² that it promises, and about what its solve has left."""
        step, slope, predicted = np.zeros(self.gradient.shape), self.gradient, np.zeros(1)
        for _ in range(ROUNDS):
            step = self._solve(step, step - slope / self.diagonal > self.lowest)
            slope = self.gradient + self._product(step)
            earlier, predicted = predicted, np.abs(inner(step, self.gradient + slope)) / 2
            left = np.abs(predicted - earlier) * ROUND_TOL**2
            if is_all(left < negligible):
                break
        letters = step.reshape(self.rows.shape)
        parts = [letters[:, n, :, : span.stop - span.start] for n, span in enumerate(self.spans)]
        return np.concatenate(parts, axis=2), predicted, left

    def _solve(self, step: Array, is_free: Array) -> Array:
        step, kept = np.where(is_free, step, self.lowest), is_free.astype(float)
        return step - conjugate_gradients(
            lambda vector: self._product(vector) * kept,
            lambda vector: self._precondition(vector) * kept,
            (self.gradient + self._product(step)) * kept,
            np.full(len(step), ROUND_TOL),
            ROUND_PRODUCTS,
        )

    def _product(self, vector: Array) -> Array:
        moves = vector.reshape(self.rows.shape)
        mixing = np.einsum("flmrs,fmrs->flrs", self.couplings, self.rows @ moves.mT)
        return (self.normals @ moves + mixing @ self.rows).reshape(vector.shape)

    def _precondition(self, vector: Array) -> Array:
        return (self.inverses @ vector.reshape(self.rows.shape)).reshape(vector.shape)

    def _stacked(self, point: Array) -> Array:
        longest = max(span.stop - span.start for span in self.spans)
        stack = np.zeros((len(point), len(self.spans), point.shape[1], longest))
        for place, span in enumerate(self.spans):
            stack[:, place, :, : span.stop - span.start] = point[..., span]
        return stack

    def _flat(self, stack: Array) -> Array:
        return stack.reshape(len(stack), -1, stack.shape[3])


@cache
def _modes_left(counts: tuple[int, ...]) -> tuple[Array, Array, Array, Array]:
    """For each letter, then each pair: how often it occurs, and the other modes' letters."""
    letters, own = np.arange(len(counts)), np.eye(len(counts), dtype=int)
    left = counts - own
    others = np.array([letters.repeat(row) for row in left])
    pairs = np.array(counts)[:, None] * left
    pair_others = np.array(
        [[np.delete(row, (row == letter).argmax()) for letter in letters] for row in others]
    )
    return np.array(counts)[:, None, None], others, pairs[..., None, None], pair_others
