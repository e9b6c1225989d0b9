"""INDSCAL: one space of objects, whose axes each subject stretches by weights of their own.

Subject k's scalar products are X Wₖ Xᵀ with diagonal Wₖ ≥ 0, which is the CP model `iik` with a
non-negative last factor. The space X is scaled so that each axis has a mean weight of 1.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, leading_signs
from sopd_cli.models import cp
from sopd_cli.models.cp.outcome import build, rebuild
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.execution import execute, recast, starts_at
from sopd_cli.models.indscal.gaps import Gaps, objective_of
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.problem import Problem, prepare
from sopd_cli.models.relay import Relay, verbatim
from sopd_cli.models.residuals import relative_residuals, slice_squares
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.journal import starts_table
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.data import Data

if TYPE_CHECKING:
    from sopd_cli.models.cp.growth import Lineage

__all__ = ["Scaling", "add_subjects", "fit", "rebuild"]


def fit(data: Data, settings: IndscalSettings, monitor: Monitor, resume: Result | None) -> Result:
    """At one rank. Choosing among several needs `analysis`, so `api.fitting` does that."""
    assert isinstance(settings.rank, int)
    scaling = Scaling(data, settings)
    return scaling.fit_rank(scaling.problem, settings.rank, settings.as_cp(), monitor, resume)


class Scaling:
    """The scalar products, ready to be fitted at any rank."""

    def __init__(self, data: Data, settings: IndscalSettings) -> None:
        self.settings, judgements = settings, Judgements(data, settings)
        self.gaps = Gaps(judgements) if judgements.lacks_pairs else None
        problem = (
            self.gaps.problem if self.gaps else prepare(judgements.products(), settings.as_cp())
        )
        self.problem = problem._replace(centred="" if settings.scalar_products else "i")

    def fit_rank(
        self,
        problem: Problem,
        rank: int,
        settings: CpSettings,
        monitor: Monitor,
        resume: Result | None = None,
        lineage: Lineage | None = None,
    ) -> Result:
        """As `cp.fit_rank`, but the result is an INDSCAL model."""
        if self.gaps:
            result = _fit_with_gaps(self.gaps, rank, settings, monitor, resume, lineage)
        else:
            describe = partial(_describe, problem=problem)
            relay = Relay(monitor, progress=verbatim, checkpoint=describe)
            result = describe(cp.fit_rank(problem, rank, settings, relay, resume, lineage))
        result.options = self.settings.options() | {"rank": rank}
        return result


def _fit_with_gaps(
    gaps: Gaps,
    rank: int,
    settings: CpSettings,
    monitor: Monitor,
    resume: Result | None,
    lineage: Lineage | None,
) -> Result:
    details: dict = {}

    def plan(runner: Runner, init: str | Result) -> Fits:
        best = cp.plan(Workspace(gaps.problem, rank, settings, runner, {}), init, lineage)
        # Only the winner meets the new scales, so the starts are compared before that.
        starts = starts_table(runner.stages, runner.start_count)
        details["starts_at_best"] = starts_at(best.error.item(), starts)
        while True:  # a target must hold at the scales that the last space implies
            objective = objective_of(gaps.filled_in(best.factors["i"])[0])
            earlier = best.iterations[0]
            best = runner.run(
                BoundedLbfgs(settings.tol, gives_up=True), objective, best, name="refill"
            )
            if best.iterations[0] == earlier or not best.error[0] <= (settings.target_error or -1):
                return best

    def describe(best: Fits) -> Result:
        problem, factors = gaps.filled_in(best.factors["i"])
        best = best._replace(factors=factors, error=best.error * np.nan)
        result = build(problem, best, False, "k")
        result.details |= details
        return _describe(result, problem)

    return execute(plan, describe, settings, monitor, resume)


def _describe(result: Result, problem: Problem) -> Result:
    recast(result, "indscal")
    result.warnings = [
        text.replace("--nonnegative", "Keeping weights non-negative") for text in result.warnings
    ]
    if result.shape[2] == 1:
        _turn_to_principal_axes(result)
    means = np.nanmean(result.scores("k"), axis=0)
    squares = slice_squares(result, problem.given, 2)
    residuals = relative_residuals(squares, problem.given.slice_energies(2)[0])
    add_subjects(result, result.factors["i"] * np.sqrt(means), residuals)
    return result


def _turn_to_principal_axes(result: Result) -> None:
    """One matrix fits every rotation of its space alike, and classical scaling takes this one."""
    assert result.weights is not None
    factor, weights = result.factors["i"].copy(), np.zeros_like(result.weights)
    is_known = ~np.isnan(factor[:, 0])
    axes, lengths, _ = np.linalg.svd(factor[is_known] * np.sqrt(result.weights), False)
    count = min(np.count_nonzero(result.weights), len(lengths))
    factor[is_known, :count] = (axes * leading_signs(axes.T))[:, :count]
    weights[:count] = lengths[:count] ** 2
    result.factors, result.weights = result.factors | {"i": factor}, weights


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
