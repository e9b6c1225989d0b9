"""From the best fits to a result in canonical form, and back to a tensor.

A Tucker model is the same under any rotation of a factor that the core undoes. The canonical one
makes the core's slices along each mode orthogonal and of descending norm, as in the HOSVD, and each
column's entry of largest magnitude positive.
"""

import numpy as np

from sopd_cli.algebra.arrays import (
    EPSILON,
    ERROR_DIGITS,
    TINY,
    Array,
    Factors,
    by_member,
    inner,
    leading_signs,
)
from sopd_cli.algebra.multilinear import (
    fibres,
    multilinear,
    orthonormal_rows,
    rotated,
    singular_directions,
)
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.hosvd import stored_numbers
from sopd_cli.objectives.tucker import CORE
from sopd_cli.solvers.journal import STATUS_NAMES
from sopd_cli.solvers.loop import Fits
from sopd_cli.status import DEGENERATE_SIZE, Status
from sopd_cli.tensors.dense import symmetrize

UNUSED = 1e-13  # a slice of the core this small, relative to the core, is rounding


def build(problem: Problem, best: Fits, stated: dict[str, int], each: bool) -> Result:
    given, symmetry = problem.given, problem.symmetry
    model = best.factors
    for letter, rank in stated.items():
        if model[letter].shape[1] < rank:
            model = _padded(model, letter, symmetry.modes[letter][0], rank)
    if problem.unobserved is not None:  # such a fit is of T / ‖T‖, with any factors
        model = {name: values.copy() for name, values in model.items()}
        for letter, rows in problem.unobserved.items():
            model[letter][..., rows] = 0
        model = orthonormalised(symmetry, model | {CORE: model[CORE] * given.norms[0]})
    core, factors, energies = canonical(symmetry, model)
    errors, statuses = _true_errors(problem, core, factors), STATUS_NAMES.take(best.status)
    ranks = {letter: rows.shape[1] for letter, rows in factors.items()}
    sizes = dict(zip(symmetry.spec, given.shape, strict=True))
    warnings = problem.warnings + ([] if each else _unused_vectors(energies))
    if given.has_gaps:
        from sopd_cli.models import gaps

        size = gaps.oversize(problem, np.linalg.norm(core) / (given.norms[0] + TINY), errors[0])
        spare = given.distinct_count(symmetry) - free_numbers(problem, ranks)
        warnings += gaps.caveats(problem, ranks, spare, size)
        statuses = np.where(size > DEGENERATE_SIZE, Status.DEGENERATE.value, statuses)
    core, norms = (core.T * given.units).T, given.norms * given.units
    if np.inf in norms.tolist():
        raise SopdError("the tensor's norm exceeds the range of float64; scale it down")
    member = slice(None) if each else 0
    return Result(
        model="tucker",
        symmetry=symmetry.spec,
        shape=given.shape,
        factors=problem.blank_unobserved(
            {letter: rows.mT[member].copy() for letter, rows in factors.items()}
        ),
        arrays={CORE: np.ascontiguousarray(core[member])},
        axes={CORE: tuple([f"component_{letter}" for letter in symmetry.spec])},
        relative_error=errors if each else errors.item(),
        status=statuses if each else statuses.item(),
        norm=norms if each else norms.item(),
        details={"compression_ratio": given.size / float(stored_numbers(symmetry, sizes, ranks))},
        labels=problem.labels,
        warnings=warnings,
    )


def free_numbers(problem: Problem, ranks: dict[str, int]) -> int:
    """Those of a core with the symmetry, and of each letter's subspace."""
    symmetry, sizes = problem.symmetry, problem.observed_sizes
    core = symmetry.dimension([ranks[letter] for letter in symmetry.spec])
    return core + sum(rank * max(sizes[letter] - rank, 0) for letter, rank in ranks.items())


def _padded(model: Factors, letter: str, mode: int, rank: int) -> Factors:
    """With further rows for an unshared letter, which the core doesn't use."""
    rows, core = model[letter], model[CORE]
    widths = np.zeros((core.ndim, 2), int)
    widths[mode + 1, 1] = extra = rank - rows.shape[1]
    rows = orthonormal_rows(np.pad(rows, ((0, 0), (0, extra), (0, 0))))
    return model | {letter: rows, CORE: np.pad(core, widths)}


def orthonormalised(symmetry: Symmetry, model: Factors) -> Factors:
    bases = {letter: orthonormal_rows(model[letter]) for letter in symmetry.letters}
    changes = [bases[letter] @ model[letter].mT for letter in symmetry.spec]
    return bases | {CORE: multilinear(model[CORE], changes)}


def canonical(symmetry: Symmetry, model: Factors) -> tuple[Array, Factors, Factors]:
    """The core, the factors, and by letter the squared norms of the core's slices."""
    core, turns, energies = model[CORE], {}, {}
    factors = {letter: model[letter] for letter in symmetry.letters}
    alike: dict[tuple[int, ...], list[str]] = {}  # letters of one shape share each call
    for letter, rows in factors.items():
        alike.setdefault(rows.shape, []).append(letter)
    for (fits, rank, _), letters in alike.items():
        slices = np.concatenate([fibres(core, symmetry.modes[letter][0]) for letter in letters])
        rows = np.concatenate([factors[letter] for letter in letters])
        turn, energy, _ = singular_directions(slices, rank)
        rows = turn @ rows
        signs = leading_signs(rows)[..., None]
        turn, rows = signs * turn, signs * rows
        for place, letter in enumerate(letters):
            own = slice(place * fits, (place + 1) * fits)
            turns[letter], factors[letter], energies[letter] = turn[own], rows[own], energy[own]
    core = rotated(core, [turns[letter] for letter in symmetry.spec])
    return symmetrize(core, symmetry), factors, energies


def _true_errors(problem: Problem, core: Array, factors: Factors) -> Array:
    """By Pythagoras where rounding can't have touched that figure, which saves a pass."""
    given = problem.given
    members = by_member(inner(core, core), given.norms)
    squares = [norm and 1 - energy / norm / norm for energy, norm in members]
    if ERROR_DIGITS * min(squares) > 2 * EPSILON and not given.has_gaps:
        return np.sqrt(squares)
    bases = [factors[letter] for letter in problem.symmetry.spec]
    return np.sqrt(given.tucker_residual_squares(core, bases)) / (given.norms + TINY)


def _unused_vectors(energies: Factors) -> list[str]:
    warnings = []
    for letter, own in sorted(energies.items()):
        slices = own.tolist()[0]
        floor = UNUSED**2 * sum(slices)
        if slices[-1] <= floor < slices[0]:
            used = sum(energy > floor for energy in slices)
            warnings.append(
                f"The core uses only {used} of the {len(slices)} columns of factor '{letter}', so "
                f"the rest are arbitrary; rank {used} fits that mode as well."
            )
    return warnings


def rebuild(result: Result) -> Array:
    member = slice(None) if result.each else None
    factors = [result.factors[letter][member] for letter in result.symmetry]
    stack = multilinear(result.arrays[CORE][member], factors)
    return stack if result.each else stack[0]
