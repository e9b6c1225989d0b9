"""The stages of a Tucker fit.

`auto` starts from the HOSVD and runs HOOI, which settles within a few sweeps wherever each mode's
spectrum has a gap at its rank. Where it doesn't, the problem is also one with local optima, and
HOOI may crawl, or settle at once on the wrong one (`doubt`). Starts then race, on a compressed
tensor if the whole is large, and Newton's method finishes the best. Where one mode is very long,
both run on a short stand-in (`long_mode`).
"""

from copy import copy

import numpy as np

from sopd_cli.algebra.arrays import is_all, is_any
from sopd_cli.algebra.trees import join, take
from sopd_cli.machine import array_room, require_memory
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker import hosvd, long_mode, starts
from sopd_cli.models.tucker.doubt import is_doubtful
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import CORE, TuckerObjective, usable
from sopd_cli.solvers.grassmann import GrassmannNewton
from sopd_cli.solvers.hooi import Hooi, Hosvd, TuckerMethod
from sopd_cli.solvers.loop import Fits, unfinished
from sopd_cli.solvers.racing import PATIENCE, Effort, Heat, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.tucker_als import TuckerAls
from sopd_cli.status import Status
from sopd_cli.tensors.compression import SKETCH_ABOVE
from sopd_cli.tensors.dense import DenseTensor

METHODS: dict[str, type[TuckerMethod]] = {
    method.name: method for method in (Hosvd, Hooi, TuckerAls, GrassmannNewton)
}
QUICK_SWEEPS = 16
HEAT_SWEEPS = 40
RACE_ENTRIES = 100_000  # a larger tensor is compressed for the race
HEAT_WORK = 20_000_000  # multiplications in one pass of a heat
SLIGHT_WORK = 50_000  # in one pass of a start, below which its calls cost more
SKETCH_COPIES = 3  # of `TuckerObjective.memory`, while the race's core is found
FACTOR_COPIES = 6.5  # of the longest factor and two more columns, as measured in a sweep


