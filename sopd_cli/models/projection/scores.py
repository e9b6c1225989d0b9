"""The best rows of one factor for new slices, with the rest of a model fixed.

A CP or Tucker model is linear in that factor, so each row is a small least-squares problem, under
the bound and the ridge that the model was fitted with. A Tucker model with gaps takes L-BFGS from
there. A DEDICOM slice is quadratic in its scales and has local optima, which take a search
(`dedicom.scales`).
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import singular_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.base import rows_but

# The last of Newton's steps leaves far less. Any tighter, and a slice whose best scales lie at
# infinity would follow them there.
SCALES_TOL = 1e-7


class Scores(NamedTuple):
    values: Array  # (slices, rank)
    fit: Fits | None = None  # where they took iterations


def cp_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    is_bounded = fitted.model == "indscal" or free in fitted.options.get("nonnegative", "")
    ridge = fitted.options.get("ridge", 0.0)
    objective = NonnegativeObjective(problem.tensor, problem.symmetry, ridge, free * is_bounded)
    rows = objective.best_factor(free, _rows(fitted, but=free), {})
    return Scores((rows * objective.norms)[0].T * problem.tensor.units[0])


def tucker_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    tensor, symmetry = problem.given, problem.symmetry
    factors, (mode,) = _rows(fitted, but=free), symmetry.modes[free]
    core = fitted.arrays["core"][None] / (fitted.norm or 1)
    opened = unfold(tensor.project(rows_but(mode, symmetry, factors)), [mode])
    rows = np.linalg.pinv(unfold(core, [mode]).mT, rtol=1e-12) @ opened.mT
    unit = tensor.units[0] / (fitted.norm or 1)
    if not tensor.has_gaps:
        return Scores(rows[0].T * unit)
    from sopd_cli.objectives.tucker_gaps import IncompleteTucker

    ranks = dict(zip(symmetry.spec, core.shape[1:], strict=True))
    objective = IncompleteTucker(tensor, symmetry, ranks).moving_only(free)
    start = factors | {"core": core, free: rows / (objective.norm * objective.coverages[free])}
    fit = runner.run(Lbfgs(), objective, runner.enter(start), runner.stopping._replace(tol=1e-14))
    return Scores(fit.factors[free][0].T * (objective.norm * unit), fit)


def dedicom_scores(problem: Problem, fitted: Result, free: str, runner: Runner) -> Scores:
    from sopd_cli.models.dedicom.outcome import unknowns_of
    from sopd_cli.models.dedicom.scales import best_scales
    from sopd_cli.objectives.dedicom import RELATIONS, SCALES, DedicomObjective
    from sopd_cli.objectives.dedicom_scales import ScalesObjective
    from sopd_cli.solvers.slice_newton import SliceNewton

    tensor, is_bounded = problem.given, fitted.options.get("nonnegative", False)
    model = {name: np.nan_to_num(values) for name, values in unknowns_of(fitted).items()}
    size = np.abs(model[RELATIONS]).max() or 1
    model[RELATIONS] = model[RELATIONS] / size
    objective = DedicomObjective(tensor, problem.symmetry, fitted.rank, nonnegative=is_bounded)  # type: ignore[arg-type]
    slices = ScalesObjective(objective, model)
    start, stopping = best_scales(slices, runner), runner.stopping._replace(tol=SCALES_TOL)
    fit = runner.run(SliceNewton(), slices, runner.enter({SCALES: start}), stopping)
    scales = fit.factors[SCALES] * np.sqrt(objective.norm * tensor.units[0] / size)
    usual = np.abs(singular_rows(model[SCALES], 1))  # decides a slice's sign, as in the fit
    return Scores((scales * np.where(usual @ scales < 0, -1, 1))[0].T, fit)


def _rows(fitted: Result, but: str) -> Factors:
    """A row that the model couldn't estimate becomes zero, and so plays no part."""
    return {
        letter: np.nan_to_num(columns).T[None].copy()
        for letter, columns in fitted.factors.items()
        if letter != but
    }


SCORERS = {
    "cp": cp_scores,
    "indscal": cp_scores,
    "tucker": tucker_scores,
    "dedicom": dedicom_scores,
}
