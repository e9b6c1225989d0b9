"""The fit where some dissimilarities are missing.

Double centring needs every pair, so the model's own distances stand in for the missing ones. Each
iteration renews those, centres again, and takes a few steps on the new scalar products.
A spare axis can instead drive a guess away, and then the error rises, which ends the fit.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.objectives.base import Evaluation
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.solvers.cp_method import CpMethod, Measure, relative_change
from sopd_cli.solvers.method import Method, State
from sopd_cli.tensors.opening import open_dense

GUESSES = "guesses"  # among the factors: the squared distances in the gaps
STEPS = 3
RUNAWAY, ROUNDING = 1.5, 1e-6  # the error over its lowest so far, and an error that is exact
FARTHEST = 1e6  # a guess over the largest known squared distance, beyond which it has run away


class Refilling(Method[Evaluation]):
    name = "refill"

    def __init__(self, method: CpMethod | None = None, target_error: float | None = None) -> None:
        """`method` moves the space while the error is above the target. Without it, none does."""
        self.method, self.target = method or Measure(), target_error or 0.0

    def start(self, judgements: Judgements, factors: Factors) -> State[Evaluation]:
        state = self._fit(judgements, factors, factors.get(GUESSES), steps=0)
        return state._replace(gain=np.full(1, np.inf))

    def step(self, judgements: Judgements, state: State[Evaluation]) -> State[Evaluation]:
        guesses = np.minimum(state.memory[1], FARTHEST)
        new = self._fit(judgements, {"i": state.at.point}, guesses, STEPS)
        gain = np.maximum(new.gain, relative_change(state.at, new.at))
        return State(new.at, gain, (*new.memory[:2], np.minimum(new.error, state.memory[2])))

    def diverging(self, judgements: Judgements, state: State[Evaluation]) -> Array:
        is_far = state.memory[1].max(axis=1) > FARTHEST
        return is_far | (state.error > RUNAWAY * state.memory[2] + ROUNDING)

    def solution(self, judgements: Judgements, state: State[Evaluation]) -> Factors:
        return {"i": state.at.point, "k": state.at.linear, GUESSES: state.memory[0]}

    def _fit(
        self, judgements: Judgements, factors: Factors, guesses: Array | None, steps: int
    ) -> State[Evaluation]:
        """The memory is the guesses, those that the new model implies, and the lowest error."""
        products, sizes = judgements.products(guesses)
        tensor = open_dense(products.entries[None])
        objective = NonnegativeObjective(tensor, parse_symmetry("iik"), 0.0, "k")
        first = state = self.method.start(objective, factors)
        for _ in range(steps if first.error[0] > self.target else 0):
            state = self.method.step(objective, state)
        (one, other, subjects), at = judgements.gaps, state.at
        squares = (at.point[..., one] - at.point[..., other]) ** 2 * at.linear[..., subjects]
        units = (sizes * tensor.units * tensor.norms)[subjects] + TINY
        guesses, implied = judgements.values[judgements.gaps][None], units * squares.sum(axis=1)
        unsettled = np.sum(((implied - guesses) / units) ** 2) / (at.loss**2 + TINY)
        return State(at, unsettled + relative_change(first.at, at), (guesses, implied, at.error))


def implied_guesses(judgements: Judgements, model: Factors, weights: Array) -> Array:
    """A model's squared distances in the gaps, scaled to fit each subject's known ones."""
    space, subjects = model["i"][0].T, model["k"][0].T * (weights / (weights.max() or 1))
    squares = np.array([(point - space) ** 2 @ subjects.T for point in space])
    guesses = squares[judgements.gaps]
    squares[judgements.gaps] = 0
    overlaps = np.einsum("ijk,ijk->k", squares, judgements.values)
    scales = overlaps / (np.einsum("ijk,ijk->k", squares, squares) + TINY)
    return (guesses * scales[judgements.gaps[2]])[None]
