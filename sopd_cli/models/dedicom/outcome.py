"""From the best fit to a result in canonical form, and back to a tensor.

The factor has unit columns and each column of scales has a mean square of 1, so the relations carry
the data's units. Signs make the factor's largest entries positive, and the scales as positive as
they can be. Groups are ordered by their part in the model. The factor of a single matrix is
determined only as a subspace, so unless it is non-negative it is made orthonormal, with RRᵀ + RᵀR
diagonal.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, leading_signs, row_norms, unit_rows
from sopd_cli.algebra.multilinear import expanded, orthonormal_rows, singular_rows
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.objectives.dedicom import (
    ACTORS,
    RELATIONS,
    SCALES,
    DedicomObjective,
    dedicom_form,
    term_sizes,
)
from sopd_cli.objectives.tucker_form import own_pulls
from sopd_cli.solvers.journal import STATUS_NAMES
from sopd_cli.solvers.loop import Fits
from sopd_cli.status import DEGENERATE_SIZE, Status

MIXABLE = 25  # times the noise in one group's scales; a fit turns mixable groups to gather it
EMPTY = 1e-10  # a group's part in the model, relative to the tensor


def build(problem: Problem, best: Fits, nonnegative: bool) -> Result:
    tensor, symmetry = problem.given, problem.symmetry
    unknowns = dict(best.factors)
    actors, slices = symmetry.shared[0], (*symmetry.unshared, "slice")[0]
    if unknowns[SCALES].shape[2] == 1:
        unknowns = _without_scales(unknowns, nonnegative)
    unknowns = canonical(unknowns, (problem.unobserved or {}).get(slices, np.arange(0)))
    rank = unknowns[ACTORS].shape[1]
    error = DedicomObjective(tensor, symmetry, rank).final_error(unknowns)
    is_unsound = is_degenerate(unknowns, np.array([error]), tensor.coverage)[0]
    norm = float(tensor.norms[0]) * float(tensor.units[0])
    relations = unknowns[RELATIONS][0] * norm
    if not np.isfinite(relations).all():
        raise SopdError("the tensor's norm or relations exceed the range of float64; scale it down")
    columns = {actors: unknowns[ACTORS][0].T.copy(), slices: unknowns[SCALES][0].T.copy()}
    columns = problem.blank_unobserved(columns)
    warnings = list(problem.warnings)
    if norm:
        warnings += _empty_groups(unknowns)
    if tensor.has_gaps:
        warnings += _about_gaps(problem, unknowns, error)
    if not is_unsound:
        warnings += _inflated(unknowns, tensor.coverage)
    if rank > 1 and unknowns[SCALES].shape[2] > 1 and not (is_unsound or nonnegative):
        warnings += _mixable(unknowns, error**2 / tensor.observed_count)
    return Result(
        model="dedicom",
        symmetry=symmetry.spec,
        shape=tensor.shape,
        factors={actors: columns[actors]},
        arrays={RELATIONS: relations, SCALES: columns[slices]},
        axes={RELATIONS: ("component", "component"), SCALES: (slices, "component")},
        relative_error=error,
        status=str(STATUS_NAMES[Status.DEGENERATE.code if is_unsound else best.status[0]]),
        norm=norm,
        labels=problem.labels,
        warnings=warnings,
    )


def is_degenerate(unknowns: Factors, errors: Array, coverage: float = 1.0) -> Array:
    model_sizes = np.sqrt(np.abs(1 - errors**2) / coverage)
    return term_sizes(unknowns).max(axis=(1, 2)) > DEGENERATE_SIZE * model_sizes + 1e-6


def canonical(unknowns: Factors, unobserved_slices: Array) -> Factors:
    actors, scales = unknowns[ACTORS], unknowns[SCALES].copy()
    scales[..., unobserved_slices] = 0
    lengths = row_norms(actors) * leading_signs(actors)
    spreads = np.sqrt((scales**2).sum(axis=2) / (scales.shape[2] - len(unobserved_slices)))
    actors = actors / (lengths + TINY)[..., None]
    actors = np.where(lengths[..., None] == 0, np.eye(1, actors.shape[2]), actors)
    scales = scales / (spreads + TINY)[..., None]
    # A slice's scales may all change sign at once, which leaves this direction where it is.
    direction = singular_rows(scales, 1)
    signs = np.where(direction * leading_signs(direction)[..., None] < -1e-9, -1, 1)[:, 0]
    scales = scales * signs[..., None]
    scales *= np.where(np.abs(direction) @ scales < 0, -1, 1)
    units = lengths * spreads * signs
    relations = units[:, None] * unknowns[RELATIONS] * units[..., None]
    parts = _group_parts({ACTORS: actors, RELATIONS: relations, SCALES: scales})
    order = np.argsort(-parts, kind="stable")
    return {
        ACTORS: actors[:, order],
        RELATIONS: relations[:, order][:, :, order],
        SCALES: scales[:, order] + 0.0,  # no negative zeros
    }


def _without_scales(unknowns: Factors, nonnegative: bool) -> Factors:
    actors, scales = unknowns[ACTORS], unknowns[SCALES]
    relations = scales * unknowns[RELATIONS] * scales.mT
    if not nonnegative:
        basis = orthonormal_rows(actors)
        change = basis @ actors.mT
        relations = change @ relations @ change.mT
        turn = singular_rows(np.concatenate([relations, relations.mT], axis=2), len(change[0]))
        actors, relations = turn @ basis, turn @ relations @ turn.mT
    return {ACTORS: actors, RELATIONS: relations, SCALES: np.ones_like(scales)}


def _group_parts(unknowns: Factors) -> Array:
    energies = term_sizes(unknowns)[0] ** 2
    return np.sqrt(energies.sum(axis=0) + energies.sum(axis=1))


def _empty_groups(unknowns: Factors) -> list[str]:
    parts = _group_parts(unknowns)
    if not (empty := int((parts < EMPTY).sum())):
        return []
    return [
        f"{empty} of the {len(parts)} groups have no relations and add nothing to the model; "
        "lower --rank, or check that the data suits any constraint."
    ]


def _about_gaps(problem: Problem, unknowns: Factors, error: float) -> list[str]:
    from sopd_cli.models.gaps import caveats, oversize

    core, bases = dedicom_form(unknowns, problem.symmetry)
    size = oversize(problem, np.sqrt(abs(np.vdot(core, own_pulls(core, bases)[0].core))), error)
    rank, sizes = len(unknowns[ACTORS][0]), problem.observed_sizes
    actors = sizes[problem.symmetry.shared[0]]
    slices = sum(sizes.values()) - actors
    free = rank * (actors + (rank + slices - 2) * (slices > 1))
    return caveats(problem, dict.fromkeys(sizes, rank), problem.given.observed_count - free, size)


def _inflated(unknowns: Factors, coverage: float) -> list[str]:
    """A relation that would dwarf the tensor at ordinary scales."""
    sizes = np.abs(unknowns[RELATIONS][0]) * np.sqrt(unknowns[SCALES].shape[2] * coverage)
    if sizes.max() <= DEGENERATE_SIZE:
        return []
    first, second = (int(place) + 1 for place in np.unravel_index(sizes.argmax(), sizes.shape))
    return [
        f"Groups {first} and {second} are seldom active in the same slice, so their relation has "
        "grown huge and its size means nothing; read it only as multiplied by both groups' scales."
    ]


def _mixable(unknowns: Factors, variance: float) -> list[str]:
    """Groups whose scales are proportional, to within noise, mix like those of a matrix."""
    scales, energies = unknowns[SCALES][0], _group_parts(unknowns) ** 2
    if (slices := np.count_nonzero(scales.any(axis=0))) <= 2:
        return [
            "Two slices don't determine the groups, so other mixtures of them may fit as well; "
            "interpret the space that they span, or give more slices."
        ]
    is_present, scales = energies > EMPTY**2, unit_rows(scales)
    at_stake = (1 - (scales @ scales.T) ** 2) * np.minimum.outer(energies, energies)
    at_stake[~np.triu(np.outer(is_present, is_present), 1)] = np.inf
    if at_stake.min() > MIXABLE * variance * (slices + 3 * np.sqrt(2 * slices)) + 1e-14:
        return []
    first, second = np.add(divmod(at_stake.argmin(), len(at_stake)), 1)
    return [
        f"Groups {first} and {second} rise and fall together over the slices, so mixtures of them "
        "fit as well; interpret the space that they span, or give --nonnegative."
    ]


def unknowns_of(result: Result) -> Factors:
    """A result's arrays in the solvers' layout, with one fit per tensor."""
    member = slice(None) if result.each else None
    (actors,) = result.factors.values()
    return {
        ACTORS: actors[member].mT,
        RELATIONS: result.arrays[RELATIONS][member],
        SCALES: result.arrays[SCALES][member].mT,
    }


def form_of(result: Result) -> tuple[Array, list[Array | None]]:
    return dedicom_form(unknowns_of(result), parse_symmetry(result.symmetry))


def rebuild(result: Result) -> Array:
    stack = expanded(*form_of(result))
    return stack if result.each else stack[0]
