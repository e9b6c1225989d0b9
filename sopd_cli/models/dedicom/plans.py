"""The stages of a DEDICOM fit.

Cores that are free in every slice fit at least as well as the model's. If the algebraic start ends
within what such cores would gain from noise alone, no other start can be materially better. A few
gaps are filled in for that start.

Otherwise the problem has many local optima, so `auto` races starts by L-BFGS, in an arena that is
smaller than the tensor. The best few are compared on the whole tensor, and the winner is refined.
Some starts run off towards terms that grow and cancel. Those win only if all do.

Many optima differ only in the signs of some slices' scales, which descent can't change. So after
the first heat, starts have their scales solved afresh a few times on the way, and each
slice of the winner is searched for its best (`scales`).
"""

from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, inner
from sopd_cli.algebra.multilinear import orthonormal_rows
from sopd_cli.algebra.trees import join, take
from sopd_cli.machine import require_memory
from sopd_cli.models.dedicom import starts
from sopd_cli.models.dedicom.arena import SMALL_WORK, Arena
from sopd_cli.models.dedicom.outcome import is_degenerate, unknowns_of
from sopd_cli.models.dedicom.scales import best_scales
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.models.dedicom.starts import NEARLY_EXACT
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.warm_start import check_init
from sopd_cli.objectives.dedicom import RELATIONS, SCALES, DedicomObjective
from sopd_cli.objectives.dedicom_scales import ScalesObjective
from sopd_cli.objectives.tucker import weakest_energy
from sopd_cli.solvers import racing
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import PATIENCE, SAME_OPTIMUM, Effort, Heat, for_ranking
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.compression import SKETCH_ABOVE

SPARE_VECTORS = 4
HEAT_ITERATIONS = 250
RESCALINGS, RESCALING_PERIOD = 4, 20
LAST_RESCALINGS, LEAST_GAIN = 4, 1e-5  # of the winner, while its error falls by this share
HEAT_WORK = 30_000_000  # multiplications in one pass of a heat
WIDEST_HEAT = 32
FINALISTS = 4
DEVIATIONS = 3  # of the noise's energy, by which it may exceed its mean
PASS_COPIES = 4  # of the tensor projected on one mode of actors


