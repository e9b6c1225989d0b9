"""The diagnostics that need the tensor itself: the error by slice, and core consistency."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.models.problem import Problem
from sopd_cli.models.residuals import slice_squares
from sopd_cli.models.result import Result
from sopd_cli.status import Status
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor

SLICES = "slice_errors"  # the folder among a result's arrays
COUNTS = "slice_counts"  # and that of the observed entries, where slices differ in them
EXACT_FIT = 1e-7  # a relative error that the rounding of single-precision data can explain
LARGEST_CORE = 4_000_000  # entries

# An iteration takes at least as long as this many multiplications in a pass, however small the
# tensor, and a residual as long as this many more per entry than the model's own.
ITERATION_WORK = 1_500_000
RESIDUAL_WORK = 12
PASSES = 3  # residuals' worth of work that any fit spends on the tensor
OPENING = 8  # iterations' worth of work before the first


def add_cheap_slice_errors(result: Result, problem: Problem) -> None:
    """For as many letters as a tenth of the fit's work buys, the unshared ones first.

    The cost is judged by counts and not by the clock, so that results repeat.
    """
    tensor, symmetry = problem.given, problem.symmetry
    if result.status == Status.INTERRUPTED or tensor.streamed:
        return
    assert result.weights is not None
    cost = ITERATION_WORK / 3 + tensor.work * (len(result.weights) + RESIDUAL_WORK)
    iterations = sum(model.iterations + OPENING for model in result.ranks.values() or [result])
    letters = (*symmetry.unshared[::-1], *symmetry.shared)
    affordable = int((iterations * ITERATION_WORK / cost + PASSES) / 10)
    add_slice_errors(result, tensor, letters[:affordable])


def add_slice_errors(result: Result, tensor: Tensor, letters: Sequence[str]) -> None:
    """Store each slice's part of the relative error. An exact fit has none worth knowing."""
    for letter in letters if result.relative_error > EXACT_FIT else ():
        mode = result.symmetry.index(letter)
        squares = slice_squares(result, tensor, mode)
        result.arrays[f"{SLICES}/{letter}"] = np.sqrt(np.abs(squares)) / tensor.norms[0]
        result.axes[f"{SLICES}/{letter}"] = (letter,)
        if tensor.has_gaps and np.ptp(counts := tensor.observed_by_slice([mode])):
            result.arrays[f"{COUNTS}/{letter}"] = counts
            result.axes[f"{COUNTS}/{letter}"] = (letter,)


def slice_errors(result: Result) -> dict[str, Array]:
    """Those that are stored, by letter. Each letter's squares add up to the squared error."""
    paths = {letter: f"{SLICES}/{letter}" for letter in result.symmetry}
    return {letter: result.arrays[path] for letter, path in paths.items() if path in result.arrays}


def slice_freedoms(result: Result, letter: str) -> Array | None:
    """Each slice's observed entries less those that its own row fits, if slices differ in them.

    It is NaN where none are left, since the error then says nothing.
    """
    if (counts := result.arrays.get(f"{COUNTS}/{letter}")) is None:
        return None
    unknowns = result.factors[letter].shape[1] if letter in result.factors else result.rank
    freedoms = counts - np.divide(unknowns, result.symmetry.count(letter))
    return np.where(freedoms >= 1, freedoms, np.nan)


def slice_squares_per_entry(result: Result) -> dict[str, Array]:
    """The squared errors by letter, each up to a factor."""
    return {
        letter: own**2 / (1 if (freedoms := slice_freedoms(result, letter)) is None else freedoms)
        for letter, own in slice_errors(result).items()
    }


def core_consistency(result: Result, tensor: Tensor) -> float | None:
    """How near the least-squares Tucker core for these factors is to the identity, in percent.

    This is Bro and Kiers's (2003) 100 · (1 − ‖G − I‖² / R), with the weights in the first mode.
    It is None where G isn't determined, since a factor has fewer rows than columns, or too large.
    """
    assert result.weights is not None
    rank, order = len(result.weights), len(result.shape)
    if rank > min(result.shape) or rank**order > LARGEST_CORE or not result.weights.all():
        return None
    if tensor.coverage < 1:
        if tensor.observed is None:
            return None
        tensor = _completed(tensor, tensor.observed, result)
    duals = {
        letter: np.linalg.pinv(np.nan_to_num(factor))[None]
        for letter, factor in result.factors.items()
    }
    bases = [duals[letter] for letter in result.symmetry]
    bases[0] = bases[0] * (tensor.units[0] / result.weights)[:, None]
    core = tensor.project(bases)[0].copy()
    core[(np.arange(rank),) * order] -= 1
    return float(100 * (1 - np.vdot(core, core) / rank))


def _completed(tensor: Tensor, observed: Array, result: Result) -> Tensor:
    """A dense tensor with gaps, with the model's values in them. It takes one copy."""
    factors = {letter: np.nan_to_num(factor) for letter, factor in result.factors.items()}
    entries = replace(result, factors=factors).to_tensor()[None]
    entries /= tensor.units[0]
    np.copyto(entries, tensor.as_stack(), where=observed)
    return DenseTensor(entries, units=tensor.units)
