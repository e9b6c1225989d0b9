"""The plan that turns white signals into sources, by their fourth cumulant.

With few channels the cumulant is formed, and taken to its least-squares optimum. With many,
it is only ever contracted with the samples, and the long way from a random start is gone on a
random subset of them. Either way the last stage maximises Σ|kurtosis| over
the whole recording.
"""

from math import hypot

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.cp import orthogonal
from sopd_cli.models.cp.outcome import build
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.execution import execute
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.kurtosis import KurtosisObjective
from sopd_cli.objectives.orthogonal import OrthogonalObjective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, Heat, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.starts import random_start
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.sampled import SampledCumulant

SUBSET_PER_PAIR = 5  # samples for each of the n² unknowns
SUBSET_TOL = 5e-4
SUBSET_ITERATIONS = 60
CANDIDATES = 64  # sources sought in the subset, from which the strongest are chosen


def fit_rotation(
    problem: Problem, rank: int, settings: CpSettings, monitor: Monitor, resume: Result | None
) -> Result:
    """A CP model with an orthogonal factor, whose weights are the kurtoses."""
    tensor = problem.tensor

    def plan(runner: Runner, init: str | Result) -> Fits:
        workspace = Workspace(problem, rank, settings, runner, {})
        if not isinstance(tensor, SampledCumulant):
            fits = orthogonal.plan(workspace, init, starts=1 if rank == tensor.shape[0] else None)
        elif isinstance(init, Result):
            fits = runner.enter(workspace.start(init))
        else:
            fits = _search(tensor, workspace)
        return runner.run(Lbfgs(), _contrast(tensor), fits, name="kurtosis")

    def describe(best: Fits) -> Result:
        best = best._replace(error=best.error * np.nan)
        result = build(problem, best, each=False)
        # A sampled cumulant knows its residual far better than its norm.
        residual = result.relative_error * result.norm
        result.norm = hypot(residual, *result.weights)  # type: ignore[misc]
        result.relative_error = residual / (result.norm + TINY)
        return result

    result = execute(plan, describe, settings, monitor, resume)
    result.details.pop("starts_at_best", None)  # only the winner goes on to the last stage
    return result


def _search(tensor: SampledCumulant, workspace: Workspace) -> Fits:
    runner, rank, size = workspace.runner, workspace.rank, tensor.shape[0]
    subset = _contrast(tensor.thinned(SUBSET_PER_PAIR * size**2, runner.random("subset")))
    candidates = min(size, max(2 * rank, CANDIDATES))

    def strongest(factors: Factors) -> Factors:
        order = np.argsort(-np.abs(factors[WEIGHTS]), axis=1, kind="stable")[:, :rank]
        return {"i": np.take_along_axis(factors["i"], order, axis=1)}

    def lift(factors: Factors, owners: Array) -> Factors:
        whole = _contrast(tensor)
        return whole.factors(whole.evaluate(strongest(factors)))

    def run_heat(heat: Heat) -> Fits:
        factors = random_start({"i": size}, candidates, 1, runner.random("starts", heat.number))
        stopping = heat.stopping._replace(tol=SUBSET_TOL, stage_iterations=SUBSET_ITERATIONS)
        starts = runner.enter(factors)
        return runner.run(Lbfgs(), subset, starts, stopping, lift=lift, name="subset")

    best = race(runner, run_heat, Effort.exactly(workspace.settings.starts or 1, 1)).best()
    return best._replace(factors=strongest(best.factors))


def _contrast(tensor: Tensor) -> Objective:
    return OrthogonalObjective(KurtosisObjective(tensor, parse_symmetry("iiii")), "i")
