"""Alternating least squares for a Tucker model, with factors that aren't kept orthogonal.

Let U be a letter's factor, Γ = UUᵀ, Y the tensor multiplied by the other modes' factors, and W the
same with their dual factors Γ⁻¹U. The least-squares core is Γ⁻¹UW. Given that core, and with
K = UWYᵀ and N = KUᵀ, the least-squares factor is

    U + Γ N⁻¹ (K − N Γ⁻¹ U),

so a step needs no eigenvectors, only small inverses. A shared letter takes 1/(1 + σ) of that step,
with σ adapted as in HOOI. An orthonormal copy of the model gives the error and the result.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, Factors, inner, unit_rows
from sopd_cli.algebra.multilinear import mode_product, multilinear, orthonormal_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.complete import rounding
from sopd_cli.objectives.tucker import Subspaces, TuckerObjective
from sopd_cli.solvers.hooi import TuckerMethod, TuckerState, adapted_damping
from sopd_cli.solvers.method import State
from sopd_cli.tensors.base import rows_but

RIDGE = 1e-13  # of N's trace, so that a row which the core doesn't use stays where it is


class TuckerAls(TuckerMethod):
    name = "als"

    def first_memory(self, at: Subspaces) -> tuple[Factors, Array]:
        return at.factors, np.zeros(len(at.error))

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, (before, damping) = state.at, state.memory
        factors, promised = dict(before), np.zeros(1)
        for letter in objective.turns:
            count = objective.symmetry.counts[letter]
            opened = objective.open_at(letter, factors)
            change, energy = _best_change(objective, letter, factors, opened)
            length = 1 / (1 + damping * (count > 1))
            factors[letter] = unit_rows(factors[letter] + length[:, None, None] * change)
            promised = promised + count * length * objective.share(energy)
        if count == 1:
            product = mode_product(opened, factors[letter], objective.kept[letter])
        else:
            product = objective.project([factors[name] for name in objective.symmetry.spec])
        new = _orthonormal_copy(objective, factors, product)
        decrease, noise = old.error**2 - new.error**2, rounding(old.error)
        if objective.symmetry.shared:
            new, factors = prefer(decrease >= -noise, (new, factors), (old, before))
            damping = adapted_damping(damping, decrease, promised, noise)
        gain = np.maximum(promised, decrease - noise) / (2 * new.error**2 + TINY)
        return State(new, gain, (factors, damping))


def _best_change(
    objective: TuckerObjective, letter: str, factors: Factors, opened: Array
) -> tuple[Array, Array]:
    """The step to the least-squares factor, and by how much it lowers the squared residual."""
    mode, rows = objective.kept[letter], factors[letter]
    inverses = {name: batched.inv(own @ own.mT) for name, own in factors.items()}
    dual = multilinear(opened, rows_but(mode, objective.symmetry, inverses))
    pull = (rows @ unfold(dual, [mode])) @ unfold(opened, [mode]).mT
    normal = pull @ rows.mT
    pull -= normal @ inverses[letter] @ rows
    solved = batched.solve(batched.ridged(normal, RIDGE), pull)
    return (rows @ rows.mT) @ solved, np.abs(inner(solved, pull))


def _orthonormal_copy(objective: TuckerObjective, factors: Factors, product: Array) -> Subspaces:
    bases = {letter: orthonormal_rows(rows) for letter, rows in factors.items()}
    changes = {letter: batched.inv(factors[letter] @ bases[letter].mT) for letter in factors}
    core = multilinear(product, [changes[letter] for letter in objective.symmetry.spec])
    return objective.evaluate(bases, core)
