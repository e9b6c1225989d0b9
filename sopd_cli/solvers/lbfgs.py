"""Limited-memory BFGS, started at each step from the inverse normal matrices of ALS.

With steps S and gradient changes Y as rows, R the upper triangle of S Yᵀ in order of age and D its
diagonal, the two-loop recursion for d = H g is a handful of matrix products:

    α = R⁻¹ S g,    r = γ H₀ (g − Yᵀα),    d = r + Sᵀ R⁻ᵀ (D α − Y r).

R⁻¹ is kept up to date directly. Forgetting the oldest pair deletes its row and column, and a new
pair (s, y) adds the column −R⁻¹ S y / sᵀy over the diagonal entry 1 / sᵀy. The pairs therefore live
in a ring, and one that is rejected leaves zeros, which have no effect.
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.objectives.base import Evaluation, Objective
from sopd_cli.solvers.descent import Descent, Search

PAIRS = 12
PAIR_ENTRIES = 20_000_000  # fewer pairs are kept where they would take more than this


class Pairs(NamedTuple):
    steps: Array  # (fits, pairs, unknowns)
    changes: Array
    inverse: Array  # R⁻¹
    curvatures: Array  # D, (fits, pairs, 1)
    turns: Array  # how many pairs were offered, the same for all fits


class Lbfgs(Descent):
    name = "lbfgs"

    def first_history(self, evaluation: Evaluation, direction: Array) -> Pairs:
        fits, unknowns = len(direction), direction[0].size
        pairs = min(PAIRS, max(PAIR_ENTRIES // (2 * unknowns), 3))
        shapes = ((pairs, unknowns), (pairs, unknowns), (pairs, pairs), (pairs, 1), ())
        return Pairs(*(np.zeros((fits, *shape)) for shape in shapes))

    def turn(
        self, objective: Objective, old: Evaluation, new: Evaluation, search: Search, moved: Array
    ) -> tuple[Array, Array, Pairs]:
        shape, fits = new.point.shape, len(new.point)
        step = (new.point - old.point).reshape(fits, -1)
        change = (new.gradient - old.gradient).reshape(fits, -1)
        curvature = np.vecdot(step, change)
        is_convex = curvature > 0
        pairs = _remember(search.history, step, change, np.where(is_convex, curvature, np.inf))
        steps, changes, inverse, curvatures, _ = pairs
        precondition = objective.preconditioner(new)
        gradient = new.gradient.reshape(fits, -1, 1)
        alpha = inverse @ (steps @ gradient)
        guess = precondition((gradient - changes.mT @ alpha).reshape(shape)).reshape(fits, -1, 1)
        scale = curvature / np.vecdot(change, precondition(change.reshape(shape)).reshape(fits, -1))
        guess *= np.where(is_convex, scale, 1.0)[:, None, None]
        guess += steps.mT @ (inverse.mT @ (curvatures * alpha - changes @ guess))
        # Where the loss curves downwards, longer steps leave the saddle sooner.
        return -guess.reshape(shape), np.where(is_convex, 1.0, 2 * search.length), pairs


def _remember(pairs: Pairs, step: Array, change: Array, curvature: Array) -> Pairs:
    """Overwrite the oldest pair. An infinite curvature marks one to ignore."""
    steps, changes, inverse, curvatures, turns = pairs
    slot = int(turns[0]) % steps.shape[1]
    steps[:, slot], changes[:, slot] = step, change
    inverse[:, slot] = 0
    column = (inverse @ (steps @ change[..., None]))[..., 0]
    column[:, slot] = -1
    inverse[:, :, slot] = column / -curvature[:, None]
    curvatures[:, slot, 0] = np.where(curvature < np.inf, curvature, 0)
    return Pairs(steps, changes, inverse, curvatures, turns + 1)
