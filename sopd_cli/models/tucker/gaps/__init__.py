"""A Tucker fit of a tensor with gaps.

L-BFGS fits factors and core to the observed entries alone. Where those are scarce, a fading ridge
first keeps the model from running away into the gaps. If the first fit doesn't convince
(`scrutiny`), or the zeros' noise may have drowned a direction, a start from `growth` follows, and
then starts race.

Two stand-ins make that cheaper. Modes whose slices all have the same gaps are compressed, and a
large tensor with plentiful entries is refilled and searched as a complete one.

To meet a target error, all ranks grow until they do, and then each falls for as long as it can.
They stop growing once the model has twice as many free numbers as there are observed entries.
"""

from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import expanded
from sopd_cli.algebra.trees import join
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.gaps.growth import grown
from sopd_cli.models.tucker.gaps.scrutiny import Scrutiny
from sopd_cli.models.tucker.gaps.starts import SCARCE, Starts
from sopd_cli.models.tucker.hosvd import SPARE_VECTORS, lifted
from sopd_cli.models.tucker.long_mode import completed
from sopd_cli.models.tucker.outcome import free_numbers, orthonormalised
from sopd_cli.models.tucker.plans import METHODS, Planner
from sopd_cli.models.tucker.rivals import SLIGHT_WORK
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.models.tucker.starts import core_from, start_from
from sopd_cli.objectives.tucker import CORE, usable
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.solvers.hooi import truncate
from sopd_cli.solvers.imputation import Imputing
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, Heat, for_ranking, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.common_gaps import compressed
from sopd_cli.tensors.incomplete import MaskedTensor
from sopd_cli.tensors.refilling import refilled_with

STARTING_RIDGES, RIDGE_ITERATIONS = (1.0, 0.1), 20
SEARCH_ITERATIONS = 150
HEAT_WORK = 5_000_000  # multiplications per component in one pass of a heat


