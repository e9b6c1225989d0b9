"""Limited-memory BFGS corrections to any approximate inverse Hessian H₀.

With steps S and gradient changes Y as rows, R the upper triangle of S Yᵀ in order of age and D its
diagonal, the two-loop recursion for d = H g is a handful of matrix products:

    α = R⁻¹ S g,    r = H₀ (g − Yᵀα),    d = r + Sᵀ R⁻ᵀ (D α − Y r).

R⁻¹ is kept up to date directly. Forgetting the oldest pair deletes its row and column, and a new
pair (s, y) adds the column −R⁻¹ S y / sᵀy over the diagonal entry 1 / sᵀy. The pairs therefore live
in a ring, and one that is rejected leaves zeros, which have no effect.
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.objectives.base import Operator

PAIR_ENTRIES = 20_000_000  # fewer pairs are kept where they would take more than this


class Secants(NamedTuple):
    steps: Array  # (fits, pairs, unknowns)
    changes: Array
    inverse: Array  # R⁻¹
    curvatures: Array  # D, (fits, pairs, 1)
    turns: Array  # how many pairs were offered, the same for all fits

    @classmethod
    def empty(cls, point: Array, pairs: int) -> Secants:
        fits, unknowns = len(point), point[0].size
        pairs = min(pairs, max(PAIR_ENTRIES // (2 * unknowns), 3))
        shapes = ((pairs, unknowns), (pairs, unknowns), (pairs, pairs), (pairs, 1), ())
        return cls(*(np.zeros((fits, *shape)) for shape in shapes))

    def remember(self, step: Array, change: Array, curvature: Array) -> Secants:
        """Overwrite the oldest pair, in place. One whose curvature sᵀy isn't positive is void."""
        steps, changes, inverse, curvatures, turns = self
        slot, fits = int(turns[0]) % steps.shape[1], len(step)
        steps[:, slot], changes[:, slot] = step.reshape(fits, -1), change.reshape(fits, -1)
        inverse[:, slot] = 0
        column = (inverse @ (steps @ changes[:, slot, :, None]))[..., 0]
        column[:, slot] = -1
        inverse[:, :, slot] = column / np.where(curvature > 0, -curvature, np.inf)[:, None]
        curvatures[:, slot, 0] = curvature
        return Secants(steps, changes, inverse, curvatures, turns + 1)

    def correct(self, first_guess: Operator, gradient: Array) -> Array:
        """H g, where `first_guess` applies H₀."""
        steps, changes, inverse, curvatures, _ = self
        column = gradient.reshape(len(gradient), -1, 1)
        alpha = inverse @ (steps @ column)
        remainder = (column - changes.mT @ alpha).reshape(gradient.shape)
        guess = first_guess(remainder).reshape(column.shape)
        guess += steps.mT @ (inverse.mT @ (curvatures * alpha - changes @ guess))
        return guess.reshape(gradient.shape)
