"""Damped Gauss-Newton (Levenberg-Marquardt), without forming a matrix.

A step solves (JᵀJ + μD) d = −g by conjugate gradients, preconditioned by the damped normal
matrices of ALS. For a complete tensor a product with JᵀJ needs only Gram matrices, so the whole
step costs one evaluation on the tensor. The damping μ follows the ratio ρ of the actual to the
predicted decrease by Nielsen's rule: μ ← μ·max(⅓, 1 − (2ρ − 1)³), or a firm rise after a failure.
The solve is loose while the loss is large and tightens as it falls, which keeps convergence
superlinear on exact data.

Where the residual is large, JᵀJ misses part of the Hessian and convergence is only linear. While
steps gain little, the last few therefore correct the solve as BFGS pairs (`secants`).
"""

from collections.abc import Callable

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner, is_all, is_any
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.base import Evaluation, Objective, Operator
from sopd_cli.solvers.cp_method import CpMethod, CpState
from sopd_cli.solvers.method import State, first_state
from sopd_cli.solvers.secants import Secants

PAIRS = 3
SLOW = 0.01  # a relative decrease of loss² below which the residual's own curvature matters
LEAST_DAMPING = 1e-13
STRAGGLERS = 16  # a solve in lockstep doesn't wait for one fit in this many
MANY_PRODUCTS = 80  # in one solve


class GaussNewton(CpMethod):
    name = "gauss-newton"
    products, small_loss = 20, 0.03  # a solve may take many only below that loss

    def start(self, objective: Objective, factors: Factors) -> CpState:
        evaluation = objective.evaluate(objective.unit_point(factors))
        gradient = evaluation.gradient
        # The decrease that ALS expects is a measure of the distance from an optimum.
        distance = np.sqrt(np.abs(inner(gradient, objective.preconditioner(evaluation)(gradient))))
        damping = np.minimum(distance + LEAST_DAMPING, 1)
        return first_state(evaluation, (damping, Secants.empty(gradient, PAIRS)))

    def step(self, objective: Objective, state: CpState) -> CpState:
        old, (damping, secants) = state.at, state.memory
        is_corrected = inner(secants.inverse, secants.inverse) > 0
        corrections = secants if is_any(is_corrected) else None
        products = MANY_PRODUCTS if is_any(old.loss < self.small_loss) else self.products
        direction, predicted = _damped_step(objective, old, damping, corrections, products)
        squared_loss = old.loss**2 + TINY
        gain = predicted / squared_loss
        if is_all(gain < self.tol):  # no pass is spent on a step that can't matter
            return State(old, gain, state.memory)
        trial = objective.evaluate(old.point + direction)
        decrease = squared_loss - trial.loss**2
        moved = decrease > 0
        new = prefer(moved, trial, old)
        # A corrected step that fails says little about the damping or about convergence.
        gain = np.where(is_corrected & ~moved, state.gain, gain)
        limit = np.where(is_corrected, 2 * damping, np.inf)
        damping = np.minimum(next_damping(damping, decrease / (2 * predicted + TINY)), limit)
        is_slow = moved & (decrease < SLOW * squared_loss)
        if is_any(is_slow):
            step, change = new.point - old.point, new.gradient - old.gradient
            secants = secants.remember(step, change, inner(step, change))
        secants.inverse[~is_slow] = 0
        return State(new, gain, (damping, secants))


class RoughGaussNewton(GaussNewton):
    """For a race. Far from an optimum, a few products make as good a step as a full solve."""

    products, small_loss = 3, 0.003


def next_damping(damping: Array, ratio: Array) -> Array:
    eased = damping * np.fmax(1 - (2 * ratio - 1) ** 3, 1 / 3)
    return np.where(ratio > 0, eased + LEAST_DAMPING, 5 * np.maximum(damping, 1e-6))


def _damped_step(
    objective: Objective, at: Evaluation, damping: Array, secants: Secants | None, products: int
) -> tuple[Array, Array]:
    """The step, and the decrease of ½ loss² that the linearised model predicts for it."""
    gauss_newton, precondition = objective.gauss_newton(at), objective.preconditioner(at, damping)
    shift = damping[:, None, None] * objective.diagonal(at)
    tolerance = np.minimum(np.sqrt(at.loss) + 1e-3, 0.15)

    def damped(vector: Array) -> Array:
        return gauss_newton(vector) + shift * vector

    def solve(target: Array) -> Array:
        if secants is not None:
            target = _across_rows(objective, at.point, target)
        return conjugate_gradients(damped, precondition, target, tolerance, products)

    step = -(solve(at.gradient) if secants is None else secants.correct(solve, at.gradient))
    return step, np.abs(inner(step, shift * step - at.gradient)) / 2


def _across_rows(objective: Objective, point: Array, vector: Array) -> Array:
    """The vector without its parts that only scale a row, along which JᵀJ is singular."""
    parts = objective.unpack(vector)
    for letter, rows in objective.unpack(point).items():
        along = np.vecdot(rows, parts[letter]) / (np.vecdot(rows, rows) + TINY)
        parts[letter] = parts[letter] - along[..., None] * rows
    return objective.pack(parts)


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    tolerance: Array,
    products: int = MANY_PRODUCTS,
    room: Callable[[Array, Array], Array] | None = None,
) -> Array:
    """Solve one positive definite system per fit, to a relative preconditioned residual.

    `room(solution, direction)` is the length that reaches the edge of a trust region. With it the
    system may be indefinite, and a fit stops at that edge.
    """
    solution, residual = np.zeros(target.shape), target
    direction = precondition(residual)
    energy = inner(residual, direction)
    enough = tolerance**2 * energy
    is_open = energy > enough
    for remaining in range(products)[::-1]:
        image = product(direction)
        curvature = inner(direction, image)
        length = energy / curvature
        if not (is_all(is_open) and is_all(curvature > 0)):
            length[~(is_open & (curvature > 0))] = 0
        if room is not None:
            edge = room(solution, direction)
            leaves = is_open & ((curvature <= 0) | (length >= edge))
            length, enough = np.where(leaves, edge, length), np.where(leaves, np.inf, enough)
        length = length[:, None, None]
        solution += length * direction
        if not remaining:
            break
        residual = residual - length * image
        scaled = precondition(residual)
        earlier, energy = energy, inner(residual, scaled)
        is_open = energy > enough
        if np.count_nonzero(is_open) <= len(energy) // STRAGGLERS:
            break
        direction = scaled + (energy / (earlier + TINY))[:, None, None] * direction
    return solution