class GapPlanner:
    def __init__(
        self, problem: Problem, ranks: dict[str, int], settings: TuckerSettings, runner: Runner
    ) -> None:
        can_impute = isinstance(problem.given, MaskedTensor) and settings.method != "hosvd"
        if settings.method != "auto" and not settings.rank:
            raise SopdError("with gaps, only --method auto chooses ranks; use it, or give --rank")
        if settings.method != "auto" and not can_impute:
            raise SopdError(
                f"{settings.method} can't fit these gaps: only hooi, als and newton fill gaps in, "
                "in a dense tensor with over 4 % observed; use --method auto"
            )
        self.problem, self.stated, self.settings, self.runner = problem, ranks, settings, runner
        self.tensor, self.symmetry = problem.tensor, problem.symmetry
        self.sizes = self.symmetry.sizes(self.tensor.shape)
        self.searching = for_ranking(runner.stopping)._replace(stage_iterations=SEARCH_ITERATIONS)

    def plan(self, init: str | Result) -> Fits:
        runner, wanted = self.runner, self.settings.starts
        if not self.settings.rank:
            return self._meet_target(self.settings.target_error or 0.0)
        is_left_to_us = self.settings.method == "auto" and init == "auto" and not wanted
        if is_left_to_us and (model := self._where_slices_share_gaps()):
            return self._refine(runner.enter(model))
        starts = Starts(self.problem, self.stated, runner)
        if isinstance(init, Result):
            first = start_from(init, starts.zero_filled, self.stated)
            first |= {CORE: core_from(init, first, self.symmetry)}
        else:
            first = starts.random(0) if init == "random" else starts.first()
        if self.settings.method != "auto":
            return self._impute(starts, first)
        if isinstance(init, Result):
            fit = self._run(runner.enter(first), self.searching)
        else:
            fit = self._descend(first, self.searching)
            if not wanted:
                return self._search(starts, fit)
        return self._refine(self._race(starts, fit) if (wanted or 1) > 1 else fit)

    def _search(self, starts: Starts, fit: Fits) -> Fits:
        first = self._examine(fit)
        if first.may_be_drowned(starts) or not first.is_convincing():
            is_usable = usable(self.symmetry, self.stated) == self.stated  # as `Planner` needs
            if is_usable and starts.is_plentiful and first.suits_refilling():
                return self._refine(self._challenged(fit, self._where_refilled(fit)))
            fit = self._regrown(starts, fit)
            if not self._examine(fit).is_convincing():
                return self._refine(self._race(starts, fit))
        last = self._examine(fit := self._refine(fit))  # which may yet run away
        return fit if last.is_exact or last.is_modest() else self._refine(self._race(starts, fit))

    def _where_refilled(self, fit: Fits) -> Factors:
        """The best model of the tensor refilled from this fit."""
        assert isinstance(self.tensor, MaskedTensor)
        model, norm = fit.factors, self.problem.given.norms[0]
        bases = [model[letter] for letter in self.symmetry.spec]
        tensor = refilled_with(self.tensor, expanded(model[CORE] * norm, [*bases]))
        problem = self.problem._replace(given=tensor, tensor=tensor)
        best = Planner(problem, self.stated, self.settings, self._aside()).plan("auto")
        model = completed(tensor, self.symmetry, best).factors
        return model | {CORE: model[CORE] / norm}

    def _where_slices_share_gaps(self) -> Factors | None:
        """The best model of a tensor in which such slices are compressed, if they are many."""
        given, symmetry = self.problem.given, self.symmetry
        sizes = {letter: 2 * self.stated[letter] + SPARE_VECTORS for letter in symmetry.unshared}
        if not (found := compressed(given, symmetry, sizes, partial(self.runner.random, "sketch"))):
            return None
        short, bases = found
        problem = self.problem._replace(given=short, tensor=short.symmetrized(symmetry))
        model = GapPlanner(problem, self.stated, self.settings, self._aside()).plan("auto").factors
        model = model | {letter: model[letter] @ basis for letter, basis in bases.items()}
        return model | {CORE: model[CORE] * short.norms[0] / (given.norms[0] or 1)}

    def _impute(self, starts: Starts, first: Factors) -> Fits:
        """A named method, alone from each start."""
        runner, method = self.runner, Imputing(METHODS[self.settings.method]())
        objective = IncompleteTucker(self.problem.given, self.symmetry, starts.ranks)
        best = runner.run(method, objective, runner.enter(first))
        for draw in range(1, self.settings.starts or 1):
            other = runner.enter(starts.random(draw))
            best = join(best, runner.run(method, objective, other)).best()
        return best

    def _race(self, starts: Starts, first: Fits) -> Fits:
        spaces = starts.promising_spaces()

        def run_heat(heat: Heat) -> Fits:
            models = starts.random(heat.number + 1, heat.width, spaces)
            return self._descend(models, heat.stopping, heat.record)

        def is_convincing(best: Fits) -> Array:
            return np.array([self._examine(best).is_convincing()])

        widest = int(np.clip(HEAT_WORK // self.tensor.work, 1, 8))
        if wanted := self.settings.starts:
            return race(self.runner, run_heat, Effort.exactly(wanted - 1, widest), first).best()
        opening = widest if self.tensor.work * min(starts.ranks.values()) <= SLIGHT_WORK else 3
        effort = Effort(min(opening, widest), widest, least=3, most=min(9, 3 * widest))
        return race(self.runner, run_heat, effort, first, is_convincing=is_convincing).best()

    def _meet_target(self, target: float) -> Fits:
        size, best, is_saturated = 1, None, False
        while best is None or best.error[0] > target:
            ranks = {letter: min(size, own) for letter, own in self.sizes.items()}
            ranks = usable(self.symmetry, ranks)
            if best is not None and (is_saturated or size > 2 * max(ranks.values())):
                return self._refine(best)
            best, size = self._attempt(ranks), size + max(size // 4, 1)
            free = free_numbers(self.problem, ranks)
            is_saturated = free > 2 * self.problem.given.distinct_count(self.symmetry)
        for letter in self.sizes:
            lowest = 1
            while lowest < ranks[letter]:  # by bisection
                trial = ranks | {letter: (lowest + ranks[letter]) // 2}
                if (fit := self._truncated(best, trial)).error[0] <= target:
                    best, ranks = fit, trial
                else:
                    lowest = trial[letter] + 1
        return best

    def _attempt(self, ranks: dict[str, int]) -> Fits:
        starts = Starts(self.problem, ranks, self.runner)
        fit = self._descend(starts.first(), self.searching)
        return self._regrown(starts, fit) if self._examine(fit).may_be_drowned(starts) else fit

    def _truncated(self, fit: Fits, ranks: dict[str, int]) -> Fits:
        model = orthonormalised(self.symmetry, fit.factors)
        start = lifted(truncate(model[CORE], self.symmetry, ranks), model)
        return self._run(self.runner.enter(start), self.searching)

    def _regrown(self, starts: Starts, fit: Fits) -> Fits:
        start = grown(self.problem.given, self.symmetry, starts.ranks, self.runner)
        return self._challenged(fit, start)

    def _challenged(self, fit: Fits, start: Factors) -> Fits:
        return join(fit, self._run(self.runner.enter(start), self.searching)).best()

    def _examine(self, fit: Fits) -> Scrutiny:
        return Scrutiny(self.problem, fit, self.searching.goal)

    def _aside(self) -> Runner:
        return self.runner.aside(for_ranking(self.runner.stopping)._replace(target_error=None))

    def _descend(self, model: Factors, stopping: Stopping, record: Array | None = None) -> Fits:
        """From new starts towards their optima."""
        fits = self.runner.enter(model)
        for ridge in STARTING_RIDGES if self.tensor.coverage < SCARCE else ():
            rough = self.runner.stopping._replace(tol=1e-4, stage_iterations=RIDGE_ITERATIONS)
            fits = self._run(fits, rough, ridge=ridge)
        return self._run(fits, stopping._replace(stage_iterations=SEARCH_ITERATIONS), record)

    def _refine(self, fit: Fits) -> Fits:
        return self._run(fit, self.runner.stopping)

    def _run(
        self, fits: Fits, stopping: Stopping, record: Array | None = None, ridge: float = 0.0
    ) -> Fits:
        ranks = {letter: fits.factors[letter].shape[1] for letter in self.sizes}
        objective = IncompleteTucker(self.problem.given, self.symmetry, ranks)
        objective.ridge, name = ridge, "ridge" if ridge else None
        return self.runner.run(Lbfgs(), objective, fits, stopping, record=record, name=name)
