"""The plan for `--orthogonal`: starts race under the constraint, and the best is refined.

The bases of the compression are orthonormal, so factors that are orthogonal on the core stay so on
the whole tensor. A compression would take gaps for zeros, so with gaps the fit without the
constraint comes first. Starts race on a large tensor refilled from it, where that is faithful, and
otherwise on the observed entries, with it as the first.
"""

from functools import cached_property

from sopd_cli.algebra.arrays import Factors
from sopd_cli.errors import RankOutOfReach
from sopd_cli.models.cp import named
from sopd_cli.models.cp.search import CHEAP_WORK, Search
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import checked_letters
from sopd_cli.models.result import Result
from sopd_cli.objectives.choice import largest_free, least_squares
from sopd_cli.objectives.orthogonal import OrthogonalObjective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import for_ranking
from sopd_cli.solvers.stopping import Stopping

FREE_FIT = Stopping(1e-4, None, max_iterations=100)  # which is only a start


def plan(workspace: Workspace, init: str | Result, starts: int | None = None) -> Fits:
    """`starts` is how many to try where the user hasn't said. Without it, until they agree."""
    settings, tensor, symmetry = workspace.settings, workspace.tensor, workspace.symmetry
    letters = confined_letters(workspace)
    free = least_squares(tensor, symmetry, settings.ridge, largest_free(tensor, symmetry, letters))
    whole = workspace.whole = OrthogonalObjective(free, letters)
    if settings.method != "auto":
        return named.plan(workspace, init)
    if tensor.has_gaps:
        return _SearchWithGaps(workspace, whole, Lbfgs).run(init, settings.starts or starts)
    core = whole if workspace.core is whole else OrthogonalObjective(workspace.core, letters)
    return Search(workspace, core, Lbfgs).run(init, settings.starts or starts)


class _SearchWithGaps(Search):
    def run(self, init: str | Result, wanted: int | None) -> Fits:
        from sopd_cli.models.cp.plentiful import stand_in_for

        may_pay = init == "auto" and not wanted and self.tensor.work * self.rank > CHEAP_WORK
        if may_pay and (stand_in := stand_in_for(self.workspace, self._free_model)):
            stopping = for_ranking(self.runner.stopping)._replace(target_error=None)
            best = plan(self.workspace.aside(stand_in, stopping), init)
            return self.refine(self.runner.enter(best.factors))
        return super().run(init, wanted)

    def opening(self, init: str | Result) -> Factors:
        return self._free_model if init == "auto" else super().opening(init)

    @cached_property
    def _free_model(self) -> Factors:
        from sopd_cli.models.cp import incomplete

        return incomplete.plan(self.workspace.aside(self.tensor, FREE_FIT), "auto").factors


def confined_letters(workspace: Workspace) -> str:
    letters = checked_letters("--orthogonal", workspace.settings.orthogonal, workspace.symmetry)
    for letter in letters:
        if workspace.rank > (size := workspace.sizes[letter]):
            raise RankOutOfReach(
                f"the factor '{letter}' has {size} rows, so it can't have {workspace.rank} "
                f"orthogonal columns; give --rank {size} or less"
            )
    return letters
