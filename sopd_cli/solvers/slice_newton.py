"""Newton's method on every slice of a DEDICOM model at once, each with a damping of its own.

The slices are independent, so one that is hard doesn't shorten the steps of the others. A step that
fails, as one with an indefinite Hessian may, raises that slice's damping. Under a bound, scales
that it holds stay out of the solve, and the others are clipped.
"""

from functools import partial

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors
from sopd_cli.algebra.trees import map_leaves
from sopd_cli.objectives.dedicom import SCALES
from sopd_cli.objectives.dedicom_scales import ScalesObjective, Slices, by_slice
from sopd_cli.solvers.gauss_newton import next_damping
from sopd_cli.solvers.method import Method, State, first_state

FIRST_DAMPING, MOST_DAMPING = 0.3, 1e12
LEAST_WEIGHT = 0.01  # of the mean, in the damping, since a scale's own curvature may vanish


class SliceNewton(Method[Slices]):
    name = "scales"

    def start(self, objective: ScalesObjective, factors: Factors) -> State[Slices]:
        at = objective.evaluate(factors[SCALES])
        return first_state(at, np.full(at.explained.shape, FIRST_DAMPING))

    def step(self, objective: ScalesObjective, state: State[Slices]) -> State[Slices]:
        old, damping = state.at, state.memory
        normals, bending = objective.curvatures(old)
        gradient = rowwise.multiply(bending, old.scales)
        weights = rowwise.diagonals(normals) + np.abs(rowwise.diagonals(bending))
        weights += LEAST_WEIGHT * weights.mean(axis=1, keepdims=True) + TINY
        hessians = normals + bending
        damped = hessians.copy()
        rowwise.diagonals(damped)[...] += damping[:, None] * weights
        if objective.is_bounded:
            is_free = (old.scales > 0) | (gradient < 0)
            damped, gradient = rowwise.restricted(damped, is_free), gradient * is_free
        scales = old.scales - rowwise.inverse(damped)(gradient)
        trial = objective.evaluate(np.maximum(scales, 0) if objective.is_bounded else scales)
        step = trial.scales - old.scales
        predicted = -(step * (2 * gradient + rowwise.multiply(hessians, step))).sum(axis=1)
        decrease = by_slice(old.cores - trial.cores, old.pulls + trial.pulls)
        moved = decrease > 0
        new = map_leaves(partial(_choose, moved), trial, old)
        damping = next_damping(damping, decrease / (np.abs(predicted) + TINY))
        squares = np.maximum(objective.energies - new.explained, EPSILON * objective.energies)
        gains = np.where(moved, decrease, np.abs(predicted)) / (squares + TINY)
        gain = np.nan_to_num(gains, nan=1.0).max(axis=1)
        return State(new, gain, np.minimum(damping, MOST_DAMPING))

    def solution(self, objective: ScalesObjective, state: State[Slices]) -> Factors:
        return {SCALES: state.at.scales}


def _choose(conditions: Array, chosen: Array, otherwise: Array) -> Array:
    """`numpy.where` with one condition per fit and slice."""
    shape = len(chosen), *[1] * (chosen.ndim - 2), -1
    return np.where(conditions.reshape(shape), chosen, otherwise)
