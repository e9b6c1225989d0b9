"""The search where a dense tensor's observed entries are plentiful (`drowning.is_plentiful`).

A trial is then Gauss-Newton on the complete tensor's curvature, for as long as that gains much.

If the gaps hide as much of the model as chance would, the tensor refilled with it has nearly the
same optima, so that is searched (`stand_in`). Gaps that follow the model, as the scatter in a
spectrum does, leave the race to the observed entries. Even then, the slices without gaps along the
eliminated mode can be compressed.
"""

from copy import copy
from functools import cached_property

from sopd_cli.algebra.arrays import Factors
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.trees import join
from sopd_cli.models.cp import stand_in
from sopd_cli.models.cp.observed import ObservedSearch
from sopd_cli.models.cp.search import CHEAP_WORK, in_race
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.drowning import is_plentiful
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import rows_by_mode
from sopd_cli.objectives.borrowed import BorrowedCurvature
from sopd_cli.objectives.choice import least_squares
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.incomplete import FEW, MaskedTensor
from sopd_cli.tensors.refilling import refilled_with
from sopd_cli.tensors.split import SplitTensor, suits_splitting
from sopd_cli.tensors.whole_slices import shortened

ROUND_STEPS, FEW_GAPS_STEPS = 8, 4
PROGRESS = 0.9  # of the error before a round, which earns another
LARGE = 0.03  # an error
FAITHFUL = 0.1  # the most `BorrowedCurvature.mismatch`


def stand_in_for(workspace: Workspace, model: Factors) -> Tensor | None:
    """The tensor refilled from this model, if its gaps lie as if by chance."""
    tensor, symmetry = workspace.tensor, workspace.symmetry
    if not is_plentiful(tensor, symmetry, workspace.rank):
        return None
    assert isinstance(tensor, MaskedTensor)
    objective = BorrowedCurvature(tensor, symmetry)
    if not objective.mismatch(model) < FAITHFUL:
        return None
    first, *rest = rows_by_mode(symmetry, model)
    return refilled_with(tensor, expand([first * objective.norms, *rest]))


class PlentifulSearch(ObservedSearch):
    tensor: MaskedTensor

    def trial(self, fits: Fits) -> Fits:
        is_quick = 1 - self.tensor.coverage < FEW and self._is_dear
        steps = FEW_GAPS_STEPS if is_quick else ROUND_STEPS
        while True:
            fits = self._gauss_newton(fits, self.runner.stopping._replace(stage_iterations=steps))
            before = self.runner.stages[-1].errors[0, 0]
            if not (fits.is_unfinished[0] and fits.error[0] < PROGRESS * before):
                return fits

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        if wanted or not self._is_dear:
            return super().resolve(best, init, wanted)
        if starts := self._from_stand_in(best):
            rivals = self._gauss_newton(starts, in_race(self.runner.stopping))
        elif shorter := self._without_redundant_slices():
            rivals = self.refine(self._race_on_shorter(shorter, best, init))
        else:
            return super().resolve(best, init, wanted)
        return self.finish(join(best, rivals).best())

    def quicken(self, error: float) -> None:
        """Gaps add to a `SplitTensor`'s remainder, so they must be few, and the residual large."""
        workspace, values = self.workspace, self.tensor.values
        if self.objective.tensor is not self.tensor or 1 - self.tensor.coverage >= FEW:
            return
        if error > LARGE and suits_splitting(values, workspace.core_entries(workspace.core_sizes)):
            workspace.quick = quick = copy(self.tensor)
            quick.values = SplitTensor(values, workspace.symmetry, workspace.compression)
            workspace.quicken(self.method)
            self._borrowed.tensor = self.objective.tensor

    def has_stand_in(self, best: Fits) -> bool:
        return self._is_dear and self._borrowed.mismatch(best.factors) < FAITHFUL

    @property
    def _is_dear(self) -> bool:
        return self.tensor.work * self.rank > CHEAP_WORK

    def _from_stand_in(self, best: Fits) -> Fits | None:
        if not (filled := stand_in_for(self.workspace, best.factors)):
            return None
        if self.scrutiny.leaves_noise(best):
            return self.runner.enter(stand_in.near_noise(self.workspace, filled))
        return self.runner.enter(stand_in.above_noise(self.workspace, filled, self.swaps))

    def _race_on_shorter(self, shorter: Tensor, best: Fits, init: str | Result) -> Fits:
        workspace, own = self.workspace.aside(shorter, self.runner.stopping), self.objective
        workspace.whole = least_squares(shorter, own.symmetry, own.ridge, own.linear)
        search = ObservedSearch(workspace, self.method)
        search.swaps, effort = self.swaps, search.effort()
        effort = effort._replace(widest_heat=effort.first_heat)  # a wider one only costs more
        winner = search.race(workspace.runner.enter(best.factors), init, effort).best()
        return self.runner.enter({letter: winner.factors[letter] for letter in own.letters})

    def _without_redundant_slices(self) -> Tensor | None:
        """The tensor with the complete slices of its eliminated factor compressed, if many."""
        given, symmetry = self.workspace.problem.given, self.objective.symmetry
        if not isinstance(given, MaskedTensor) or self.objective.linear not in symmetry.unshared:
            return None
        (mode,) = symmetry.modes[self.objective.linear]
        shorter = shortened(given, mode, 3 * self.rank)
        return shorter and shorter.symmetrized(symmetry)

    @cached_property
    def _borrowed(self) -> BorrowedCurvature:
        return BorrowedCurvature(self.tensor, self.objective.symmetry, self.objective.ridge)

    def _gauss_newton(self, fits: Fits, stopping: Stopping) -> Fits:
        method = GaussNewton(stopping.tol, gives_up=True)
        return self.runner.run(method, self._borrowed, fits, stopping)
