"""The search for a dense tensor with few gaps, which can borrow from a complete one.

JᵀJ is then nearly that of the complete tensor, whose products need only Gram matrices. With the
true gradient, Gauss-Newton on it still ends at a true optimum, in a third of the passes of L-BFGS.

If the model also puts little into the gaps, its values there make a complete stand-in with nearly
the same optima, so starts race on the compression of that. Otherwise the filling would favour the
model that it came from, and they race on the observed entries.
"""

from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.search import PATIENCE, SEARCH_ITERATIONS, Search
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, Heat, race
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.masks import PuncturedMask

TRIAL_STEPS = 7
LIGHT_FILLING = 0.05  # of the squared norm
ON_CORE = Stopping(1e-5, None, max_iterations=60)
CORE_EFFORT = Effort(first_heat=8, widest_heat=16, least=8, most=40, repeats=2)
DISTINCT, CLOSE = 1e-3, 2e-2  # relative differences in loss on the core


class _BorrowedCurvature(IncompleteObjective):
    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        factors, counts = self.factors(evaluation), self.symmetry.counts
        normals = {
            name: counts[name] * self._normals(name, factors, {}, self.full_mask)[..., 0]
            for name in self.letters
        }
        complete = CompleteObjective(self.tensor, self.symmetry, self.ridge)
        return complete.gauss_newton(evaluation._replace(normals=normals))


class FewGapsSearch(Search):
    def descend(self, fits: Fits, heat: Heat | None = None) -> Fits:
        if heat is not None:
            return super().descend(fits, heat)
        return self._gauss_newton(fits, self.runner.stopping._replace(stage_iterations=TRIAL_STEPS))

    def race(self, best: Fits, init: str | Result) -> Fits:
        if self.workspace.settings.starts or (stand_in := self._stand_in(best)) is None:
            return super().race(best, init)
        workspace = self.aside(stand_in, ON_CORE)
        runner, core = workspace.runner, workspace.core

        def run_heat(heat: Heat) -> Fits:
            starts = runner.enter(
                workspace.random_start(core.sizes, heat.width, heat.members, heat.number)
            )
            method, stopping = (
                GaussNewton(ON_CORE.tol, gives_up=True),
                heat.stopping._replace(patience=PATIENCE),
            )
            return runner.run(method, core, starts, stopping, record=heat.record, name="start")

        pool = race(runner, run_heat, CORE_EFFORT)
        finalists = take(pool, _two_best(pool.loss))
        starts = self.runner.enter(workspace.compression.lift(finalists.factors, finalists.owners))
        stopping = self.runner.stopping._replace(
            patience=PATIENCE, stage_iterations=SEARCH_ITERATIONS
        )
        return join(best, self._gauss_newton(starts, stopping)).best()

    def _stand_in(self, best: Fits) -> DenseTensor | None:
        values, mask = self.complete_part, self.objective.mask
        assert isinstance(values, DenseTensor) and isinstance(mask, PuncturedMask) and mask.gaps
        filling = mask.gaps.apply(self.model_rows(best))
        if not filling.norms[0] ** 2 < LIGHT_FILLING * self.tensor.norms[0] ** 2:
            return None
        entries = values.entries.copy()
        entries[0][tuple(filling.pattern.coordinates)] += filling.values[0]
        return DenseTensor(entries)

    def _gauss_newton(self, fits: Fits, stopping: Stopping) -> Fits:
        method = GaussNewton(stopping.tol, gives_up=True)
        return self.runner.run(method, self._borrowing, fits, stopping)

    @cached_property
    def _borrowing(self) -> IncompleteObjective:
        return _BorrowedCurvature(self.tensor, self.objective.symmetry, self.objective.ridge)


def _two_best(losses: Array) -> Array:
    """The best optimum and, since the core may rank them wrongly, another that is close to it."""
    order = np.argsort(losses)
    excess = losses[order] / losses[order[0]] - 1
    return np.append(order[:1], order[(excess > DISTINCT) & (excess < CLOSE)][:1])
