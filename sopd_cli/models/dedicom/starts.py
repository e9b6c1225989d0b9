"""Where the search for a DEDICOM model begins.

The actors' factor lies near the leading subspace of all rows and columns together. A start is a
random basis of that subspace or, where the factor must be non-negative, the basis in which a few
well-separated actors each belong to one group alone. Given the factor, each slice has a least-
squares core. Its rows and columns size the scales, and the relations follow by least squares.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, Factors, unit_rows
from sopd_cli.algebra.multilinear import improved_directions, on_modes, orthonormal_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.objectives.dedicom import ACTORS, RELATIONS, SCALES, DedicomObjective
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.partial import project_fits

POWER_STEPS = 3
OFF_THE_BOUND = 0.01  # of the mean entry, so that no part of a non-negative start begins dead


def actor_space(
    tensor: Tensor, pair: tuple[int, ...], size: int, random: "np.random.Generator"
) -> Array:
    """(1, size, actors) orthonormal rows, strongest first, by subspace iteration."""
    rows = random.standard_normal((1, size, tensor.shape[pair[0]]))
    for _ in range(POWER_STEPS):
        sides = [
            unfold(tensor.project(on_modes(rows, (other,), len(tensor.shape))), [mode])
            for mode, other in (pair, pair[::-1])
        ]
        rows = improved_directions(np.concatenate(sides, axis=2), rows).rows
    return rows


def rotations(space: Array, fits: int, random: "np.random.Generator") -> Array:
    rank = space.shape[1]
    return orthonormal_rows(random.standard_normal((fits, rank, rank))) @ space


def pure_actors(space: Array, fits: int, random: "np.random.Generator") -> Array:
    """Non-negative factors. Actors are drawn by how far they lie from those drawn before."""
    rank = space.shape[1]
    rest, chosen = space.repeat(fits, axis=0), np.empty((fits, rank, rank))
    for place in range(rank):
        distances = np.log(np.einsum("frn,frn->fn", rest, rest) + TINY)
        picks = (2 * distances + random.gumbel(size=distances.shape)).argmax(axis=1)
        chosen[:, :, place] = space[0, :, picks]
        direction = unit_rows(rest[np.arange(fits), :, picks])[..., None]
        rest -= direction * (direction.mT @ rest)
    return batched.solve(chosen + 1e-9 * np.eye(rank), space.repeat(fits, axis=0))


def completed(objective: DedicomObjective, actors: Array) -> Factors:
    """Starts with these factors."""
    if objective.lowest is not None:
        actors = _off_the_bound(actors)
    actors = unit_rows(actors)
    cores = _free_cores(objective, actors)
    scales = ((cores**2).sum(axis=1) + (cores**2).sum(axis=2) + 1e-30) ** 0.25
    products = scales[:, :, None] * scales[:, None]
    relations = np.vecdot(products, cores) / np.vecdot(products, products)
    if objective.lowest is not None:
        relations = _off_the_bound(relations)
    return {ACTORS: actors, RELATIONS: relations, SCALES: scales}


def scales_for(objective: DedicomObjective, model: Factors) -> Array:
    """Each slice's scales for a given factor and relations, from cores that are near ddᵀ ∘ R.

    The signs are those of the leading eigenvector of core ∘ R, and the sizes follow its rows.
    """
    cores, relations = _free_cores(objective, model[ACTORS]), model[RELATIONS][..., None]
    overlaps, weights = (own + own.swapaxes(1, 2) for own in (cores * relations, relations**2))
    leading = batched.eigh(np.moveaxis(overlaps, -1, 1))[1][..., -1].mT
    ratios = np.abs(overlaps).sum(axis=2) / (weights.sum(axis=2) + TINY)
    return np.copysign(np.sqrt(ratios), leading)


def _free_cores(objective: DedicomObjective, actors: Array) -> Array:
    """The least-squares core of each slice, (fits, rank, rank, slices)."""
    tensor = objective.tensor
    duals = batched.solve(actors @ actors.mT + 1e-6 * np.eye(objective.rank), actors)
    cores = project_fits(tensor, on_modes(duals, objective.pair, len(tensor.shape)))
    return objective.as_slices(cores) / (objective.norm * tensor.coverage)


def _off_the_bound(values: Array) -> Array:
    return np.maximum(values, OFF_THE_BOUND * np.abs(values).mean(axis=(1, 2), keepdims=True))