class Planner:
    def __init__(self, problem: Problem, settings: DedicomSettings, runner: Runner) -> None:
        self.settings, self.runner, self.rank = settings, runner, settings.rank
        self.whole = DedicomObjective(
            problem.given, problem.symmetry, self.rank, nonnegative=settings.nonnegative
        )
        self.method = BoundedLbfgs() if settings.nonnegative else Lbfgs()
        actors = problem.given.shape[self.whole.pair[0]]
        self.space_size = min(2 * self.rank + SPARE_VECTORS, actors)
        needed = 8 * PASS_COPIES * self.space_size * problem.given.size // actors
        if problem.given.size > SKETCH_ABOVE:
            needed += problem.given.budget.held + _regrouping_bytes(self.whole)
        require_memory(needed, "a fit at this rank", settings.resources.max_memory)

    def plan(self, init: str | Result) -> Fits:
        settings, runner = self.settings, self.runner
        is_single = isinstance(init, Result) or init == "svd" or settings.method != "auto"
        if not is_single:
            return self._searched(settings.starts) if settings.starts else self._auto()
        first = self._refine(runner.enter(self._first_start(init)))
        more = (settings.starts or 1) - 1
        if more and settings.method == "auto":
            return join(self._handicapped(first), self._searched(more)).best()
        for draw in range(1, more + 1):
            other = self._refine(runner.enter(self._draw(self.whole, self.space, 1, draw)))
            first = self._handicapped(join(first, other)).best()
        return first

    @cached_property
    def space(self) -> Array:
        self.runner.announce("compress")
        tensor, random = self.whole.tensor, self.runner.random("sketch")
        return starts.actor_space(tensor, self.whole.pair, self.space_size, random)

    @cached_property
    def arena(self) -> Arena:
        return Arena(self.whole, self.space)

    def _auto(self) -> Fits:
        if not (direct := self._direct(self.arena)):
            return self._rescaled(self._searched(None))
        if (best := self._settle(direct)).loss[0] <= 1:
            return best
        return self._rescaled(join(best, self._searched(None)).best())  # filled gaps misled it

    def _searched(self, count: int | None) -> Fits:
        return self._settle(self._finalists(count))

    def _refine(self, fit: Fits) -> Fits:
        return self.runner.run(self.method, self.whole, fit)

    def _settle(self, finalists: Fits) -> Fits:
        """Refine the best, and the next as well whenever one turns out degenerate."""
        refined = []
        for place in np.argsort(finalists.loss):
            refined.append(fit := self._refine(take(finalists, slice(place, place + 1))))
            if not is_degenerate(fit.factors, fit.error, self.whole.tensor.coverage)[0]:
                break
        return self._handicapped(join(*refined)).best()

    def _rescaled(self, best: Fits) -> Fits:
        """Give each slice its best scales and refine, for as long as that helps."""
        whole, runner = self.whole, self.runner
        is_dear = whole.tensor.has_gaps and whole.tensor.work * self.rank > SMALL_WORK
        if is_dear or not whole.others:
            return best
        for _ in range(LAST_RESCALINGS):
            if not best.error[0] > max(runner.stopping.goal, NEARLY_EXACT):
                break
            slices = ScalesObjective(whole, best.factors)
            scales = best_scales(slices, runner.aside(), best.factors[SCALES])
            if not slices.evaluate(scales).error[0] < best.error[0] * (1 - LEAST_GAIN):
                break
            rival = self._handicapped(self._refine(runner.enter(best.factors | {SCALES: scales})))
            if not rival.loss[0] < best.loss[0]:
                break
            best = rival
        return best

    def _finalists(self, count: int | None) -> Fits:
        """The most promising fits of the whole tensor."""
        runner, arena = self.runner, self.arena
        pool = self._race(arena, count)
        if arena.objective is self.whole:
            return racing.finalists(pool, FINALISTS)
        finalists = racing.finalists(pool, min(FINALISTS, self._widest_heat(self.whole)))
        if len(finalists.ids) == 1:  # whatever can be settled there spares passes
            stopping = runner.stopping._replace(stage_iterations=3 * HEAT_ITERATIONS)
            finalists = runner.run(
                self.method, arena.objective, finalists, stopping, lift=arena.lift
            )
        finalists = finalists._replace(factors=arena.lift(finalists.factors))
        if len(finalists.ids) == 1:
            return finalists
        stopping = for_ranking(runner.stopping, PATIENCE)._replace(stage_iterations=HEAT_ITERATIONS)
        return self._handicapped(runner.run(self.method, self.whole, finalists, stopping))

    def _direct(self, arena: Arena) -> Fits | None:
        """The fit from the algebraic start, if it is as good as the data allows."""
        if not starts.has_algebraic_start(arena.objective):
            return None
        if self.whole.tensor.has_gaps:
            if not (found := starts.without_gaps(self.whole, self.space)):
                return None
            arena = Arena(*found)
        runner, objective = self.runner, arena.objective
        space = orthonormal_rows(arena.space[:, : self.rank])
        cores = starts.free_cores(objective, space)
        floor = max(1 - inner(cores, cores)[0], 0)
        if not floor - objective.lost < weakest_energy(cores, [0, 1])[0]:
            return None  # another subspace may fit as well

        def lift(unknowns: Factors, owners: Array | None = None) -> Factors:
            model = arena.lift(unknowns)
            return model | {RELATIONS: model[RELATIONS] * (arena.whole.norm / self.whole.norm)}

        start = starts.algebraic(objective, space, runner.random("pencils"))
        stopping = runner.stopping._replace(stage_iterations=HEAT_ITERATIONS)
        fit = runner.run(self.method, objective, runner.enter(start), stopping, lift=lift)
        fit = self._handicapped(fit)
        if not fit.loss[0] ** 2 <= floor * (1 + self._noise_share(objective)) + NEARLY_EXACT**2:
            return None
        return fit._replace(factors=lift(fit.factors))

    def _noise_share(self, arena: DedicomObjective) -> float:
        """The share of their own squared error by which free cores beat the model on noise."""
        rank, tensor = self.rank, self.whole.tensor
        loadings, per_slice = rank * tensor.shape[arena.pair[0]], rank * (rank - 1)
        fitted = self.whole.slices * per_slice + loadings * self.settings.nonnegative
        left = max(tensor.size - self.whole.slices * rank**2 - loadings, 1)
        spread = 1 + DEVIATIONS * np.sqrt(2 / (arena.slices * per_slice))
        return max(fitted / left * spread, 2 * SAME_OPTIMUM)

    def _race(self, arena: Arena, count: int | None) -> Fits:
        runner, objective, lift = self.runner, arena.objective, arena.lift
        briefly = runner.stopping._replace(stage_iterations=RESCALING_PERIOD)
        is_free = bool(objective.others) and not self.settings.nonnegative

        def run_heat(heat: Heat) -> Fits:
            fits = runner.enter(self._draw(objective, arena.space, heat.width, heat.number))
            for _ in range(RESCALINGS * (heat.number > 0 and is_free)):
                fits = runner.run(self.method, objective, fits, briefly, lift=lift)
                scales = starts.scales_for(objective, fits.factors)
                fits = fits._replace(factors=fits.factors | {SCALES: scales})
            stopping = heat.stopping._replace(stage_iterations=HEAT_ITERATIONS)
            fits = runner.run(self.method, objective, fits, stopping, lift=lift, record=heat.record)
            return self._handicapped(fits)

        widest = self._widest_heat(objective)
        effort = Effort(min(8, widest), widest, min(24, 3 * widest), most=min(56, 4 * widest))
        return racing.race(
            runner,
            run_heat,
            Effort.exactly(count, widest) if count else effort,
            is_convincing=None if count else lambda best: best.loss < NEARLY_EXACT,
        )

    def _handicapped(self, fits: Fits) -> Fits:
        """A degenerate fit ranks below every sound one, whose loss is at most 1."""
        coverage = self.whole.tensor.coverage
        return fits._replace(loss=fits.error + is_degenerate(fits.factors, fits.error, coverage))

    def _widest_heat(self, arena: DedicomObjective) -> int:
        tensor = arena.tensor  # a sparse one's products may outweigh its entries
        work = max(tensor.work, 8 * tensor.size // tensor.shape[arena.pair[0]])
        return int(np.clip(HEAT_WORK // (work * self.rank), 1, WIDEST_HEAT))

    def _draw(self, arena: DedicomObjective, space: Array, fits: int, draw: int) -> Factors:
        choose = starts.pure_actors if self.settings.nonnegative else starts.rotations
        random = self.runner.random("starts", draw)
        actors = choose(space[:, : self.rank], fits, random)
        # Taken as zeros, gaps may keep a group out of the leading subspace.
        if self.whole.tensor.has_gaps:
            actors[1::2] = starts.anywhere(space, self.rank, fits // 2, arena.lowest, random)
        return starts.completed(arena, actors)

    def _first_start(self, init: str | Result) -> Factors:
        if isinstance(init, Result):
            return start_from(init, self.whole)
        if init != "svd":
            return self._draw(self.whole, self.space, 1, 0)
        leading = self.space[:, : self.rank]
        if not self.settings.nonnegative:
            return starts.completed(self.whole, leading)
        # Without signs the terms no longer cancel, and from so large a model descent ends at zero.
        start = starts.completed(self.whole, np.abs(leading))
        return start | {RELATIONS: start[RELATIONS] / max(self.whole.final_error(start), 1)}


def _regrouping_bytes(objective: DedicomObjective) -> int:
    """A sparse stack is listed anew for each mode of actors that its fibres don't run along."""
    if not (objective.tensor.is_sparse and objective.others):
        return 0
    from sopd_cli.tensors.incomplete import IncompleteTensor
    from sopd_cli.tensors.sparse import SparseTensor, listed_bytes

    tensor = objective.tensor
    listed = tensor.values if isinstance(tensor, IncompleteTensor) else tensor
    assert isinstance(listed, SparseTensor)
    lists = sum(mode != listed.pattern.inner for mode in objective.pair)
    return lists * listed_bytes(len(listed.pattern), listed.shape)


def start_from(result: Result, objective: DedicomObjective) -> Factors:
    is_dedicom = result.model == "dedicom" and not result.each
    check_init(result, objective.tensor, objective.rank, "single DEDICOM", is_dedicom)
    unknowns = {name: np.nan_to_num(values) for name, values in unknowns_of(result).items()}
    return unknowns | {RELATIONS: unknowns[RELATIONS] / (result.norm or 1)}
