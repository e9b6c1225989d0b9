"""What the methods for a CP model have in common."""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.objectives.base import Evaluation, Objective, component_sizes
from sopd_cli.solvers.method import Method, State, first_state

# A fit whose largest component is this many times the tensor, and which crawls, is given up.
RUNAWAY_SIZE = 15.0
RUNAWAY_GAIN = 2e-7  # in loss², per iteration
CRAWL = 0.02  # relative gain per iteration


type CpState = State[Evaluation]


class CpMethod(Method[Evaluation]):
    def __init__(self, tol: float = 0.0, *, gives_up: bool = False) -> None:
        """With `gives_up`, a fit stops once it is plainly degenerate."""
        self.tol, self.gives_up = tol, gives_up

    def start(self, objective: Objective, factors: Factors) -> CpState:
        """For a method that needs no gradient."""
        return first_state(objective.evaluate(objective.unit_point(factors), slope=False))

    def solution(self, objective: Objective, state: CpState) -> Factors:
        return objective.factors(state.at)

    def diverging(self, objective: Objective, state: CpState) -> Array | None:
        if not self.gives_up:
            return None
        sizes = component_sizes(objective.symmetry, self.solution(objective, state))
        crawls = (state.gain < CRAWL) & (state.gain * state.loss**2 < RUNAWAY_GAIN)
        return crawls & (sizes.max(axis=1) > RUNAWAY_SIZE)


def relative_change(before: Array, after: Array) -> Array:
    return np.abs(before - after) / (after + TINY)


class Measure(CpMethod):
    """No iteration: the eliminated factor and the error of a model as it stands."""

    name = "start"

    def step(self, objective: Objective, state: CpState) -> CpState:
        return state
