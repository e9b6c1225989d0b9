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
    inner,
    leading_signs,
)
from sopd_cli.algebra.multilinear import multilinear, orthonormal_rows, singular_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.hosvd import stored_numbers
from sopd_cli.objectives.tucker import CORE
from sopd_cli.solvers.journal import STATUS_NAMES
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.dense import symmetrize

UNUSED = 1e-13  # a slice of the core this small, relative to the core, is rounding


def build(problem: Problem, best: Fits, each: bool) -> Result:
    given, symmetry = problem.given, problem.symmetry
    model = best.factors
    if problem.unobserved is not None:  # such a fit is of T / ‖T‖, with any factors
        model = {name: values.copy() for name, values in model.items()}
        for letter, rows in problem.unobserved.items():
            model[letter][..., rows] = 0
        model = orthonormalised(symmetry, model | {CORE: model[CORE] * given.norms[0]})
    core, factors = canonical(symmetry, model)
    errors, statuses = _true_errors(problem, core, factors), STATUS_NAMES[best.status]
    ranks = {letter: rows.shape[1] for letter, rows in factors.items()}
    stored = stored_numbers(symmetry, symmetry.sizes(given.shape), ranks)
    warnings = problem.warnings + ([] if each else _unused_vectors(symmetry, core))
    core, norms = (core.T * given.units).T, given.norms * given.units
    if np.isinf(norms).any():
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
        axes={CORE: tuple(f"component_{letter}" for letter in symmetry.spec)},
        relative_error=errors if each else float(errors[0]),
        status=statuses if each else str(statuses[0]),
        norm=norms if each else float(norms[0]),
        details={"compression_ratio": given.size / float(stored)},
        labels=problem.labels,
        warnings=warnings,
    )


def orthonormalised(symmetry: Symmetry, model: Factors) -> Factors:
    bases = {letter: orthonormal_rows(model[letter]) for letter in symmetry.letters}
    changes = [bases[letter] @ model[letter].mT for letter in symmetry.spec]
    return bases | {CORE: multilinear(model[CORE], changes)}


def canonical(symmetry: Symmetry, model: Factors) -> tuple[Array, Factors]:
    core, turns, factors = model[CORE], {}, {}
    for letter, modes in symmetry.modes.items():
        turn = singular_rows(unfold(core, modes[:1]), core.shape[modes[0] + 1])
        rows = turn @ model[letter]
        signs = leading_signs(rows)[..., None]
        turns[letter], factors[letter] = signs * turn, signs * rows
    return symmetrize(multilinear(core, [turns[name] for name in symmetry.spec]), symmetry), factors


def _true_errors(problem: Problem, core: Array, factors: Factors) -> Array:
    """By Pythagoras where rounding can't have touched that figure, which saves a pass."""
    given = problem.given
    norms = given.norms + TINY
    squares = 1 - inner(core, core) / norms / norms
    if (ERROR_DIGITS * squares > 2 * EPSILON).all() and given.norms.all() and not given.has_gaps:
        return np.sqrt(squares)
    bases = [factors[letter] for letter in problem.symmetry.spec]
    return np.sqrt(given.tucker_residual_squares(core, bases)) / norms


def _unused_vectors(symmetry: Symmetry, core: Array) -> list[str]:
    floor, warnings = UNUSED**2 * inner(core, core)[0], []
    for letter, modes in symmetry.modes.items():
        slices = unfold(core, modes[:1])[0]
        used = int((np.vecdot(slices, slices) > floor).sum())
        if 0 < used < len(slices):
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
