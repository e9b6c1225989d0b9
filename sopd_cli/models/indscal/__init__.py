"""INDSCAL: one space of objects, whose axes each subject stretches by weights of their own.

Subject k's scalar products are X Wₖ Xᵀ with diagonal Wₖ ≥ 0, which is the CP model `iik` with a
non-negative last factor. The space X is scaled so that each axis has a mean weight of 1.
"""

from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.models import cp
from sopd_cli.models.cp import nonnegative
from sopd_cli.models.cp.outcome import build, rebuild
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.execution import execute, recast
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.models.indscal.refilling import GUESSES, Refilling, implied_guesses
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.problem import Problem, prepare
from sopd_cli.models.relay import Relay, verbatim
from sopd_cli.models.residuals import relative_residuals, slice_squares
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.status import Status
from sopd_cli.tensors.data import Data

__all__ = ["add_subjects", "fit", "rebuild"]

FIRST_TOL = 1e-5  # of the fit to the first guesses at missing pairs, which is only a start


def fit(data: Data, settings: IndscalSettings, monitor: Monitor, resume: Result | None) -> Result:
    judgements, chosen = Judgements(data, settings), settings.as_cp()
    if judgements.gaps:
        return _fit_with_gaps(judgements, monitor, resume)
    problem = prepare(judgements.products()[0], chosen)
    relay = Relay(monitor, progress=verbatim, checkpoint=partial(_describe, problem=problem))
    return _describe(cp.fit_rank(problem, settings.rank, chosen, relay, resume), problem)


def _fit_with_gaps(judgements: Judgements, monitor: Monitor, resume: Result | None) -> Result:
    settings, chosen = judgements.settings, judgements.settings.as_cp()

    def pose(guesses: Array | None) -> Problem:
        return prepare(judgements.products(guesses)[0], chosen)

    def plan(runner: Runner, init: str | Result) -> Fits:
        # The guesses must settle even where the target is met.
        target, stopping = settings.target_error, runner.stopping._replace(target_error=None)
        runner.stopping = runner.stopping._replace(tol=max(stopping.tol, FIRST_TOL))
        workspace, guesses = Workspace(pose(None), settings.rank, chosen, runner, {}), {}
        if isinstance(init, Result):  # which the first guesses would pull away from its optimum
            rows = workspace.start(init)
            assert init.weights is not None
            guesses[GUESSES] = implied_guesses(judgements, rows, init.weights)
            workspace = Workspace(pose(guesses[GUESSES]), settings.rank, chosen, runner, {})
        best = nonnegative.plan(workspace, init)
        best = best._replace(factors=best.factors | guesses)
        best = runner.run(Refilling(BoundedLbfgs(), target), judgements, best, stopping)
        if best.status[0] == Status.CONVERGED.code and best.error[0] > (target or np.inf):
            best.status[0] = Status.STALLED.code
        return best

    def describe(best: Fits) -> Result:
        factors = dict(best.factors)
        problem = pose(factors.pop(GUESSES, None))
        return _describe(build(problem, best._replace(factors=factors), False, "k"), problem)

    return execute(plan, describe, settings, monitor, resume)


def _describe(result: Result, problem: Problem) -> Result:
    recast(result, "indscal")
    result.warnings = [
        text.replace("--nonnegative", "Keeping weights non-negative") for text in result.warnings
    ]
    means = np.nanmean(result.scores("k"), axis=0)
    residuals = relative_residuals(*slice_squares(result, problem.given, 2))
    add_subjects(result, result.factors["i"] * np.sqrt(means), residuals)
    return result


def add_subjects(result: Result, space: Array, residuals: Array) -> None:
    """The space, with each subject's weights in it and share of variance explained."""
    weights = result.scores("k") / (np.nansum(space**2, axis=0) + TINY)
    result.arrays |= {"space": space, "subject_weights": weights, "explained": 1 - residuals**2}
    result.axes |= {
        "space": ("i", "component"),
        "subject_weights": ("k", "component"),
        "explained": ("k",),
    }
    result.details["explained"] = 1 - result.relative_error**2
