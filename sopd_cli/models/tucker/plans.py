"""The stages of a Tucker fit.

`auto` starts from the HOSVD and runs HOOI, which settles within a few sweeps wherever each mode's
spectrum has a gap at its rank. Where it doesn't, the problem is also one with local optima, and
HOOI may crawl, or settle at once on the wrong one (`doubt`). Starts then race (`rivals`), and
Newton's method finishes the best. Where one mode is very long, both run on a short stand-in
(`long_mode`).
"""

from sopd_cli.algebra.arrays import is_all, is_any
from sopd_cli.algebra.trees import join, take
from sopd_cli.machine import require_memory
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.tucker import hosvd, long_mode, rivals, starts
from sopd_cli.models.tucker.doubt import is_doubtful
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import TuckerObjective, usable
from sopd_cli.solvers.grassmann import GrassmannNewton
from sopd_cli.solvers.hooi import Hooi, Hosvd, TuckerMethod
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import PATIENCE
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.tucker_als import TuckerAls
from sopd_cli.status import Status
from sopd_cli.tensors.compression import SKETCH_ABOVE

METHODS: dict[str, type[TuckerMethod]] = {
    method.name: method for method in (Hosvd, Hooi, TuckerAls, GrassmannNewton)
}
QUICK_SWEEPS = 16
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
            model = hosvd.hosvd(self.whole, runner, is_final=True)
            return runner.run(Hosvd(), self.whole, runner.enter(model))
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
        may_doubt = not start.is_clear and rivals.are_wanted(self.settings)
        if (self.settings.starts or 1) > 1:
            is_open[:] = True
        elif may_doubt and not rivals.is_svd(self.whole) and not is_all(is_open):
            is_open |= (fits.error > stopping.goal) & is_doubtful(self.whole, fits)
        if not is_any(is_open):
            return fits
        if self.whole.tensor.work > rivals.RACE_ENTRIES and long_mode.suits(self.whole, fits.error):
            return self._search_on_stand_in(fits)
        return join(take(fits, ~is_open), self._search(self.whole, take(fits, is_open))).best()

    def _search(self, whole: TuckerObjective, first: Fits) -> Fits:
        fits = rivals.finalists(whole, first, self.settings, self.runner)
        if not is_any(is_short := fits.is_unfinished):
            return fits
        return join(take(fits, ~is_short), self._finish(whole, take(fits, is_short))).best()

    def _search_on_stand_in(self, first: Fits) -> Fits:
        """The long factor is left to the result's builder, as it is after an interruption."""
        whole, short = self.whole, long_mode.stand_in(self.whole)
        best = self._search(short, long_mode.completed(short.tensor, whole.symmetry, first))
        if long_mode.suits(whole, best.error):
            return best
        return self._finish(whole, long_mode.completed(whole.tensor, whole.symmetry, best))

    def _finish(self, whole: TuckerObjective, fits: Fits) -> Fits:
        stopping = self.runner.stopping._replace(patience=PATIENCE)
        return self.runner.run(GrassmannNewton(stopping.tol), whole, fits, stopping)
