"""Limited-memory BFGS, started at each step from the inverse normal matrices of ALS.

With N those matrices and (s, y) the latest step and change of gradient, H₀ = γN⁻¹, where
γ = sᵀy / yᵀN⁻¹y matches the curvature just seen.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, inner
from sopd_cli.objectives.base import Evaluation, Objective
from sopd_cli.solvers.descent import Descent, Search
from sopd_cli.solvers.secants import Secants

PAIRS = 12


class Lbfgs(Descent):
    name = "lbfgs"

    def first_history(self, evaluation: Evaluation, direction: Array) -> Secants:
        return Secants.empty(direction, PAIRS)

    def turn(
        self, objective: Objective, old: Evaluation, new: Evaluation, search: Search, moved: Array
    ) -> tuple[Array, Array, Secants]:
        step, change = new.point - old.point, new.gradient - old.gradient
        curvature = inner(step, change)
        is_convex = curvature > 0
        secants = search.history.remember(step, change, curvature)
        precondition = objective.preconditioner(new)
        gamma = curvature / inner(change, precondition(change))
        scale = np.where(is_convex, gamma, 1.0)[:, None, None]
        direction = -secants.correct(lambda vector: scale * precondition(vector), new.gradient)
        # Where the loss curves downwards, longer steps leave the saddle sooner.
        return direction, np.where(is_convex, 1.0, 2 * search.length), secants
