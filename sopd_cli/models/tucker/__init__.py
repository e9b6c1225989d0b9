"""The Tucker model: a small core, multiplied on each mode by its letter's orthonormal factor."""

from sopd_cli.models.execution import execute
from sopd_cli.models.problem import prepare
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.outcome import build, rebuild
from sopd_cli.models.tucker.plans import Planner
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data

__all__ = ["fit", "fits_stacks", "rebuild"]


def fits_stacks(settings: TuckerSettings) -> bool:
    """Whether `fit` can advance a stack of complete tensors in lockstep."""
    return not settings.ignore_diagonal


def fit(data: Data, settings: TuckerSettings, monitor: Monitor, resume: Result | None) -> Result:
    problem = prepare(data, settings)
    return execute(
        lambda runner, init: Planner(problem, settings, runner).plan(init),
        lambda best: build(problem, best, settings.each),
        settings,
        monitor,
        resume,
        problem.tensor.count,
    )
