"""The search under a constraint or with gaps: one start has a short trial, and then starts race.

The default plan's stages (`arena`) rest on a free and complete model. This search asks only for an
objective and a method, and its subclasses bring better starts and evidence that can spare the race.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.room import within_memory
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.cp_method import CpMethod
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, Heat, race, run_with_swaps
from sopd_cli.solvers.stopping import Stopping

CHEAP_WORK = 300_000  # multiplications per pass, below which a pass costs less than its calls
CHEAP_HEAT = 12 * CHEAP_WORK  # the same for all the starts of a heat
ROW_COST = 40  # of an entry of a row's normal matrix, in multiplications
SEARCH_WORK = 100_000_000  # for one pass of all the starts of a search
SEARCH_ITERATIONS = 200
PATIENCE = 20.0


class Search:
    trial_iterations = SEARCH_ITERATIONS

    def __init__(self, workspace: Workspace, objective: Objective, method: type[CpMethod]) -> None:
        """The objective is the workspace's `whole`, or one on its compression."""
        self.workspace, self.objective, self.method = workspace, objective, method
        self.runner, self.tensor, self.rank = workspace.runner, objective.tensor, workspace.rank
        self.lift = None if objective is workspace.whole else workspace.compression.lift
        self.swaps: Factors = {}  # starts for the first heat that `settle` may leave
        self.track = objective  # where trials and races run: it may be a cheaper stand-in
        self.racer = method  # for descents that may drop losers: it may be a rougher one

    @property
    def work(self) -> int:
        row_work = ROW_COST * self.rank * sum(self.track.sizes.values())
        return self.rank * (self.track.tensor.work + row_work)

    def run(self, init: str | Result, wanted: int | None) -> Fits:
        """`wanted` is the number of starts. Without it, they are drawn until they agree."""
        if isinstance(init, Result) and (wanted or 1) == 1:
            return self.refine(self.runner.enter(self.workspace.start(init)))
        best = self.trial(self.runner.enter(self.opening(init)))
        if wanted == 1 or self.has_arrived(best):
            return self.finish(best)
        best, is_final = (best, False) if wanted else self.settle(best)
        return best if is_final else self.resolve(best, init, wanted)

    def opening(self, init: str | Result) -> Factors:
        return self.workspace.opening(init, self.objective)[1]

    def draw(self, heat: Heat, init: str | Result) -> Factors:
        return self.workspace.heat_starts(self.objective, heat, init)

    def settle(self, best: Fits) -> tuple[Fits, bool]:
        """The first start, perhaps improved, and whether the evidence spares it a race."""
        return best, False

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        return self.refine(self.lifted(self.race(best, init, self.effort(wanted)).best()))

    def trial(self, fits: Fits) -> Fits:
        stopping = self.runner.stopping._replace(stage_iterations=self.trial_iterations)
        return self.descend(fits, stopping)

    def descend(self, fits: Fits, stopping: Stopping, record: Array | None = None) -> Fits:
        """In turns, where the memory doesn't hold all of a single tensor's fits at once."""

        def run(own: Fits) -> Fits:
            kind = self.racer if stopping.patience else self.method
            method = kind(stopping.tol, gives_up=True)
            return self.runner.run(method, self.track, own, stopping, lift=self.lift, record=record)

        count = len(fits.ids)
        width = within_memory(self.workspace, self.track.tensor, count)
        if width == count or self.tensor.count > 1:
            return run(fits)
        return join(*(run(take(fits, slice(at, at + width))) for at in range(0, count, width)))

    def race(
        self,
        best: Fits | None,
        init: str | Result,
        effort: Effort,
        is_convincing: Callable[[Fits], Array] | None = None,
    ) -> Fits:
        """Every fit that ran. The best so far, which may be unfinished, takes the first place."""

        def run_heat(heat: Heat) -> Fits:
            has_swaps = bool(self.swaps) and not heat.number
            if has_swaps:  # they take the place of some draws
                heat = heat._replace(width=heat.width - heat.width // 4)
            factors = self.draw(heat, init)
            if heat.number or best is None:
                entrants = self.runner.enter(factors)
            else:
                entrants = best._replace(factors={name: best.factors[name] for name in factors})
                if heat.width > 1:
                    entrants = join(entrants, self.runner.enter(take(factors, slice(-1))))
            run = partial(self.descend, stopping=in_race(heat.stopping), record=heat.record)
            if not has_swaps:
                return run(entrants)
            swaps = self.runner.enter({name: self.swaps[name] for name in factors})
            return run_with_swaps(run, entrants, swaps)

        return race(self.runner, run_heat, effort, is_convincing=is_convincing)

    def effort(self, wanted: int | None = None) -> Effort:
        widest = int(np.clip(SEARCH_WORK // (10 * self.work), 1, 32))
        widest = within_memory(self.workspace, self.track.tensor, widest)
        if wanted:
            return Effort.exactly(wanted, widest)
        first = int(np.clip(CHEAP_HEAT // self.work, 4, 16))
        most = within_memory(self.workspace, self.track.tensor, min(SEARCH_WORK // self.work, 48))
        return Effort(first, widest, first, max(most, 4), 2)  # the finished ones take room too

    def lifted(self, fits: Fits) -> Fits:
        return fits._replace(factors=self.lift(fits.factors, fits.owners)) if self.lift else fits

    def refine(self, fits: Fits) -> Fits:
        method = self.method(self.runner.stopping.tol, gives_up=True)
        return self.runner.run(method, self.workspace.whole, fits)

    def finish(self, best: Fits) -> Fits:
        """Refine a fit unless it has already converged on the whole tensor."""
        return self.refine(self.lifted(best)) if self.lift or best.is_unfinished[0] else best

    def has_arrived(self, best: Fits) -> bool:
        return bool(best.error[0] <= self.runner.stopping.goal)


def in_race(stopping: Stopping) -> Stopping:
    return stopping._replace(patience=PATIENCE, stage_iterations=SEARCH_ITERATIONS)
