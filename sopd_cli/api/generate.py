"""`sopd_cli.generate`."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Factors, inner
from sopd_cli.algebra.symmetry import Symmetry, format_shape, parse_symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.machine import require_memory
from sopd_cli.models.cp.canonical import canonical
from sopd_cli.models.expansion import NoisyArray
from sopd_cli.models.planted import WEIGHT_KINDS, draw_model, plant
from sopd_cli.models.result import Result
from sopd_cli.models.settings import (
    MAX_RANK,
    native,
    require_choice,
    require_count,
    require_nonnegative,
)
from sopd_cli.status import Status
from sopd_cli.tensors.blocks import gather

PIECES_ABOVE = 1 << 25  # entries; fixed, so that a seed gives the same tensor on every machine


def generate(
    symmetry: str,
    shape: Sequence[int],
    rank: int,
    *,
    noise: float = 0.0,
    collinearity: float = 0.0,
    weights: str = "normal",
    spread: float = 1.0,
    count: int | None = None,
    seed: int = 0,
    write: Callable[[Any], None] | None = None,
) -> tuple[Any, Result]:
    """A planted tensor and its true model.

    `noise` is the norm of the added noise relative to the model's, and `collinearity` the cosine
    between columns. `weights` is "normal" (Gaussian factors), "positive" or "signed" (unit
    columns), and `spread` scales them geometrically from 1 down to 1/spread. `count` stacks that
    many tensors along a first axis, for `each`. `write` is handed the tensor, which if large is
    then a `StoredArray` that is computed as it is read.
    """
    spec, shape = parse_symmetry(native(symmetry)), tuple(map(native, shape))
    rank, count, seed = map(native, (rank, count, seed))
    _check(shape, rank, noise, collinearity, weights, spread, count, seed)
    try:
        sizes = spec.sizes(shape)
    except SopdError as error:
        raise UsageError(str(error)) from None
    in_pieces = count is None and prod(shape) > PIECES_ABOVE
    entries = 4 * rank * sum(shape) if in_pieces else (4 if noise else 1) * prod(shape)
    require_memory(8 * entries * (count or 1), f"a tensor of shape {format_shape(shape)}")
    random = np.random.default_rng(seed)
    model = draw_model(sizes, rank, count or 1, collinearity, weights, spread, random)
    truth = _truth(spec, shape, model, count)
    truth.seed = seed
    truth.options = {
        "noise": noise,
        "collinearity": collinearity,
        "weights": weights,
        "spread": spread,
    }
    if in_pieces:
        return _in_pieces(NoisyArray(truth, noise, int(random.integers(2**63))), write)
    stack, noise_norms = plant(spec, model, noise, random)
    norms, member = np.sqrt(inner(stack, stack)), slice(None) if count else 0
    errors = noise_norms / np.where(norms, norms, 1)
    truth.norm, truth.relative_error = native(norms[member]), native(errors[member])
    if write:
        write(stack[member])
    return stack[member], truth


def _in_pieces(lazy: NoisyArray, write: Callable[[Any], None] | None) -> tuple[Any, Result]:
    """The model's error is known only once the tensor has been read through."""
    if write is None:
        return gather(lazy), lazy.measured()
    write(lazy)
    return lazy, lazy.measured()


def _truth(spec: Symmetry, shape: tuple[int, ...], model: Factors, count: int | None) -> Result:
    """The model as a result, whose norm and error are still to be measured."""
    weights, factors = canonical(spec, model)
    member = slice(None) if count else 0
    return Result(
        model="cp",
        symmetry=spec.spec,
        shape=shape,
        weights=weights[member],
        factors={letter: np.ascontiguousarray(rows.mT[member]) for letter, rows in factors.items()},
        relative_error=np.nan,
        status=np.full(count, Status.CONVERGED.value) if count else Status.CONVERGED.value,
        iterations=np.zeros(count, int) if count else 0,
        seconds=np.zeros(count) if count else 0.0,
        norm=np.nan,
        method="planted",
    )


def _check(
    shape: tuple[int, ...],
    rank: int,
    noise: float,
    collinearity: float,
    weights: str,
    spread: float,
    count: int | None,
    seed: int,
) -> None:
    for size in shape:
        require_count("a size in --shape", size, 1)
    require_count("--rank", rank, 1, MAX_RANK)
    require_count("--count", 1 if count is None else count, 1)
    require_count("--seed", seed, 0)
    require_nonnegative("--noise", noise)
    require_choice("--weights", weights, WEIGHT_KINDS)
    if not 0 <= collinearity < 1:
        raise UsageError(
            f"--collinearity can't be {collinearity!r}; give a cosine from 0 to below 1"
        )
    if not 1 <= spread < np.inf:
        raise UsageError(f"--spread can't be {spread!r}; give a finite number of 1 or more")
