"""The search for a dense tensor with few gaps, which can borrow from a complete one.

JᵀJ is then nearly that of the complete tensor, whose products need only Gram matrices. With the
true gradient, Gauss-Newton on it still ends at a true optimum, in a third of the passes of L-BFGS.

If the model also puts little into the gaps, its values there make a complete stand-in with nearly
the same optima, so starts race on the compression of that. Otherwise the filling would favour the
model that it came from, and they race on the observed entries. Even then, the slices without gaps
along the eliminated mode can be compressed.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.observed import ObservedSearch
from sopd_cli.models.cp.search import Search, in_race
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.choice import least_squares
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers.gauss_newton import GaussNewton, RoughGaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.incomplete import MaskedTensor
from sopd_cli.tensors.stand_ins import lightly_filled, shortened

TRIAL_STEPS = 4
LIGHT_FILLING = 0.05  # of the squared norm
ON_CORE = Stopping(1e-5, None, max_iterations=60)
CORE_EFFORT = Effort(first_heat=8, widest_heat=8, least=8, most=40, repeats=2)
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


class FewGapsSearch(ObservedSearch):
    tensor: MaskedTensor

    def trial(self, fits: Fits) -> Fits:
        return self._gauss_newton(fits, self.runner.stopping._replace(stage_iterations=TRIAL_STEPS))

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        if wanted:
            return super().resolve(best, init, wanted)
        if stand_in := lightly_filled(self.tensor, self.model_rows(best.factors), LIGHT_FILLING):
            finalists = self._race_on_core(stand_in, best)
            rivals = self._gauss_newton(finalists, in_race(self.runner.stopping))
        elif shorter := self._without_redundant_slices():
            rivals = self.refine(self._race_on_shorter(shorter, best, init))
        else:
            return super().resolve(best, init, wanted)
        return self.finish(join(best, rivals).best())

    def _race_on_core(self, stand_in: Tensor, best: Fits) -> Fits:
        workspace = self.workspace.aside(stand_in, ON_CORE).roomier()

        def has_few_optima(_: Fits) -> Array:
            """Starts that mostly end where another did leave little room for an unseen optimum."""
            losses = np.concatenate([stage.fits.loss for stage in workspace.runner.stages])
            is_repeat = np.diff(np.log(np.sort(losses))) < DISTINCT
            return np.array([2 * is_repeat.sum() >= len(losses)])

        search = Search(workspace, workspace.core, RoughGaussNewton)
        search.swaps = workspace.compression.lower(self.swaps, best.owners)
        pool = search.race(None, "random", CORE_EFFORT, has_few_optima)
        return self.runner.enter(search.lifted(take(pool, _two_best(pool.loss))).factors)

    def _race_on_shorter(self, shorter: Tensor, best: Fits, init: str | Result) -> Fits:
        workspace, own = self.workspace.aside(shorter, self.runner.stopping), self.objective
        workspace.whole = least_squares(shorter, own.symmetry, own.ridge, own.linear)
        search = ObservedSearch(workspace, self.method)
        search.swaps = self.swaps
        winner = search.race(workspace.runner.enter(best.factors), init, search.effort()).best()
        return self.runner.enter({letter: winner.factors[letter] for letter in own.letters})

    def _without_redundant_slices(self) -> Tensor | None:
        """The tensor with the complete slices of its eliminated factor compressed, if many."""
        given, symmetry = self.workspace.problem.given, self.objective.symmetry
        if not isinstance(given, MaskedTensor) or self.objective.linear not in symmetry.unshared:
            return None
        (mode,) = symmetry.modes[self.objective.linear]
        shorter = shortened(given, mode, 3 * self.rank)
        return shorter and shorter.symmetrized(symmetry)

    def _gauss_newton(self, fits: Fits, stopping: Stopping) -> Fits:
        objective = _BorrowedCurvature(self.tensor, self.objective.symmetry, self.objective.ridge)
        return self.runner.run(GaussNewton(stopping.tol, gives_up=True), objective, fits, stopping)


def _two_best(losses: Array) -> Array:
    """The best optimum and, since the core may rank them wrongly, another that is close to it."""
    order = np.argsort(losses)
    excess = losses[order] / losses[order[0]] - 1
    return np.append(order[:1], order[(excess > DISTINCT) & (excess < CLOSE)][:1])
