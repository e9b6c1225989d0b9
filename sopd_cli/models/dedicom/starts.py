"""Where the search for a DEDICOM model begins.

The actors' factor lies near the leading subspace of all rows and columns together. A start is a
random basis of that subspace or, where the factor must be non-negative, the basis in which a few
well-separated actors each belong to one group alone. Given the factor, each slice has a least-
squares core. Its rows and columns size the scales, and the relations follow by least squares.

With enough slices the factor follows directly. The model's slices lie in a space with one matrix
Rₚₛ aₚaₛᵀ + Rₛₚ aₛaₚᵀ for each pair of groups, and unless some pair's relation is mutual, only the
sums of aₚaₚᵀ are symmetric there. Two such sums make a pencil whose eigenvectors are the aₚ.
"""

from math import comb

import numpy as np

from sopd_cli.algebra import batched, rowwise
from sopd_cli.algebra.arrays import TINY, Array, Factors, inner, unit_rows
from sopd_cli.algebra.multilinear import (
    improved_directions,
    on_modes,
    orthonormal_rows,
    singular_rows,
)
from sopd_cli.objectives.dedicom import ACTORS, RELATIONS, SCALES, DedicomObjective
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.partial import project_fits

POWER_STEPS = 3
SIZING_STEPS = 4
PENCILS = 8
RIDGE = 1e-13
FEW_GAPS = 0.85  # the least observed share at which filling them settles soon
FILLINGS, SETTLED = 12, 1e-4  # at most, until the squared misfit falls by less than this share
NEARLY_EXACT = 1e-5
OFF_THE_BOUND = 0.01  # of the mean entry, so that no part of a non-negative start begins dead


def actor_space(
    tensor: Tensor, pair: tuple[int, ...], size: int, random: np.random.Generator
) -> Array:
    """(1, size, actors) orthonormal rows, strongest first, by subspace iteration."""
    rows = random.standard_normal((1, size, tensor.shape[pair[0]]))
    for _ in range(POWER_STEPS):
        rows = _improved_space(tensor, pair, rows)
    return rows


def without_gaps(whole: DedicomObjective, space: Array) -> tuple[DedicomObjective, Array] | None:
    """The problem and the space once a dense tensor's gaps are filled, if their values settle.

    They come from the projection on the leading subspace, which holds every model of the rank.
    """
    from sopd_cli.models.drowning import has_room_to_refill
    from sopd_cli.tensors.misfit import filled

    tensor = given = whole.tensor
    if given.is_sparse or given.coverage < FEW_GAPS or not has_room_to_refill(given):
        return None
    space, earlier = space[:, : whole.rank], np.inf
    for _ in range(FILLINGS):
        bases = on_modes(space, whole.pair, len(given.shape))
        core = tensor.project(bases)
        misfit = tensor.norms[0] ** 2 - inner(core, core)[0]
        if earlier - misfit < SETTLED * misfit + NEARLY_EXACT**2 * given.norms[0] ** 2:
            is_bounded = whole.lowest is not None
            complete = DedicomObjective(tensor, whole.symmetry, whole.rank, nonnegative=is_bounded)
            return complete, space
        tensor, earlier = filled(given, core, bases), misfit
        space = _improved_space(tensor, whole.pair, space)
    return None


def _improved_space(tensor: Tensor, pair: tuple[int, ...], rows: Array) -> Array:
    return improved_directions(_both_sides(tensor, pair, rows), rows).rows


