"""DEDICOM, for directed relations: Xₖ ≈ A Dₖ R Dₖ Aᵀ, or for one matrix X ≈ A R Aᵀ."""

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.models.dedicom.outcome import build, rebuild
from sopd_cli.models.dedicom.plans import Planner
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.models.execution import execute
from sopd_cli.models.problem import Problem, labels_by_letter
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.diagonal import diagonal_warnings
from sopd_cli.tensors.opening import check_entries, open_tensor

__all__ = ["fit", "prepare", "rebuild"]


def fit(data: Data, settings: DedicomSettings, monitor: Monitor, resume: Result | None) -> Result:
    check_entries(data.entries)
    problem = prepare(data, settings.layout(tuple(data.entries.shape)), settings.ignore_diagonal)
    return execute(
        lambda runner, init: Planner(problem, settings, runner).plan(init),
        lambda best: build(problem, best, settings.nonnegative),
        settings,
        monitor,
        resume,
    )


def prepare(data: Data, symmetry: Symmetry, ignore_diagonal: bool) -> Problem:
    """The data as it is: modes with one letter share a factor, but nothing is symmetrised."""
    diagonals = tuple(map(symmetry.modes.__getitem__, symmetry.shared)) if ignore_diagonal else ()
    tensor = open_tensor(data, diagonals=diagonals)
    warnings = list(data.warnings)
    if tensor.norms[0]:
        warnings += diagonal_warnings(data, symmetry, diagonals)
    problem = Problem(tensor, tensor, symmetry, labels_by_letter(data, symmetry), warnings)
    if not tensor.has_gaps:
        return problem
    from sopd_cli.models.gaps import name_unobserved

    return name_unobserved(problem)
