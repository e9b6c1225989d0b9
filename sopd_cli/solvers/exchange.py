"""Evidence that a fit is the best one, and the move to make where it isn't.

A poor local minimum has left a true component in its residual and spent one of its own on little.
So two energies are compared. What component r alone explains is the rise in squared error if it
were removed and the other weights refitted: wᵣ² / (G⁻¹)ᵣᵣ, for the Gram matrix G of the unit
components. What the residual still offers is the square of its strongest rank-one term, found by a
few power steps from several directions. If the weakest component far outweighs that term, the fit
is convincing. If the term outweighs the component, exchanging them gives a promising new start.
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, row_norms, unit_rows
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.complete import invert_gram
from sopd_cli.solvers.starts import random_start

PROBES = 6
POWER_STEPS = 6


class Terms(NamedTuple):
    """Rank-one terms: unit factors, and signed weights (fits, terms)."""

    rows: Factors
    weights: Array


def as_terms(objective: Objective, factors: Factors) -> Terms:
    weights = factors[WEIGHTS][..., 0] if WEIGHTS in factors else np.ones(1)
    rows = {}
    for letter, count in objective.symmetry.counts.items():
        weights = weights * row_norms(factors[letter]) ** count
        rows[letter] = unit_rows(factors[letter])
    return Terms(rows, weights)


def own_energies(objective: Objective, model: Terms) -> Array:
    """What each component alone explains, (fits, rank)."""
    gram = _overlaps(objective, model.rows, model.rows)
    return model.weights**2 / invert_gram(gram).diagonal(0, 1, 2)


def strongest_remainder(
    objective: Objective, model: Terms, random: "np.random.Generator", probes: int = PROBES
) -> Terms:
    """The strongest rank-one term found in each fit's residual."""
    tensor, symmetry, fits = objective.tensor, objective.symmetry, len(model.weights)
    draws = random_start(objective.sizes, probes, 1, random)
    rows = {letter: unit_rows(draw).repeat(fits, axis=0) for letter, draw in draws.items()}
    for _ in range(POWER_STEPS):
        memo: dict = {}
        for letter in symmetry.letters:
            image = tensor.contract_but(letter, symmetry, rows, memo) / objective.norms
            shares = _overlaps(objective, rows, model.rows, letter) * model.weights[:, None]
            image -= shares @ model.rows[letter]
            rows[letter] = unit_rows(image)
    strengths = row_norms(image)
    best = np.arange(fits)[:, None], strengths.argmax(axis=1)[:, None]
    return Terms({letter: found[best] for letter, found in rows.items()}, strengths[best])


def exchange(model: Terms, energies: Array, newcomer: Terms) -> Factors:
    """The model's factors, with the newcomer in place of the weakest component."""
    is_weakest = np.arange(energies.shape[1]) == energies.argmin(axis=1)[:, None]
    return {
        letter: np.where(is_weakest[..., None], newcomer.rows[letter], rows)
        for letter, rows in model.rows.items()
    }


def _overlaps(objective: Objective, left: Factors, right: Factors, but: str = "") -> Array:
    """Inner products between two sets of terms, over every mode but one of the letter `but`."""
    product = np.ones(1)
    for letter, count in objective.symmetry.counts.items():
        cosines = left[letter] @ right[letter].mT
        for _ in range(count - (letter == but)):
            product = product * cosines
    return product
