"""The plan for `--orthogonal`: starts race under the constraint, and the best is refined.

The bases of the compression are orthonormal, so factors that are orthogonal on the core stay so on
the whole tensor.
"""

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.models.cp import named
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import checked_letters
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.choice import least_squares
from sopd_cli.objectives.orthogonal import OrthogonalObjective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import HEAT_TOL, Effort, Heat, race

SEARCH_ITERATIONS = 200
SEARCH_WORK = 100_000_000  # multiplications in one pass of all the starts of a search


def plan(workspace: Workspace, init: str | Result, starts: int | None = None) -> Fits:
    """`starts` is how many to try where the user hasn't said. Without it, until they agree."""
    runner, settings = workspace.runner, workspace.settings
    letters = _checked_letters(workspace)
    whole = workspace.whole = OrthogonalObjective(_free_objective(workspace, letters), letters)
    if settings.method != "auto":
        return named.plan(workspace, init)
    if isinstance(init, Result) and (settings.starts or 1) == 1:
        return runner.run(Lbfgs(), whole, runner.enter(workspace.start(init)))
    core = whole if workspace.core is whole else OrthogonalObjective(workspace.core, letters)
    best = _search(workspace, core, init, settings.starts or starts).best()
    lifted = workspace.compression.lift(best.factors, best.owners)
    return runner.run(Lbfgs(), whole, best._replace(factors=lifted))


def _search(workspace: Workspace, core: Objective, init: str | Result, wanted: int | None) -> Fits:
    runner, lift = workspace.runner, workspace.compression.lift

    def run_heat(heat: Heat) -> Fits:
        starts = runner.enter(workspace.heat_starts(core, heat, init), heat.owners)
        stopping = heat.stopping._replace(stage_iterations=SEARCH_ITERATIONS)
        return runner.run(Lbfgs(), core, starts, stopping, lift=lift, record=heat.record)

    tol = max(runner.stopping.tol, HEAT_TOL)
    stopping = runner.stopping._replace(tol=tol, stage_iterations=SEARCH_ITERATIONS)
    _, factors = workspace.opening(init, core)
    first = runner.run(Lbfgs(), core, runner.enter(factors), stopping, lift=lift)
    if wanted == 1 or (first.error <= stopping.goal).all():
        return first
    most = int(np.clip(SEARCH_WORK // (core.tensor.work * workspace.rank), 2, 30))
    effort = Effort.exactly(wanted - 1, most) if wanted else Effort(4, 16, min(most, 12), most)
    return race(runner, run_heat, effort, first)


def _free_objective(workspace: Workspace, letters: str) -> Objective:
    """Only a factor without the constraint can be eliminated."""
    free = [letter for letter in workspace.symmetry.unshared if letter not in letters]
    linear = max(free, key=workspace.sizes.__getitem__, default=WEIGHTS)
    ridge = workspace.settings.ridge
    return least_squares(workspace.tensor, workspace.symmetry, ridge, linear)


def _checked_letters(workspace: Workspace) -> str:
    letters = checked_letters("--orthogonal", workspace.settings.orthogonal, workspace.symmetry)
    for letter in letters:
        if workspace.rank > (size := workspace.sizes[letter]):
            raise SopdError(
                f"the factor '{letter}' has {size} rows, so it can't have {workspace.rank} "
                f"orthogonal columns; give --rank {size} or less"
            )
    return letters
