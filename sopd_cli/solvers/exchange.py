"""Evidence that a fit is the best one, and the move to make where it isn't.

A poor local minimum has left a true component in its residual and spent one of its own on little.
So what each component is worth is compared with the whole residual, and with the strongest term
that the residual offers (`probes`). If the weakest component far outweighs the residual, or that is
noise and the component outweighs the best term of noise, the fit is convincing. If the term
outweighs the component, exchanging them gives a promising new start.

At too high a rank, several components may share the work of one, and each then seems indispensable.
The model's own spectrum shows that fewer would do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.probes import Terms, as_terms, own_energies, remainders, spanned
from sopd_cli.tensors.base import Tensor

PROBES = 6
POWER_STEPS = 6
# A sound component explains this many times the whole residual or, if that is noise, its best term.
TOTAL_MARGIN, NOISE_MARGIN = 3.0, 12.0
NOISE_SPREAD = 1.5  # a term up to this many times the expected best of noise may still be noise
CANCELLING_SIZE = 5.0  # a component this many times the tensor is never sound
NEGLIGIBLE = 3e-4  # of the squared error: fitting this much noise better isn't worth a search
FIRM_SHARE = 0.8  # of a mode's directions; a nearly square factor's last ones are always faint


class Evidence(NamedTuple):
    is_convincing: Array
    is_noise: Array  # whether the residual offers no more than white noise would
    is_outweighed: Array  # whether it offers more than the weakest component explains
    needed: Array  # how many components fit more than noise
    strong: Array  # how many stand far above it
    model: Terms
    energies: Array  # (fits, rank)
    newcomers: Terms  # from the residual, strongest first


def noise_share(tensor: Tensor, symmetry: Symmetry) -> float:
    """The share of white noise that its best term explains: about three entries per unknown."""
    entries = symmetry.dimension(tensor.shape) * tensor.coverage
    return 3 * sum(symmetry.sizes(tensor.shape).values()) / entries


def examine(
    objective: Objective,
    factors: Factors,
    errors: Array,
    noise_share: float,
    random: Callable[[], np.random.Generator],
) -> Evidence:
    """Weigh each fit against its residual. The errors and `noise_share` are the whole tensor's."""
    model = as_terms(objective, factors)
    energies, squares = own_energies(objective, model), errors[:, None] ** 2
    total, noise = np.abs(squares - objective.lost[:, None]), noise_share * squares
    rank, sizes = energies.shape[1], objective.sizes
    # A core holds only a little of the noise, which may still hide a component from it.
    floor = np.minimum(TOTAL_MARGIN * squares, NOISE_MARGIN * noise)
    directions = spanned(objective, model, NOISE_SPREAD * np.minimum(noise, squares / 10))
    is_redundant = are_too_few(objective, directions, rank)
    above_noise = (energies > NOISE_SPREAD * noise).sum(axis=1)
    needed = np.minimum(np.where(is_redundant, directions, rank), above_noise)
    is_strong = energies > floor
    counts = needed, is_strong.sum(axis=1)
    is_strong &= (np.abs(model.weights) < CANCELLING_SIZE) & ~is_redundant[:, None]
    # Above the dimension the others can nearly make up for a missing term, so little is left of it.
    is_crowded = rank > max(sizes[letter] for letter in objective.letters)
    is_sound = (is_strong & (energies > TOTAL_MARGIN * total) & (not is_crowded)) | (squares == 0)
    if is_sound.all():
        certain = is_sound[:, 0]
        return Evidence(certain, certain, ~certain, *counts, model, energies, model)
    newcomers = remainders(objective, model, random(), PROBES, POWER_STEPS)
    offered = newcomers.weights[:, 0] ** 2
    is_noise = offered <= NOISE_SPREAD * noise[:, 0]
    is_trifle = noise_share * np.maximum(rank - needed, 1) < NEGLIGIBLE
    is_convincing = is_sound.all(axis=1) | (is_noise & (is_strong.all(axis=1) | is_trifle))
    is_outweighed = is_crowded | (offered > energies.min(axis=1))
    return Evidence(is_convincing, is_noise, is_outweighed, *counts, model, energies, newcomers)


def are_too_few(objective: Objective, directions: Array, rank: int) -> Array:
    """Whether models that span so many directions could do with fewer components."""
    return directions < min(rank, int(FIRM_SHARE * max(objective.sizes.values())) - 1)


def exchanged(model: Terms, energies: Array, newcomers: Factors, count: int = 1) -> Factors:
    """The model with so many of its weakest components replaced by the strongest newcomers."""
    fits, weakest = np.arange(len(energies))[:, None], np.argsort(energies, axis=1)[:, :count]
    factors = {letter: rows.copy() for letter, rows in model.rows.items()}
    for letter, rows in factors.items():
        rows[fits, weakest] = newcomers[letter][:, :count]
    return factors


def swapped(model: Terms, energies: Array, newcomers: Factors, count: int) -> Factors:
    """Copies of one model, each with one component replaced: weak ones first, by strong terms."""
    weakest, terms = np.argsort(energies[0]), next(iter(newcomers.values())).shape[1]
    pairs = sorted(np.ndindex(len(weakest), terms), key=lambda pair: pair[0] + 2 * pair[1])
    old, new = np.transpose(pairs[:count])
    factors = {letter: rows.repeat(len(old), axis=0) for letter, rows in model.rows.items()}
    for letter, rows in factors.items():
        rows[np.arange(len(old)), weakest[old]] = newcomers[letter][0, new]
    return factors