def _sweep_bytes(objective: TuckerObjective) -> int:
    """Y and its unfolding, or a long factor's copies. The two peaks come at different times."""
    factor = max((objective.ranks[letter] + 2) * size for letter, size in objective.sizes.items())
    return max(2 * objective.memory // 3, int(8 * FACTOR_COPIES * factor))


class Planner:
    def __init__(
        self, problem: Problem, ranks: dict[str, int], settings: TuckerSettings, runner: Runner
    ) -> None:
        """`ranks` are the stated ones, if any. The fit leaves out columns that no core can use."""
        self.settings, self.runner, self.stated = settings, runner, ranks
        tensor, symmetry = problem.tensor, problem.symmetry
        ranks = usable(symmetry, ranks or symmetry.sizes(tensor.shape))
        self.whole = TuckerObjective(tensor, symmetry, ranks, problem.given.norms)
        if settings.rank:
            copies = 3 if tensor.streamed else 1  # there, this is all the memory that is used
            needed = copies * self.whole.memory
            if tensor.size > SKETCH_ABOVE and not tensor.streamed:
                needed = max(needed, tensor.budget.held + _sweep_bytes(self.whole))
            require_memory(needed, "a fit at this rank", settings.resources.max_memory)

    def plan(self, init: str | Result) -> Fits:
        runner, settings = self.runner, self.settings
        if not settings.rank:
            return self._meet_target()
        if settings.method == "hosvd":
            return runner.run(Hosvd(), self.whole, runner.enter(hosvd.hosvd(self.whole, runner)))
        start = starts.first_start(init, self.whole, runner, self.stated)
        if settings.method == "auto":
            return self._auto(start)
        method = METHODS[settings.method]()
        best = runner.run(method, self.whole, runner.enter(start.factors))
        for draw in range(1, settings.starts or 1):
            ranks, sizes = self.whole.ranks, self.whole.sizes
            other = runner.enter(starts.random_start(ranks, sizes, runner, runner.count, draw))
            best = join(best, runner.run(method, self.whole, other)).best()
        return best

    def _meet_target(self) -> Fits:
        """The HOSVD meets it at the ranks chosen, which leaves no method anything to do."""
        runner, settings = self.runner, self.settings
        assert settings.target_error is not None
        limit = settings.resources.max_memory
        model = hosvd.hosvd_within(self.whole, settings.target_error, runner, limit)
        ranks = {letter: model[letter].shape[1] for letter in self.whole.sizes}
        return runner.run(Hosvd(), self.whole.at_ranks(ranks), runner.enter(model))

    def _auto(self, start: hosvd.Start) -> Fits:
        runner = self.runner
        stopping = runner.stopping._replace(stage_iterations=QUICK_SWEEPS)
        hooi = Hooi(
            stopping.tol, stopping.target_error, is_exact=False, is_settled=start.is_settled
        )
        fits = runner.run(hooi, self.whole, runner.enter(start.factors), stopping)
        is_open = fits.status == Status.MAX_ITERATIONS.code
        if (self.settings.starts or 1) > 1:
            is_open[:] = True
        elif not start.is_clear and self._searches and not self._is_svd and not is_all(is_open):
            is_open |= (fits.error > stopping.goal) & is_doubtful(self.whole, fits)
        if not is_any(is_open):
            return fits
        if self.whole.tensor.work > RACE_ENTRIES and long_mode.suits(self.whole, fits.error):
            return self._search_on_stand_in(fits)
        return join(take(fits, ~is_open), self._search(take(fits, is_open))).best()

    def _search(self, first: Fits) -> Fits:
        fits = self._finalists(first)
        is_short = fits.is_unfinished
        stopping = self.runner.stopping._replace(patience=PATIENCE)
        finished = self.runner.run(GrassmannNewton(), self.whole, take(fits, is_short), stopping)
        return join(take(fits, ~is_short), finished).best()

    def _search_on_stand_in(self, first: Fits) -> Fits:
        """The long factor is left to the result's builder, as it is after an interruption."""
        whole, short = self.whole, copy(self)
        short.whole = long_mode.stand_in(whole)
        best = short._search(long_mode.completed(short.whole.tensor, whole.symmetry, first))
        if long_mode.suits(whole, best.error):
            return best
        best = long_mode.completed(whole.tensor, whole.symmetry, best)
        return self.runner.run(GrassmannNewton(), whole, best)

    @property
    def _searches(self) -> bool:
        """Whether the number of starts is left to us."""
        return self.settings.starts is None and not isinstance(self.settings.init, Result)

    @property
    def _is_svd(self) -> bool:
        """Whether the model is a matrix's truncated SVD, which has no other local optimum."""
        return self.whole.symmetry.order == 2 and not self.whole.symmetry.shared

    def _finalists(self, first: Fits) -> Fits:
        if self._searches and self._is_svd:
            return self._from_wider(first)
        return self._race(first) if self._searches or (self.settings.starts or 1) > 1 else first

    def _roomier(self) -> TuckerObjective:
        """About twice the ranks, or less where memory is short."""
        whole, tensor = self.whole, self.whole.tensor
        spare = array_room(self.settings.resources.max_memory) - 8 * tensor.size * tensor.is_array
        for part in (1, 2, 4, 8):
            roomy = whole.at_ranks({name: r + (r + 4) // part for name, r in whole.ranks.items()})
            if SKETCH_COPIES * roomy.memory <= spare:
                break
        return roomy

    def _from_wider(self, first: Fits) -> Fits:
        """A matrix needs no race, but a wider sketch may reach past its cluster of equal values."""
        wide = hosvd.hosvd(self._roomier(), self.runner)
        rows = {name: wide[name][first.owners, :rank] for name, rank in self.whole.ranks.items()}
        rival = self.runner.run(Hosvd(), self.whole, self.runner.enter(rows, first.owners))
        return unfinished(join(first, rival).best())

    def _race(self, first: Fits) -> Fits:
        """The best fit of each tensor, or where a compressed one judged, its winner and `first`."""
        runner, arena, bases = self.runner, self.whole, None
        if self.whole.tensor.work > RACE_ENTRIES and runner.count == 1:
            bases = hosvd.hosvd(self._roomier(), runner)
            core = DenseTensor(np.ascontiguousarray(bases[CORE]))
            arena = TuckerObjective(core, arena.symmetry, arena.ranks, arena.norms)
        lift = None if bases is None else lambda model, _: hosvd.lifted(model, bases)

        def run_heat(heat: Heat) -> Fits:
            factors = starts.random_start(
                arena.ranks, arena.sizes, runner, len(heat.members), heat.number + 1, heat.width
            )
            stopping = heat.stopping._replace(stage_iterations=HEAT_SWEEPS)
            fits = runner.enter(factors, heat.owners)
            return runner.run(Hooi(), arena, fits, stopping, lift=lift, record=heat.record)

        work = arena.tensor.work * min(arena.ranks.values()) * runner.count
        widest = int(np.clip(HEAT_WORK // work, 1, 16))
        opening = 8 if work <= SLIGHT_WORK else min(4, widest)
        effort = Effort(opening, widest, least=min(12, 4 * widest), most=min(28, 4 * widest))
        if self.settings.starts:
            effort = Effort.exactly(self.settings.starts - 1, widest)
        if lift is None:
            return unfinished(race(runner, run_heat, effort, first, first.owners).best())
        winner = unfinished(race(runner, run_heat, effort).best())
        return join(first, winner._replace(factors=lift(winner.factors, winner.owners)))
