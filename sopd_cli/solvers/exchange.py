"""Evidence that a fit is the best one, and the move to make where it isn't.

A poor local minimum has left a true component in its residual and spent one of its own on little.
So two energies are compared. What component r alone explains is the rise in squared error if it
were removed and the other weights refitted: wᵣ² / (G⁻¹)ᵣᵣ, for the Gram matrix G of the unit
components. A close neighbour could also move to make up for it, so that is discounted by the
squared sine between them. What the residual still offers is the square of its strongest rank-one
term, found by a few power steps from several directions. If the weakest component far outweighs
that term, the fit is convincing. If the term outweighs the component, exchanging them gives a
promising new start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, row_norms, unit_rows
from sopd_cli.algebra.trees import take
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.complete import invert_gram
from sopd_cli.solvers.starts import random_start

PROBES = 6
POWER_STEPS = 6
# A sound component explains this many times the whole residual or, if that is noise, its best term.
TOTAL_MARGIN, NOISE_MARGIN = 3.0, 12.0
NOISE_SPREAD = 2  # a term up to this many times the expected best of noise may still be noise
CANCELLING_SIZE = 5.0  # a component this many times the tensor is never sound
NEGLIGIBLE = 3e-4  # of the squared error: fitting this much noise better isn't worth a search
SPLIT_PULL = 3.0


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
    gram = overlaps(objective, model.rows, model.rows)
    closest = np.abs(gram - np.eye(gram.shape[-1])).max(axis=-1)
    return model.weights**2 / invert_gram(gram).diagonal(0, 1, 2) * (1 - closest**2)


def remainders(
    objective: Objective, model: Terms, random: "np.random.Generator", probes: int, steps: int
) -> Terms:
    """The rank-one terms of each fit's residual that power steps from random directions reach."""
    tensor, symmetry, fits = objective.tensor, objective.symmetry, len(model.weights)
    draws = random_start(objective.sizes, probes, 1, random)
    rows = {letter: unit_rows(draw).repeat(fits, axis=0) for letter, draw in draws.items()}
    for _ in range(steps):
        memo: dict = {}
        for letter in symmetry.letters:
            image = tensor.contract_but(letter, symmetry, rows, memo) / objective.norms
            shares = overlaps(objective, rows, model.rows, letter) * model.weights[:, None]
            image -= shares @ model.rows[letter]
            rows[letter] = unit_rows(image)
    strengths = row_norms(image)
    order = np.arange(fits)[:, None], np.argsort(-strengths, axis=1)
    return Terms(take(rows, order), strengths[order])


class Evidence(NamedTuple):
    is_convincing: Array
    is_noise: Array  # whether the residual offers no more than white noise would
    is_outweighed: Array  # whether it offers more than the weakest component explains
    model: Terms
    energies: Array  # (fits, rank), infinite for a component that is beyond doubt
    newcomers: Terms  # from the residual, strongest first


def noise_share(objective: Objective) -> float:
    """The share of white noise that its best term explains: about three entries per unknown."""
    entries = objective.symmetry.dimension(objective.tensor.shape) * objective.tensor.coverage
    return 3 * sum(objective.sizes.values()) / entries


def examine(
    objective: Objective,
    factors: Factors,
    errors: Array,
    noise_share: float,
    random: Callable[[], "np.random.Generator"],
) -> Evidence:
    """Weigh each fit against its residual. The errors and `noise_share` are the whole tensor's."""
    model = as_terms(objective, factors)
    energies, squares = own_energies(objective, model), errors[:, None] ** 2
    total, noise = np.abs(squares - objective.lost[:, None]), noise_share * squares
    # A core holds only a little of the noise, which may still hide a component from it.
    floor = np.minimum(TOTAL_MARGIN * squares, NOISE_MARGIN * noise)
    is_bounded = np.abs(model.weights) < CANCELLING_SIZE
    # Above the dimension the others can nearly make up for a missing term, so little is left of it.
    is_crowded = energies.shape[1] > max(objective.sizes[letter] for letter in objective.letters)
    is_strong = energies > np.maximum(TOTAL_MARGIN * total, floor)
    is_sound = (is_bounded & is_strong & (not is_crowded)) | (squares == 0)
    if is_sound.all():
        certain = is_sound[:, 0]
        return Evidence(certain, certain, ~certain, model, energies, model)
    newcomers = remainders(objective, model, random(), PROBES, POWER_STEPS)
    offered = newcomers.weights[:, :1] ** 2
    is_noise = offered <= NOISE_SPREAD * noise
    is_sound |= is_bounded & is_noise & (energies > floor)
    at_stake = noise * (~is_sound).sum(axis=1, keepdims=True)
    is_convincing = is_sound.all(axis=1) | (is_noise & (at_stake < NEGLIGIBLE * squares))[:, 0]
    is_outweighed = is_crowded | (offered[:, 0] > energies.min(axis=1))
    energies = np.where(is_sound, np.inf, energies)
    return Evidence(is_convincing, is_noise[:, 0], is_outweighed, model, energies, newcomers)


def exchanged(
    evidence: Evidence, share: float = 0.0, first: int = 0, split: bool = False
) -> Factors:
    """The model with that share of its doubtful components replaced, or else the weakest.

    The newcomers take their places, from the `first` on. With `split` they are pulled towards the
    strong components, any of which may be two that have merged.
    """
    model, newcomers = evidence.model, evidence.newcomers
    fits, rank = np.arange(len(model.weights))[:, None], model.weights.shape[1]
    by_weakness = np.argsort(evidence.energies, axis=1, kind="stable")
    places = np.argsort(by_weakness, axis=1)
    doubtful = np.isfinite(evidence.energies).sum(axis=1, keepdims=True)
    is_replaced = places < np.maximum(share * doubtful, 1)
    parents = by_weakness[fits, rank - 1 - (places + first) % np.maximum(rank - doubtful, 1)]
    factors = {}
    for letter, rows in model.rows.items():
        fresh = newcomers.rows[letter][fits, (places + first) % newcomers.weights.shape[1]]
        if split:
            fresh = fresh + SPLIT_PULL * rows[fits, parents]
        factors[letter] = np.where(is_replaced[..., None], fresh, rows)
    return factors


def overlaps(objective: Objective, left: Factors, right: Factors, but: str = "") -> Array:
    """Inner products between two sets of terms, over every mode but one of the letter `but`."""
    product = np.ones(1)
    for letter, count in objective.symmetry.counts.items():
        cosines = left[letter] @ right[letter].mT
        for _ in range(count - (letter == but)):
            product = product * cosines
    return product
