"""The Tucker model: a small core, multiplied on each mode by its letter's orthonormal factor."""

from sopd_cli.models.execution import execute
from sopd_cli.models.problem import prepare
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.long_mode import completed
from sopd_cli.models.tucker.outcome import build, rebuild
from sopd_cli.models.tucker.plans import Planner
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.monitor import Monitor
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.data import Data

__all__ = ["fit", "rebuild"]


def fit(data: Data, settings: TuckerSettings, monitor: Monitor, resume: Result | None) -> Result:
    problem = prepare(data, settings)
    ranks = settings.ranks_for(problem.symmetry, problem.tensor.shape) if settings.rank else {}

    def plan(runner: Runner, init: str | Result) -> Fits:
        if not problem.given.has_gaps:
            return Planner(problem, ranks, settings, runner).plan(init)
        from sopd_cli.models.tucker.gaps import GapPlanner

        return GapPlanner(problem, ranks, settings, runner).plan(init)

    def describe(best: Fits) -> Result:
        best = completed(problem.tensor, problem.symmetry, best)
        return build(problem, best, ranks, settings.each)

    return execute(plan, describe, settings, monitor, resume, problem.tensor.count)
