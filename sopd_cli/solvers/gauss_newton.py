"""Damped Gauss-Newton (Levenberg-Marquardt), without forming a matrix.

A step solves (JᵀJ + μD) d = −g by conjugate gradients, preconditioned by the damped normal
matrices of ALS. For a complete tensor a product with JᵀJ needs only Gram matrices, so the whole
step costs one evaluation on the tensor. The damping μ follows the ratio ρ of the actual to the
predicted decrease by Nielsen's rule: μ ← μ·max(⅓, 1 − (2ρ − 1)³), or a firm rise after a failure.
The solve is loose while the loss is large and tightens as it falls, which keeps convergence
superlinear on exact data.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.base import Evaluation, Objective, Operator
from sopd_cli.solvers.cp_method import CpMethod, CpState, first_state

MAX_PRODUCTS = 60
LEAST_DAMPING = 1e-13


class GaussNewton(CpMethod):
    name = "gauss-newton"

    def start(self, objective: Objective, factors: Factors) -> CpState:
        evaluation = objective.evaluate(objective.unit_point(factors))
        gradient = evaluation.gradient
        # The decrease that ALS expects is a measure of the distance from an optimum.
        distance = np.sqrt(np.abs(inner(gradient, objective.preconditioner(evaluation)(gradient))))
        return first_state(evaluation, np.clip(distance, LEAST_DAMPING, 1))

    def step(self, objective: Objective, state: CpState) -> CpState:
        old, damping = state.evaluation, state.memory
        direction, predicted = _damped_step(objective, old, damping)
        squared_loss = old.loss**2 + TINY
        gain = predicted / squared_loss
        if (gain < self.tol).all():  # no pass is spent on a step that can't matter
            return CpState(old, gain, damping)
        trial = objective.evaluate(old.point + direction)
        ratio = (old.loss**2 - trial.loss**2) / (2 * predicted + TINY)
        moved = ratio > 0
        factor = np.where(moved, np.fmax(1 - (2 * ratio - 1) ** 3, 1 / 3), 5)
        damping = np.where(moved, damping, np.maximum(damping, 1e-6)) * factor
        return CpState(prefer(moved, trial, old), gain, np.maximum(damping, LEAST_DAMPING))


def _damped_step(objective: Objective, at: Evaluation, damping: Array) -> tuple[Array, Array]:
    """The step, and the decrease of ½ loss² that the linearised model predicts for it."""
    gauss_newton = objective.gauss_newton(at)
    shift = damping[:, None, None] * objective.diagonal(at)
    step = conjugate_gradients(
        lambda vector: gauss_newton(vector) + shift * vector,
        objective.preconditioner(at, damping),
        -at.gradient,
        np.clip(np.sqrt(at.loss), 1e-3, 0.1),
    )
    return step, np.abs(inner(step, shift * step - at.gradient)) / 2


def conjugate_gradients(
    product: Operator, precondition: Operator, target: Array, tolerance: Array
) -> Array:
    """Solve one positive definite system per fit, to a relative preconditioned residual."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    energy = inner(residual, direction)
    enough = tolerance**2 * energy
    for _ in range(MAX_PRODUCTS):
        image = product(direction)
        curvature = inner(direction, image)
        length = np.where((energy > enough) & (curvature > 0), energy / curvature, 0)[:, None, None]
        solution += length * direction
        residual -= length * image
        scaled = precondition(residual)
        earlier, energy = energy, inner(residual, scaled)
        if not (energy > enough).any():
            break
        direction = scaled + (energy / (earlier + TINY))[:, None, None] * direction
    return solution
