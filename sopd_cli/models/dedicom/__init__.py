"""DEDICOM, for directed relations: Xₖ ≈ A Dₖ R Dₖ Aᵀ, or for one matrix X ≈ A R Aᵀ."""

from sopd_cli.errors import SopdError
from sopd_cli.models.dedicom.outcome import build, rebuild
from sopd_cli.models.dedicom.plans import Planner
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.models.execution import execute
from sopd_cli.models.problem import prepare_directed
from sopd_cli.models.result import Result
from sopd_cli.models.square import find_layouts
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries

__all__ = ["fit", "rebuild"]


def fit(data: Data, settings: DedicomSettings, monitor: Monitor, resume: Result | None) -> Result:
    check_entries(data.entries)
    symmetry, *others = find_layouts(settings.symmetry, data, "DEDICOM")
    actors = symmetry.sizes(tuple(data.entries.shape))[symmetry.shared[0]]
    if settings.rank > actors:
        raise SopdError(
            f"--rank {settings.rank} is above the {actors} actors; give at most {actors}"
        )
    problem = prepare_directed(data, symmetry, settings.ignore_diagonal)
    if others:
        problem.warnings.append(
            f"There are as many slices as actors, so the layout {symmetry.spec} is a guess; state "
            f"it with --symmetry, or give {others[0].spec} if that is where the actors are."
        )
    return execute(
        lambda runner, init: Planner(problem, settings, runner).plan(init),
        lambda best: build(problem, best, settings.nonnegative),
        settings,
        monitor,
        resume,
    )
