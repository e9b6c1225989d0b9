"""The plan for `--nonnegative`: the search for tensors with gaps, under bounds.

The unconstrained model of the compressed tensor, turned positive and clipped, is the first start.
A component that the bounds zero explains nothing, so it is the first to give way to a non-negative
term of the residual. It stays at zero only if there is none.
"""

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.cp import named
from sopd_cli.models.cp.search import Search
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.loop import Fits


def plan(workspace: Workspace, init: str | Result) -> Fits:
    settings, symmetry = workspace.settings, workspace.symmetry
    letters = _checked_letters(settings.nonnegative, symmetry)
    workspace.whole = NonnegativeObjective(workspace.tensor, symmetry, settings.ridge, letters)
    if settings.method == "auto":
        return Search(workspace, BoundedLbfgs).run(init)
    if settings.method == "als" and symmetry.shared:
        raise SopdError("als can't keep a factor shared under --nonnegative; use --method auto")
    return named.plan(workspace, init, BoundedLbfgs if settings.method == "lbfgs" else None)


def _checked_letters(choice: str, symmetry: Symmetry) -> str:
    letters = choice.replace(",", "")
    for letter in letters:
        if letter not in symmetry.letters:
            raise SopdError(
                f"--nonnegative names {letter!r}, which is not in the symmetry '{symmetry.spec}'; "
                "give letters of that spec, or state --symmetry"
            )
    return letters
