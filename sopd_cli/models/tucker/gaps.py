"""A Tucker fit of a tensor with gaps.

Where entries are plentiful, the HOSVD of a refilled tensor is the first start. Otherwise zeros
stand in for the gaps or, where that would fit single entries, each mode's Gram matrix less its
diagonal gives the subspaces, and a fading ridge keeps the model from running away into the gaps.
L-BFGS fits factors and core to the observed entries alone. Unless what is left offers much less
than every direction of the model, and none of those hides in the gaps, a start from `growth`
follows, and then starts race. That start also runs where the zeros' noise may have drowned a
direction.

Modes whose slices all have the same gaps are compressed first, and the search runs on that tensor.

A large tensor with plentiful entries is refilled instead, and searched as a complete one.

To meet a target error, all ranks grow until they do, and then each falls for as long as it can.
They stop growing once the model has more free numbers than there are observed entries.
"""

from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.multilinear import expanded, orthonormal_rows
from sopd_cli.algebra.trees import join
from sopd_cli.errors import SopdError
from sopd_cli.models.drowning import drowned_energy, is_plentiful, zeros_outweigh
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker import hosvd, starts
from sopd_cli.models.tucker.doubt import is_doubtful
from sopd_cli.models.tucker.growth import grown
from sopd_cli.models.tucker.outcome import free_numbers, orthonormalised
from sopd_cli.models.tucker.plans import METHODS, Planner
from sopd_cli.models.tucker.rivals import SLIGHT_WORK
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.solvers.hooi import sweep, truncate
from sopd_cli.solvers.imputation import Imputing
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, Heat, for_ranking, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.common_gaps import compressed
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.incomplete import IncompleteTensor, MaskedTensor
from sopd_cli.tensors.misfit import misfit
from sopd_cli.tensors.refilling import refilled, refilled_with
from sopd_cli.tensors.spectral import leading_subspace

SCARCE = 0.3  # the observed share below which zeros are no stand-in for the gaps
FIRST_SWEEPS = 2
STARTING_RIDGES, RIDGE_ITERATIONS = (1.0, 0.1), 20
SEARCH_ITERATIONS = 150
SPIKE = 0.2  # of the mean over slices: what the subspace leaves out of one that it nearly contains
CHEAP_RACE = 100_000  # entries
SPREAD = 0.05  # the most that one fibre may hold of a direction, times the missing share
HEAT_WORK = 5_000_000  # multiplications per component in one pass of a heat


