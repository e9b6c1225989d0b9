"""Descent along a direction, with the line search that L-BFGS and conjugate gradients share.

One step is one evaluation. Each fit either accepts its trial point and turns to a new direction, or
stays and tries another length, so fits in lockstep never wait for each other's searches.

With φ(t) = ½ loss² along the direction, a trial at t is accepted if it lowers φ enough (Armijo) and
|φ′(t)| ≤ σ|φ′(0)| (strong Wolfe). The next length minimises the parabola through φ(0), φ′(0) and
φ(t). The slope condition is waived on a second try, since any descent is progress.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, choose, inner, is_all
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.base import Evaluation, Objective
from sopd_cli.solvers.cp_method import CpMethod, CpState
from sopd_cli.solvers.method import State, first_state

ARMIJO = 1e-4


class Search(NamedTuple):
    direction: Array
    length: Array
    slope: Array  # φ′(0)
    is_retry: Array
    history: Any  # the direction rule's own


class Descent(CpMethod):
    flatness: float | None = None  # σ, or None to accept any sufficient decrease

    @abstractmethod
    def first_history(self, evaluation: Evaluation, direction: Array) -> Any:
        """What the direction rule remembers at the start."""

    @abstractmethod
    def turn(
        self, objective: Objective, old: Evaluation, new: Evaluation, search: Search, moved: Array
    ) -> tuple[Array, Array, Any]:
        """The next direction, first length and history. Only those of `moved` fits are used."""

    def start(self, objective: Objective, factors: Factors) -> CpState:
        evaluation = objective.evaluate(objective.unit_point(factors))
        direction = -objective.preconditioner(evaluation)(evaluation.gradient)
        # Each letter's own step would be right if the others stood still.
        length = np.full(len(direction), 1 / len(objective.letters) ** 0.5)
        slope = inner(evaluation.gradient, direction)
        history = self.first_history(evaluation, direction)
        return first_state(evaluation, Search(direction, length, slope, length < 0, history))

    def step(self, objective: Objective, state: CpState) -> CpState:
        old, search = state.at, state.memory
        trial = objective.evaluate_step(old, search.length[:, None, None] * search.direction)
        decrease = (old.loss**2 - trial.loss**2) / 2
        promised = -search.length * search.slope
        moved = decrease >= ARMIJO * promised
        if self.flatness is not None:
            slope = inner(trial.gradient, search.direction)
            moved &= search.is_retry | (np.abs(slope) <= -self.flatness * search.slope)
        new = prefer(moved, trial, old)
        direction, length, history = self.turn(objective, old, new, search, moved)
        if not is_all(moved):
            ratio = promised / np.maximum(2 * (promised - decrease), TINY)
            direction = choose(moved, direction, search.direction)
            length = np.where(moved, length, search.length * np.fmin(np.fmax(ratio, 0.1), 4))
            decrease = np.where(moved, decrease, 0)
        slope = inner(new.gradient, direction)
        gain = np.fmax(decrease, np.abs(length * slope) / 2) / (new.loss**2 + TINY)
        return State(new, gain, Search(direction, length, slope, ~moved, history))
