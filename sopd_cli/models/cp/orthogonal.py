"""The plan for `--orthogonal`: starts race under the constraint, and the best is refined.

The bases of the compression are orthonormal, so factors that are orthogonal on the core stay so on
the whole tensor.
"""

from sopd_cli.errors import SopdError
from sopd_cli.models.cp import named
from sopd_cli.models.cp.search import Search
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import checked_letters
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.choice import least_squares
from sopd_cli.objectives.orthogonal import OrthogonalObjective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits


def plan(workspace: Workspace, init: str | Result, starts: int | None = None) -> Fits:
    """`starts` is how many to try where the user hasn't said. Without it, until they agree."""
    settings = workspace.settings
    letters = _checked_letters(workspace)
    whole = workspace.whole = OrthogonalObjective(_free_objective(workspace, letters), letters)
    if settings.method != "auto":
        return named.plan(workspace, init)
    core = whole if workspace.core is whole else OrthogonalObjective(workspace.core, letters)
    return Search(workspace, core, Lbfgs).run(init, settings.starts or starts)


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
