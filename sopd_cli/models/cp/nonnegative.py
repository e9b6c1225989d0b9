"""The plan for `--nonnegative`: the search for tensors with gaps, under bounds.

The unconstrained model of the compressed tensor, turned positive and clipped, is the first start.
A component that the bounds zero explains nothing, so it is the first to give way to a non-negative
term of the residual. It stays at zero only if there is none.
"""

from sopd_cli.errors import SopdError
from sopd_cli.models.cp import named
from sopd_cli.models.cp.search import Search
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import checked_letters
from sopd_cli.models.result import Result
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.loop import Fits


def plan(workspace: Workspace, init: str | Result) -> Fits:
    settings, symmetry = workspace.settings, workspace.symmetry
    letters = checked_letters("--nonnegative", settings.nonnegative, symmetry)
    workspace.whole = NonnegativeObjective(workspace.tensor, symmetry, settings.ridge, letters)
    if settings.method == "auto":
        return Search(workspace, BoundedLbfgs).run(init)
    if settings.method == "als" and symmetry.shared:
        raise SopdError("als can't keep a factor shared under --nonnegative; use --method auto")
    return named.plan(workspace, init, BoundedLbfgs if settings.method == "lbfgs" else None)