def _both_sides(tensor: Tensor, pair: tuple[int, ...], rows: Array) -> Array:
    """Each actor's row and column, projected on `rows`. One side is held twice at a time."""
    _, size, actors = rows.shape
    sides = np.empty((1, actors, 2, size * tensor.size // actors**2))
    for place, (mode, other) in enumerate((pair, pair[::-1])):
        side = tensor.project(on_modes(rows, (other,), len(tensor.shape))).swapaxes(1, mode + 1)
        sides[:, :, place].reshape(side.shape, copy=False)[...] = side
        del side
    return sides.reshape(1, actors, -1)


def rotations(space: Array, fits: int, random: np.random.Generator) -> Array:
    rank = space.shape[1]
    return orthonormal_rows(random.standard_normal((fits, rank, rank))) @ space


def pure_actors(space: Array, fits: int, random: np.random.Generator) -> Array:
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


def anywhere(
    space: Array, rank: int, fits: int, lowest: float | None, random: np.random.Generator
) -> Array:
    """Random factors in the whole of `space`, spare directions too, or else non-negative ones."""
    if lowest is None:
        return random.standard_normal((fits, rank, space.shape[1])) @ space
    return random.random((fits, rank, space.shape[2])) ** 2


def completed(objective: DedicomObjective, actors: Array) -> Factors:
    """Starts with these factors."""
    if objective.lowest is not None:
        actors = _off_the_bound(actors)
    actors = unit_rows(actors)
    cores = free_cores(objective, actors)
    scales = (_activity(cores) + 1e-30) ** 0.25
    relations = _relations(cores, scales)
    if objective.lowest is not None:
        relations = _off_the_bound(relations)
    return {ACTORS: actors, RELATIONS: relations, SCALES: scales}


def has_algebraic_start(objective: DedicomObjective) -> bool:
    """Whether the slices' span must hold two symmetric matrices."""
    return objective.rank > 1 and objective.slices >= comb(objective.rank, 2) + 2


def algebraic(objective: DedicomObjective, space: Array, random: np.random.Generator) -> Factors:
    """One start, which is the model itself where that is exact. `space` has `rank` rows."""
    rank, pairs = objective.rank, comb(objective.rank, 2)
    flat = free_cores(objective, space).reshape(1, rank * rank, -1)
    span = singular_rows(flat, min(pairs + rank, objective.slices)).reshape(-1, rank, rank)
    skew = (span - span.mT).reshape(len(span), -1)
    mixtures = batched.eigh((skew @ skew.T)[None])[1][0, :, : len(span) - pairs]
    sums = np.tensordot(mixtures.T, span + span.mT, 1)
    actors = unit_rows(_common_vectors(sums, random) @ space)
    actors *= np.copysign(1, (actors**3).sum(axis=2, keepdims=True))
    cores = free_cores(objective, actors)
    # The slice in which the least active group is most active shows every relation.
    showing = _activity(cores).min(axis=1).argmax()
    model = {RELATIONS: cores[..., showing]}
    for _ in range(2):
        scales = _scales(cores, model[RELATIONS])
        model = {SCALES: scales, RELATIONS: _relations(cores, scales)}
    if objective.lowest is None:
        return model | {ACTORS: actors}
    return completed(objective, actors)


def _common_vectors(sums: Array, random: np.random.Generator) -> Array:
    """(1, rank, rank) rows aₚ for symmetric Σ wₚ aₚaₚᵀ, from the pencil that suits all best."""
    first, second = np.tensordot(random.standard_normal((2, PENCILS, len(sums))), sums, 1)
    vectors = batched.eig(np.nan_to_num(batched.solve(first, second)))[1]
    duals = unit_rows((vectors.real + vectors.imag).mT)
    squares = (duals[:, None] @ sums @ duals.mT[:, None]) ** 2
    energies = squares.sum(axis=1)
    sizes = np.sqrt(energies.diagonal(0, 1, 2)) + TINY
    leaks = (energies / sizes[:, None] / sizes[..., None]).sum(axis=(1, 2))
    best = np.nan_to_num(leaks, nan=np.inf).argmin()
    return batched.inv(duals[best : best + 1]).mT


def scales_for(objective: DedicomObjective, model: Factors) -> Array:
    """Each slice's scales for a given factor and relations."""
    scales = _scales(free_cores(objective, model[ACTORS]), model[RELATIONS])
    return scales if objective.lowest is None else _off_the_bound(np.abs(scales))


def _scales(cores: Array, relations: Array) -> Array:
    """From cores that are near ddᵀ ∘ R.

    The signs are those of the leading eigenvector of core ∘ R. Each size then moves halfway to its
    least-squares value, by ratio, a few times.
    """
    overlaps, weights = cores * relations[..., None], relations**2
    overlaps, weights = overlaps + overlaps.swapaxes(1, 2), weights + weights.mT
    signs = np.copysign(1, batched.eigh(np.moveaxis(overlaps, -1, 1))[1][..., -1].mT)
    overlaps = np.abs(overlaps, out=overlaps)
    sizes = np.sqrt(overlaps.sum(axis=2) / (weights.sum(axis=2, keepdims=True) + TINY))
    for _ in range(SIZING_STEPS):
        sizes = np.sqrt(sizes * rowwise.multiply(overlaps, sizes) / (weights @ sizes**2 + TINY))
    return signs * sizes


def _activity(cores: Array) -> Array:
    """The energy of each group's row and column, (fits, rank, slices)."""
    return (cores**2).sum(axis=1) + (cores**2).sum(axis=2)


def _relations(cores: Array, scales: Array) -> Array:
    products = scales[:, :, None] * scales[:, None]
    return np.vecdot(products, cores) / (np.vecdot(products, products) + TINY)


def free_cores(objective: DedicomObjective, actors: Array) -> Array:
    """The least-squares core of each slice, (fits, rank, rank, slices)."""
    tensor = objective.tensor
    duals = batched.solve(batched.ridged(actors @ actors.mT, RIDGE), actors)
    cores = project_fits(tensor, on_modes(duals, objective.pair, len(tensor.shape)))
    return objective.as_slices(cores) / (objective.norm * tensor.coverage)


def _off_the_bound(values: Array) -> Array:
    return np.maximum(values, OFF_THE_BOUND * np.abs(values).mean(axis=(1, 2), keepdims=True))
