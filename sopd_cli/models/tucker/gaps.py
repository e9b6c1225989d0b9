"""A Tucker fit of a tensor with gaps.

The complete problem, with zeros in the gaps, gives the first subspaces. L-BFGS then fits factors and
core to the observed entries alone. Unless what is left is weaker than every direction of the model,
more starts race. To meet a target error, the ranks grow until they do, and are then trimmed.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker import hosvd, starts
from sopd_cli.models.tucker.outcome import canonical, orthonormalised
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.solvers.hooi import sweep
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import HEAT_TOL, Effort, Heat, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.incomplete import IncompleteTensor

FIRST_SWEEPS = 2
SEARCH_ITERATIONS = 150
HEAT_WORK = 5_000_000  # multiplications per component in one pass of a heat


class GapPlanner:
    def __init__(self, problem: Problem, settings: TuckerSettings, runner: Runner) -> None:
        if settings.method != "auto":
            raise SopdError(f"{settings.method} needs a tensor without gaps; use --method auto")
        assert isinstance(problem.tensor, IncompleteTensor)
        self.problem, self.settings, self.runner = problem, settings, runner
        self.symmetry, self.zero_filled = problem.symmetry, problem.tensor.values
        self.sizes = self.symmetry.sizes(problem.tensor.shape)
        tol = runner.stopping.tol
        self.searching = runner.stopping._replace(
            tol=tol and max(tol, HEAT_TOL), stage_iterations=SEARCH_ITERATIONS
        )

    def plan(self, init: str | Result) -> Fits:
        runner, wanted = self.runner, self.settings.starts
        if not self.settings.rank:
            return self._meet_target()
        ranks = self.settings.ranks_for(self.symmetry, self.zero_filled.shape)
        filled = TuckerObjective(self.zero_filled, self.symmetry, ranks)
        if isinstance(init, Result):
            first = starts.start_from(init, filled)
            first[CORE] = starts.core_from(init, first, self.symmetry)
        else:
            first = self._with_core(filled, starts.first_start(init, filled, runner))
        fit = self._run(runner.enter(first), self.searching)
        is_settled = isinstance(init, Result) or self._is_convincing(fit)[0]
        if (wanted or 1) > 1 or not (wanted or is_settled):
            fit = self._race(filled, fit)
        return self._run(fit, runner.stopping)

    def _run(self, fits: Fits, stopping: Stopping, record: Array | None = None) -> Fits:
        ranks = {letter: fits.factors[letter].shape[1] for letter in self.sizes}
        objective = IncompleteTucker(self.problem.given, self.symmetry, ranks)
        return self.runner.run(Lbfgs(), objective, fits, stopping, record=record)

    def _with_core(self, filled: TuckerObjective, factors: Factors) -> Factors:
        """Gaps scale the projection down by about the observed share."""
        for _ in range(FIRST_SWEEPS):
            factors = sweep(filled, factors).factors
        given = self.problem.given
        core = filled.project([factors[letter] for letter in self.symmetry.spec])
        return factors | {CORE: core / ((given.norms[0] or 1) * given.coverage)}

    def _is_convincing(self, fits: Fits) -> Array:
        """Whether the residual is weak, and no part of the model hides in the gaps."""
        core, given = orthonormalised(self.symmetry, fits.factors)[CORE], self.problem.given
        weakest = weakest_energy(core, self.symmetry, self.sizes) * given.coverage
        is_modest = np.linalg.norm(core) ** 2 * given.coverage < 4
        return (fits.error <= self.searching.goal) | (is_modest & (fits.error**2 < weakest))

    def _race(self, filled: TuckerObjective, first: Fits) -> Fits:
        def run_heat(heat: Heat) -> Fits:
            factors = starts.random_start(filled, self.runner, 1, heat.number + 1, heat.width)
            stopping = heat.stopping._replace(stage_iterations=SEARCH_ITERATIONS)
            return self._run(
                self.runner.enter(self._with_core(filled, factors)), stopping, heat.record
            )

        widest = int(np.clip(HEAT_WORK // self.problem.given.work, 1, 8))
        if wanted := self.settings.starts:
            return race(self.runner, run_heat, Effort.exactly(wanted - 1, widest), first).best()
        effort = Effort(min(3, widest), widest, least=3, most=min(9, 3 * widest))
        return race(self.runner, run_heat, effort, first, is_convincing=self._is_convincing).best()

    def _meet_target(self) -> Fits:
        runner, given, target = self.runner, self.problem.given, self.settings.target_error
        assert target is not None
        whole = TuckerObjective(self.zero_filled, self.symmetry, self.sizes)
        size, best = 1, None
        while True:
            filled = whole.at_ranks(dict.fromkeys(self.sizes, size))
            first = self._with_core(filled, starts.first_start("auto", filled, runner))
            fit = self._run(runner.enter(first), self.searching._replace(target_error=None))
            best = fit if best is None or fit.loss[0] < best.loss[0] else best
            size += max(size // 4, 1)
            larger = whole.at_ranks(dict.fromkeys(self.sizes, size)).ranks
            is_determined = (
                hosvd.stored_numbers(self.symmetry, self.sizes, larger) < given.observed_count
            )
            if best.error[0] <= target or larger == filled.ranks or not is_determined:
                break
        core, factors = canonical(self.symmetry, orthonormalised(self.symmetry, best.factors))
        allowance = max(target**2 - best.error[0] ** 2, 0) / given.coverage
        for share in (1, 0.25):
            model = hosvd.trimmed(factors | {CORE: core}, self.symmetry, share * allowance)
            if (fit := self._run(runner.enter(model), runner.stopping)).error[0] <= target:
                return fit
        return self._run(best, runner.stopping)
