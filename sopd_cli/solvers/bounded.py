"""L-BFGS within bounds, by two-metric projection (Bertsekas).

Held entries move straight to their bound. The free ones take the quasi-Newton step of the problem
in them alone, and the objective clips whatever crosses a bound. Clipping can make a step gain
little far from an optimum, so the gain that steps in single entries would bring counts as well.
"""

from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, inner
from sopd_cli.objectives.base import Evaluation
from sopd_cli.objectives.complete import rounding
from sopd_cli.solvers.cp_method import CpState
from sopd_cli.solvers.descent import Search
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.secants import Secants


class BoundedLbfgs(Lbfgs):
    """The objective has `lowest`, `is_free` and `diagonal`, as `NonnegativeObjective` does."""

    def turn(
        self, objective: Any, old: Evaluation, new: Evaluation, search: Search, moved: Array
    ) -> tuple[Array, Array, Secants]:
        is_free = objective.is_free(new)
        old, new = (own._replace(gradient=own.gradient * is_free) for own in (old, new))
        direction, length, secants = super().turn(objective, old, new, search, moved)
        direction[(direction < 0) & (new.point <= objective.lowest)] = 0
        return np.where(is_free, direction, -new.point), length, secants

    def step(self, objective: Any, state: CpState) -> CpState:
        state = super().step(objective, state)
        if (state.gain > self.tol).all():
            return state
        at = state.at
        newton_steps = at.gradient / (objective.diagonal(at) + TINY)
        steps = np.where(objective.is_free(at), newton_steps, at.point)
        by_entries = inner(steps, at.gradient) / (2 * at.point.shape[1])
        by_entries[by_entries < rounding(at.loss)] = 0  # no line search could show such a gain
        return state._replace(gain=np.fmax(state.gain, by_entries / (at.loss**2 + TINY)))
