"""Rank-one terms of a model and of its residual, and the energy that each is worth.

A term's worth is the squared error that it alone removes, once the other components have adapted.
They can absorb whatever differs from one of them in a single mode. So a term at an angle θ to a
component, in each of N modes, keeps only the share

    1 − cos²ᴺθ − N sin²θ cos²ᴺ⁻²θ

of its square. For a component of the model, the weights' part of that is known exactly: removing it
and refitting them costs wᵣ² / (G⁻¹)ᵣᵣ, where G is the Gram matrix of the unit components.

The residual's terms are found by power steps. Plain ones are chaotic on symmetric noise, so a
shared letter's are shifted, and all have momentum. They miss a term that lies close to a component,
since little of it is left in the residual. Some probes are therefore held at a small angle to a
component, and turn only around it, which finds the best way to split that component in two.
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors, are_repeats, row_norms, unit_rows
from sopd_cli.algebra.trees import take
from sopd_cli.objectives.base import WEIGHTS, Objective, shifted
from sopd_cli.objectives.complete import invert_gram
from sopd_cli.solvers.starts import random_start
from sopd_cli.tensors.packed import packed

MOMENTUM = 0.4
SPLIT_ANGLE = 0.45
SAME_TERM = 0.7  # the cosine from which two probes count as one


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
    """What each component is worth, (fits, rank)."""
    gram = overlaps(objective, model.rows, model.rows)
    by_weights = model.weights**2 / invert_gram(gram).diagonal(0, 1, 2)
    return by_weights * beyond_neighbours(objective, gram)


def beyond_neighbours(objective: Objective, gram: Array) -> Array:
    """Of a component's worth by weights, the share that remains once the nearest one may turn."""
    closest = np.abs(gram - np.eye(gram.shape[-1])).max(axis=-1)
    return _unabsorbed(objective, closest) / np.maximum(1 - closest**2, 1e-12)


def spanned(objective: Objective, model: Terms, floor: Array) -> Array:
    """How many directions of a mode hold more of each model than `floor`, at most.

    No fewer components could come that close to the model. This sees through a group of them
    that only together make up one term, where each alone seems indispensable.
    """
    counts = np.zeros(len(floor), int)
    for letter, rows in model.rows.items():
        weighted = rows * model.weights[..., None]
        others = overlaps(objective, model.rows, model.rows, letter)
        energies = batched.eigvals(weighted @ weighted.mT @ others).real
        counts = np.maximum(counts, (energies > floor).sum(axis=1))
        if counts.min() == rows.shape[1]:
            break
    return counts


def remainders(
    objective: Objective,
    model: Terms,
    random: np.random.Generator,
    probes: int,
    steps: int,
    splits: bool = False,
) -> Terms:
    """Terms of each fit's residual, strongest first, with the roots of their worth as weights.

    With `splits`, one probe per component joins those from random directions. A term that repeats
    a stronger one has weight zero.
    """
    symmetry, fits = objective.symmetry, len(model.weights)
    tensor = packed(objective.tensor, symmetry)
    width = probes + splits * model.weights.shape[1]

    def held(letter: str, rows: Array) -> Array:
        if splits:
            rows[:, probes:] = _at_an_angle(model.rows[letter], rows[:, probes:])
        return unit_rows(rows)

    draws = random_start(objective.sizes, width, 1, random)
    rows = {letter: held(letter, draw.repeat(fits, axis=0)) for letter, draw in draws.items()}
    earlier = dict(rows)
    for _ in range(steps):
        memo: dict = {}
        for letter, count in symmetry.counts.items():
            image = tensor.contract_but(letter, symmetry, rows, memo) / objective.norms
            shares = overlaps(objective, rows, model.rows, letter) * model.weights[:, None]
            image -= shares @ model.rows[letter]
            old, strengths = rows[letter], np.vecdot(image, rows[letter])
            ascent = image / np.copysign(row_norms(image) + 1e-150, strengths)[..., None]
            ascent = unit_rows(shifted(ascent, old, count))
            rows[letter] = held(letter, ascent + MOMENTUM * (old - earlier[letter]))
            earlier[letter] = old
    rows[letter] = old  # the last rows that were measured
    closest = np.abs(overlaps(objective, rows, model.rows)).max(axis=-1, initial=0)
    worths = np.abs(strengths) / np.sqrt(np.maximum(_unabsorbed(objective, closest), 0.02))
    rows, worths = _strongest_first(Terms(rows, worths))
    is_repeat = are_repeats(overlaps(objective, rows, rows), SAME_TERM)
    return _strongest_first(Terms(rows, np.where(is_repeat, 0, worths)))


def overlaps(objective: Objective, left: Factors, right: Factors, but: str = "") -> Array:
    """Inner products between two sets of terms, over every mode but one of the letter `but`."""
    product = np.ones(1)
    for letter, count in objective.symmetry.counts.items():
        cosines = left[letter] @ right[letter].mT
        for _ in range(count - (letter == but)):
            product = product * cosines
    return product


def _unabsorbed(objective: Objective, overlap: Array) -> Array:
    """The share of a term's square that a component with this overlap can't absorb."""
    order = objective.symmetry.order
    squared_cosine = np.minimum(overlap, 1) ** (2 / order)
    return np.abs(1 - squared_cosine ** (order - 1) * (order - (order - 1) * squared_cosine))


def _at_an_angle(anchors: Array, rows: Array) -> Array:
    across = unit_rows(rows - np.vecdot(rows, anchors)[..., None] * anchors)
    return anchors + np.tan(SPLIT_ANGLE) * across


def _strongest_first(terms: Terms) -> Terms:
    fits = np.arange(len(terms.weights))[:, None]
    return take(terms, (fits, np.argsort(-terms.weights, axis=1, kind="stable")))