class GapPlanner:
    def __init__(
        self, problem: Problem, ranks: dict[str, int], settings: TuckerSettings, runner: Runner
    ) -> None:
        is_dense = isinstance(problem.given, MaskedTensor)
        can_impute = is_dense and settings.method != "hosvd"
        if settings.method != "auto" and not settings.rank:
            raise SopdError("with gaps, only --method auto chooses ranks; use it, or give --rank")
        if settings.method != "auto" and not can_impute:
            raise SopdError(
                f"{settings.method} can't fit these gaps: only hooi, als and newton fill gaps in, "
                "in a dense tensor with over 4 % observed; use --method auto"
            )
        assert isinstance(problem.tensor, IncompleteTensor)
        self.problem, self.stated, self.settings, self.runner = problem, ranks, settings, runner
        self.symmetry, self.zero_filled = problem.symmetry, problem.tensor.values
        self.tensor, self.is_scarce = problem.tensor, problem.tensor.coverage < SCARCE
        self.sizes = self.symmetry.sizes(problem.tensor.shape)
        self.is_start_clear = False
        self.searching = for_ranking(runner.stopping)._replace(stage_iterations=SEARCH_ITERATIONS)

    def plan(self, init: str | Result) -> Fits:
        runner, wanted = self.runner, self.settings.starts
        if not self.settings.rank:
            return self._meet_target(self.settings.target_error or 0.0)
        is_left_to_us = self.settings.method == "auto" and init == "auto" and not wanted
        if is_left_to_us and (model := self._where_slices_share_gaps()):
            return self._run(runner.enter(model), runner.stopping)
        filled = self._filled(self.stated)
        first = self._first_start(filled, init)
        if self.settings.method != "auto":
            return self._impute(filled, first)
        if isinstance(init, Result):
            fit = self._run(runner.enter(first), self.searching)
        else:
            fit = self._descend(first, self.searching)
            if not wanted:
                return self._search(filled, fit)
        return self._run(self._race(filled, fit) if (wanted or 1) > 1 else fit, runner.stopping)

    def _search(self, filled: TuckerObjective, fit: Fits) -> Fits:
        if self._may_be_drowned(fit) or not self._is_convincing(fit)[0]:
            if self._has_stand_in(filled, fit):
                rival = self._run(self.runner.enter(self._from_stand_in(fit)), self.searching)
                return self._run(join(fit, rival).best(), self.runner.stopping)
            fit = self._regrown(filled, fit)
            if not self._is_convincing(fit)[0]:
                return self._run(self._race(filled, fit), self.runner.stopping)
        fit = self._run(fit, self.runner.stopping)
        if self._is_exact(fit) or self._is_modest(orthonormalised(self.symmetry, fit.factors)):
            return fit
        return self._run(self._race(filled, fit), self.runner.stopping)  # it ran away late

    def _has_stand_in(self, filled: TuckerObjective, fit: Fits) -> bool:
        """Whether a race would be dear, and the gaps hide as much of the model as chance would."""
        if self.tensor.work <= CHEAP_RACE or not self._is_plentiful(filled):
            return False
        model = orthonormalised(self.symmetry, fit.factors)
        peaks = sorted(_leverages(model[letter]).max() for letter in self.symmetry.spec)
        is_spread = peaks[0] * peaks[1] * (1 - self.tensor.coverage) < SPREAD
        return is_spread and self._is_modest(model) and not fit.is_unfinished[0]

    def _is_plentiful(self, filled: TuckerObjective) -> bool:
        return is_plentiful(self.tensor, self.symmetry, max(filled.ranks.values()))

    def _from_stand_in(self, fit: Fits) -> Factors:
        """The best model of the tensor refilled from this fit, which is far quicker to search."""
        assert isinstance(self.tensor, MaskedTensor)
        model, norm = fit.factors, self.problem.given.norms[0]
        bases = [model[letter] for letter in self.symmetry.spec]
        tensor = refilled_with(self.tensor, expanded(model[CORE] * norm, [*bases]))
        problem = self.problem._replace(given=tensor, tensor=tensor)
        aside = self.runner.aside(self.searching._replace(target_error=None, stage_iterations=None))
        model = Planner(problem, self.stated, self.settings, aside).plan("auto").factors
        return model | {CORE: model[CORE] / norm}

    def _where_slices_share_gaps(self) -> Factors | None:
        """The model of a tensor in which such slices are compressed, if they are many."""
        given, symmetry, runner = self.problem.given, self.symmetry, self.runner
        sizes = {
            letter: 2 * self.stated[letter] + hosvd.SPARE_VECTORS for letter in symmetry.unshared
        }
        if not (found := compressed(given, symmetry, sizes, partial(runner.random, "sketch"))):
            return None
        short, bases = found
        problem = self.problem._replace(given=short, tensor=short.symmetrized(symmetry))
        aside = runner.aside(for_ranking(runner.stopping)._replace(target_error=None))
        model = GapPlanner(problem, self.stated, self.settings, aside).plan("auto").factors
        model = model | {letter: model[letter] @ basis for letter, basis in bases.items()}
        return model | {CORE: model[CORE] * short.norms[0] / (given.norms[0] or 1)}

    def _first_start(self, filled: TuckerObjective, init: str | Result) -> Factors:
        if isinstance(init, Result):
            factors = starts.start_from(init, filled, self.stated)
            return factors | {CORE: starts.core_from(init, factors, self.symmetry)}
        if init == "random":
            return self._random_start(filled, 0)
        if self._is_plentiful(filled):
            return self._refilled_start(filled.ranks)
        return self._with_core(filled, self._leading(filled))

    def _refilled_start(self, ranks: dict[str, int]) -> Factors:
        self.runner.announce("hosvd")
        symmetry, random = self.symmetry, partial(self.runner.random, "sketch")
        sizes = {letter: rank + hosvd.SPARE_VECTORS for letter, rank in ranks.items()}
        _, (core, bases), self.is_start_clear = refilled(
            self.tensor, symmetry, ranks, lambda own: compress(own, symmetry, sizes, random)
        )
        model = hosvd.lifted(truncate(core.as_stack(), symmetry, ranks), bases)
        return model | {CORE: model[CORE] / (self.tensor.norms[0] or 1)}

    def _random_start(self, filled: TuckerObjective, draw: int) -> Factors:
        factors = starts.random_start(filled.ranks, self.sizes, self.runner, 1, draw)
        return self._with_core(filled, factors)

    def _impute(self, filled: TuckerObjective, first: Factors) -> Fits:
        """A named method, alone from each start."""
        runner, method = self.runner, Imputing(METHODS[self.settings.method]())
        objective = IncompleteTucker(self.problem.given, self.symmetry, filled.ranks)
        best = runner.run(method, objective, runner.enter(first))
        for draw in range(1, self.settings.starts or 1):
            other = runner.enter(self._random_start(filled, draw))
            best = join(best, runner.run(method, objective, other)).best()
        return best

    def _filled(self, ranks: dict[str, int]) -> TuckerObjective:
        return TuckerObjective(self.zero_filled, self.symmetry, ranks)

    def _run(
        self, fits: Fits, stopping: Stopping, record: Array | None = None, ridge: float = 0.0
    ) -> Fits:
        ranks = {letter: fits.factors[letter].shape[1] for letter in self.sizes}
        objective = IncompleteTucker(self.problem.given, self.symmetry, ranks)
        objective.ridge, name = ridge, "ridge" if ridge else None
        method = Lbfgs(gives_up=True)
        return self.runner.run(method, objective, fits, stopping, record=record, name=name)

    def _leading(self, filled: TuckerObjective) -> Factors:
        if not self.is_scarce:
            return hosvd.quick_start(filled, self.runner).factors
        self.runner.announce("subspace")
        return {
            letter: orthonormal_rows(
                leading_subspace(self.tensor, modes[0], filled.ranks[letter])[None]
            )
            for letter, modes in self.symmetry.modes.items()
        }

    def _with_core(self, filled: TuckerObjective, factors: Factors) -> Factors:
        """A whole start from subspaces. Gaps shrink the projection by the observed share."""
        for _ in range(0 if self.is_scarce else FIRST_SWEEPS):
            factors = sweep(filled, factors).factors
        core = filled.project([factors[letter] for letter in self.symmetry.spec])
        return factors | {CORE: core / ((self.tensor.norms[0] or 1) * self.tensor.coverage)}

    def _descend(self, model: Factors, stopping: Stopping, record: Array | None = None) -> Fits:
        """From new starts towards their optima."""
        fits = self.runner.enter(model)
        for ridge in STARTING_RIDGES if self.is_scarce else ():
            rough = self.runner.stopping._replace(tol=1e-4, stage_iterations=RIDGE_ITERATIONS)
            fits = self._run(fits, rough, ridge=ridge)
        return self._run(fits, stopping._replace(stage_iterations=SEARCH_ITERATIONS), record)

    def _is_convincing(self, fits: Fits) -> Array:
        """Whether the residual is weak, and the model modest."""
        model, coverage = orthonormalised(self.symmetry, fits.factors), self.tensor.coverage
        is_weak = fits.error**2 < weakest_energy(model[CORE], range(self.symmetry.order)) * coverage
        is_modest = self._is_modest(model)
        if is_modest and not is_weak[0] and not fits.is_unfinished[0]:
            is_weak = self._has_no_rival(fits._replace(factors=model))
        return self._is_exact(fits) | (is_modest & is_weak)

    def _is_exact(self, fit: Fits) -> bool:
        return bool(fit.error[0] <= self.searching.goal)

    def _is_modest(self, model: Factors) -> bool:
        """Whether no part of an orthonormalised model seems to hide in the gaps.

        A slice that has a direction nearly to itself is free to take any values in its gaps.
        """
        if np.linalg.norm(model[CORE]) ** 2 * self.tensor.coverage > 2:
            return False
        rests = (1 - _leverages(model[letter]) for letter in self.sizes)
        has_spike = any(own.min() + 1e-9 < SPIKE * own.mean() for own in rests)
        return self.tensor.work > CHEAP_RACE or not has_spike

    def _has_no_rival(self, fit: Fits) -> Array:
        """`doubt` on the misfit, in which a direction shows with the observed share of its size."""
        given, model = self.problem.given, fit.factors
        if self.is_scarce or not isinstance(given, MaskedTensor):
            return np.array([False])
        core = model[CORE] * given.norms[0]
        residual = misfit(given, core, [model[letter] for letter in self.symmetry.spec])
        ranks = {letter: model[letter].shape[1] for letter in self.sizes}
        objective = TuckerObjective(residual, self.symmetry, ranks, given.norms)
        return ~is_doubtful(objective, fit._replace(factors=model | {CORE: core * given.coverage}))

    def _may_be_drowned(self, fit: Fits) -> bool:
        """Whether a direction is faint beside the noise that zeros in the gaps make."""
        tensor, symmetry = self.tensor, self.symmetry
        if self._is_exact(fit) or self.is_start_clear or not zeros_outweigh(tensor, fit.error[0]):
            return False
        model = orthonormalised(symmetry, fit.factors)
        core = self.zero_filled.project([model[letter] for letter in symmetry.spec])
        weakest = weakest_energy(core / tensor.norms[0], range(symmetry.order))[0]
        return bool(weakest / tensor.coverage < drowned_energy(tensor, symmetry))

    def _regrown(self, filled: TuckerObjective, fit: Fits) -> Fits:
        start = grown(self.problem.given, self.symmetry, filled.ranks, self.runner)
        return join(fit, self._run(self.runner.enter(start), self.searching)).best()

    def _race(self, filled: TuckerObjective, first: Fits) -> Fits:
        """With little observed, only starts within the leading subspaces succeed."""
        sizes, bases = self.sizes, None
        if self.is_scarce:
            sizes = {name: min(rank + 2, sizes[name]) for name, rank in filled.ranks.items()}
            bases = self._leading(self._filled(sizes))

        def run_heat(heat: Heat) -> Fits:
            factors = starts.random_start(
                filled.ranks, sizes, self.runner, 1, heat.number + 1, heat.width
            )
            factors = hosvd.lifted(factors, bases) if bases else factors
            return self._descend(self._with_core(filled, factors), heat.stopping, heat.record)

        widest = int(np.clip(HEAT_WORK // self.tensor.work, 1, 8))
        if wanted := self.settings.starts:
            return race(self.runner, run_heat, Effort.exactly(wanted - 1, widest), first).best()
        opening = widest if self.tensor.work * min(filled.ranks.values()) <= SLIGHT_WORK else 3
        effort = Effort(min(opening, widest), widest, least=3, most=min(9, 3 * widest))
        return race(self.runner, run_heat, effort, first, is_convincing=self._is_convincing).best()

    def _meet_target(self, target: float) -> Fits:
        whole, size, best = self._filled(self.sizes), 1, None
        observed, is_saturated = self.tensor.observed_count, False
        while best is None or best.error[0] > target:
            ranks = whole.at_ranks(dict.fromkeys(self.sizes, size)).ranks
            if best is not None and (is_saturated or size > 2 * max(ranks.values())):
                return self._run(best, self.runner.stopping)
            best, size = self._attempt(ranks), size + max(size // 4, 1)
            is_saturated = free_numbers(self.symmetry, self.sizes, ranks) > observed
        for letter in self.sizes:
            lowest = 1
            while lowest < ranks[letter]:  # by bisection
                trial = ranks | {letter: (lowest + ranks[letter]) // 2}
                if (fit := self._attempt(trial)).error[0] <= target:
                    best, ranks = fit, trial
                else:
                    lowest = trial[letter] + 1
        return best

    def _attempt(self, ranks: dict[str, int]) -> Fits:
        filled = self._filled(ranks)
        fit = self._descend(self._first_start(filled, "auto"), self.searching)
        return self._regrown(filled, fit) if self._may_be_drowned(fit) else fit


def _leverages(basis: Array) -> Array:
    """The share of each slice's own direction that lies in the span of these orthonormal rows."""
    return np.vecdot(basis.mT, basis.mT)
