"""Nonlinear conjugate gradients, preconditioned by the normal matrices of ALS.

With z = H₀ g, the direction is d = −z + β d′, where β = max(0, zᵀy / d′ᵀy) is the choice of
Hestenes and Stiefel for the previous direction d′ and the change y of the gradient. It falls back
to −z where d wouldn't descend. Only one vector is remembered, which suits very large factors.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, inner
from sopd_cli.objectives.base import Evaluation, Objective
from sopd_cli.solvers.descent import Descent, Search


class Ncg(Descent):
    name = "ncg"
    flatness = 0.3  # conjugacy needs a nearly exact search

    def first_history(self, evaluation: Evaluation, direction: Array) -> tuple[()]:
        return ()

    def turn(
        self, objective: Objective, old: Evaluation, new: Evaluation, search: Search, moved: Array
    ) -> tuple[Array, Array, tuple[()]]:
        scaled = objective.preconditioner(new)(new.gradient)
        change = new.gradient - old.gradient
        curvature = inner(search.direction, change)
        beta = np.where(curvature > 0, np.fmax(inner(scaled, change) / curvature, 0), 0)
        descends = beta * inner(new.gradient, search.direction) < inner(new.gradient, scaled)
        direction = np.where(descends, beta, 0)[:, None, None] * search.direction - scaled
        return direction, np.clip(search.length, 0.1, 100), ()
