"""A start for a tensor with gaps, which takes in its directions from the strongest down.

The ranks grow in stages, and each stage finds its new rows in the residual of the last, where the
strong directions can't hide weak ones (`models.drowning`).

While the core's new entries are too faint to change the model, the gradient by the new rows is the
residual contracted with the other modes. So it serves as a power step, on any kind of tensor.
"""

from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, unit_rows
from sopd_cli.algebra.multilinear import orthonormal_rows, rank_one_terms
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.models.drowning import GROWING
from sopd_cli.models.tucker.outcome import orthonormalised
from sopd_cli.objectives.base import SHIFT
from sopd_cli.objectives.tucker import CORE
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.masks import PuncturedMask
from sopd_cli.tensors.spectral import leading_subspace

POWER_STEPS = 4
FAINT = 1e-3  # of their true size
GROWTH = 1.125  # of the ranks, from stage to stage


def grown(tensor: Tensor, symmetry: Symmetry, ranks: dict[str, int], runner: Runner) -> Factors:
    runner, highest = runner.aside(GROWING), 1
    sizes = symmetry.sizes(tensor.shape)
    model = {letter: np.zeros((1, 0, size)) for letter, size in sizes.items()}
    model[CORE] = np.zeros((1, *[0] * symmetry.order))
    while True:
        stage = {letter: min(rank, highest) for letter, rank in ranks.items()}
        objective = IncompleteTucker(tensor, symmetry, stage)
        rows = _first_rows(objective, model, stage, runner.random("grow", highest))
        model = _widened(objective, model, rows)
        if stage == ranks:
            return model
        fit = runner.run(Lbfgs(), objective, runner.enter(model))
        model, highest = orthonormalised(symmetry, fit.factors), 1 + int(GROWTH * highest)


def _first_rows(
    objective: IncompleteTucker, old: Factors, ranks: dict[str, int], random: np.random.Generator
) -> Factors:
    """Rows whose last are the residual's leading ones, or random where that is never formed."""
    tensor: Any = objective.tensor
    rows = {name: random.standard_normal((1, ranks[name], old[name].shape[2])) for name in ranks}
    if isinstance(tensor.mask, PuncturedMask):
        return rows
    core, bases = objective.form(old)
    model = rank_one_terms(core * objective.norm, bases) if core.size else None
    for letter, modes in objective.symmetry.modes.items():
        if count := ranks[letter] - old[letter].shape[1]:
            rows[letter][0, -count:] = leading_subspace(tensor, modes[0], count, model)
    return rows


def _widened(objective: IncompleteTucker, old: Factors, rows: Factors) -> Factors:
    """The old model with further rows, which begin as the last of these."""
    known = tuple(map(slice, old[CORE].shape))
    core = np.zeros((1, *(rows[letter].shape[1] for letter in objective.symmetry.spec)))
    core[known] = old[CORE]

    def downhill(model: Factors) -> Factors:
        slopes = objective.slopes(model, objective.measure(*objective.form(model))[1])
        return {name: -slope / objective.tensor.coverage for name, slope in slopes.items()}

    def with_core(rows: Factors, share: float) -> Factors:
        model = {letter: _continued(old[letter], own) for letter, own in rows.items()}
        entries = share * downhill(model | {CORE: core})[CORE]
        entries[known] = old[CORE]
        return model | {CORE: entries}

    for _ in range(POWER_STEPS):
        model = with_core(rows, FAINT)
        pulls = downhill(model)
        rows = {letter: unit_rows(pulls[letter]) + SHIFT * model[letter] for letter in rows}
    return with_core(rows, 1.0)


def _continued(first: Array, rows: Array) -> Array:
    """Orthonormal rows that begin with the `first`, which are so already."""
    return orthonormal_rows(np.hstack([first, rows[:, first.shape[1] :]]))
