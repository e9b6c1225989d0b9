"""Starting subspaces for a Tucker model: the HOSVD's, random ones, or an earlier result's."""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import multilinear, orthonormal_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.hosvd import Start, quick_start
from sopd_cli.models.warm_start import check_init, init_rows
from sopd_cli.objectives.tucker import CORE, TuckerObjective
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.dense import symmetrize


def first_start(
    init: str | Result, objective: TuckerObjective, runner: Runner, stated: dict[str, int]
) -> Start:
    if isinstance(init, Result):
        return Start(start_from(init, objective, stated))
    if init == "random":
        return Start(random_start(objective.ranks, objective.sizes, runner, runner.count, 0))
    return quick_start(objective, runner)


def random_start(
    ranks: dict[str, int],
    sizes: dict[str, int],
    runner: Runner,
    members: int,
    draw: int,
    width: int = 1,
) -> Factors:
    """`width` starts for each member. All members get the same, so none depends on the rest."""
    random, factors = runner.random("starts", draw), {}
    for letter, rank in ranks.items():
        rows = orthonormal_rows(random.standard_normal((width, rank, sizes[letter])))
        factors[letter] = np.tile(rows, (members, 1, 1))
    return factors


def start_from(result: Result, objective: TuckerObjective, stated: dict[str, int]) -> Factors:
    """An earlier model's subspaces, checked against the problem and the `stated` ranks."""
    tensor, symmetry = objective.tensor, objective.symmetry
    ranks = tuple(stated[letter] for letter in symmetry.spec)
    check_init(result, tensor, ranks, "Tucker", CORE in result.arrays)
    rows = init_rows(result, symmetry, tensor.count)
    return {name: orthonormal_rows(rows[name][:, :rank]) for name, rank in objective.ranks.items()}


def core_from(result: Result, factors: Factors, symmetry: Symmetry) -> Array:
    """The core of one earlier model, in these subspaces and relative to its tensor's norm."""
    changes = [
        factors[letter] @ np.nan_to_num(result.factors[own])
        for letter, own in zip(symmetry.spec, result.symmetry, strict=True)
    ]
    core = result.arrays[CORE].reshape(1, *result.rank)  # type: ignore[misc]
    return symmetrize(multilinear(core, changes), symmetry) / (result.norm or 1)
