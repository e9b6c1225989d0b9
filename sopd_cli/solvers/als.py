"""Alternating least squares: each factor in turn becomes the best one for the others.

No factor may be shared. On a symmetric tensor, ALS therefore fits untied factors from equal starts,
and `tie` joins them afterwards.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, row_norms, unit_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.cp_method import CpMethod, CpState, relative_change
from sopd_cli.solvers.method import State
from sopd_cli.tensors.base import Memo


class Als(CpMethod):
    name = "als"

    def step(self, objective: Objective, state: CpState) -> CpState:
        factors = objective.factors(state.at)
        memo: Memo = {}
        for letter in letters_in_turn(objective):
            factors[letter] = unit_rows(objective.best_factor(letter, factors, memo))
        evaluation = objective.evaluate(factors, memo, slope=False)
        return State(evaluation, relative_change(state.at.loss, evaluation.loss))


def letters_in_turn(objective: Objective) -> tuple[str, ...]:
    """The cycle of letters that ends at the eliminated one, so neighbours share their passes."""
    letters = objective.symmetry.letters
    if objective.linear not in letters:
        return letters
    place = letters.index(objective.linear)
    return letters[place + 1 :] + letters[:place]


def untie(symmetry: Symmetry, factors: Factors) -> Factors:
    """A copy of its letter's factor for every mode."""
    names = zip(symmetry.untied().spec, symmetry.spec, strict=True)
    return {mode: factors[letter] for mode, letter in names}


def tie(symmetry: Symmetry, untied: Factors) -> tuple[Factors, Array]:
    """Each letter's mean factor, and per fit the farthest that a unit row lay from its mean."""
    names = symmetry.untied().spec
    tied, gaps = {}, []
    for letter, modes in symmetry.modes.items():
        copies = np.array([unit_rows(untied[names[mode]]) for mode in modes])
        copies *= np.where(np.vecdot(copies, copies[0]) < 0, -1, 1)[..., None]
        tied[letter] = unit_rows(copies.sum(axis=0))
        gaps.append(row_norms(copies - tied[letter]).max(axis=(0, 2)))
    return tied, np.max(gaps, axis=0)
