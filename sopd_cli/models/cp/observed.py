"""The search on the observed entries, for gaps or bounds, where a compression is only a start.

The first start is the model of the compressed tensor, refilled or with zeros in its gaps. Where
little is observed, it is each mode's leading subspace instead, and a fading ridge keeps components
from running away into the gaps.

Zeros are noise in proportion to the strongest component. A start from them misses far weaker ones,
and splits a strong one instead. So where the model has a faint direction, and the residual may hold
a rival, a second start is grown one term at a time, each from the residual of the others.

The fit is then weighed against its residual (`scrutiny`). Components that a term of the residual
outweighs are exchanged, and if doubt remains, starts race. Among them are the swaps that `contest`
describes.

In a sweep, `observed_growth` comes first, and often spares all this.
"""

from functools import cached_property, partial

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.scrutiny import Scrutiny
from sopd_cli.models.cp.search import CHEAP_WORK, Search
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.drowning import GROWING, SCARCE, drowned_energy, is_plentiful, zeros_outweigh
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers import exchange, starts
from sopd_cli.solvers.cp_method import CpMethod
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms
from sopd_cli.solvers.racing import SAME_OPTIMUM, Heat
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.refilling import refilled

STARTING_RIDGES = (0.3, 0.03)
SWAPS = 4
SWAP_ENTRIES = 1 << 20  # of one fit's normal matrices, beyond which swaps would fill the memory
RIDGE_TOL = 1e-3
ROUGH = Stopping(1e-2, None, max_iterations=20)  # for what is only a start
# A fit that outlasts its trial lies in a flat valley, beside which there may be others.
SLOW_MARGIN = 100.0
GROWN_ITERATIONS = 60
MENDING_WORK = 3_000_000  # per pass, from which a start's weak components are exchanged on the core
LARGEST_SPLIT = 0.02  # of the squared norm, in the direction between the parts of a split component


class ObservedSearch(Search):
    objective: IncompleteObjective
    trial_iterations = 22

    def __init__(self, workspace: Workspace, method: type[CpMethod]) -> None:
        super().__init__(workspace, workspace.whole, method)
        self.is_scarce = self.tensor.coverage < SCARCE
        self.is_plentiful = is_plentiful(self.tensor, self.objective.symmetry, self.rank)
        self.scrutiny = Scrutiny(self.objective, self.runner)
        self.lost = 0.0  # of the squared error: what a compression showed to be beyond any model

    def run(self, init: str | Result, wanted: int | None) -> Fits:
        if parent := self.workspace.parent:
            from sopd_cli.models.cp.observed_growth import grow, scout

            self.quicken(parent.relative_error)
            afresh = partial(super().run, init, wanted)
            return scout(self, parent) if wanted else grow(self, parent, afresh)
        if isinstance(init, Result) and wanted and wanted > 1:  # a trial's ridge would undo it
            return self.resolve(super().run(init, 1), init, wanted)
        return super().run(init, wanted)

    def opening(self, init: str | Result) -> Factors:
        if init != "auto":
            return self.workspace.start(init)
        if self.is_scarce and not self.is_plentiful:
            return starts.svd_start(self._subspaces, self.rank, self.runner.random("filler"))
        workspace = self._completed()
        runner, core = workspace.runner, workspace.core
        self.lost = 0.0 if self.tensor.has_gaps else core.lost[0]
        first = runner.enter(workspace.opening(init, core)[1])
        if self.is_ready(factors := workspace.compression.lift(first.factors, first.owners)):
            return factors
        fits = runner.run(GaussNewton(ROUGH.tol / 10), core, first, name="start")
        if self.work > MENDING_WORK and self.objective.symmetry.order > 2:
            fits, _ = Arena(workspace, core).exchange(fits)
        return workspace.compression.lift(fits.factors, fits.owners)

    def _completed(self) -> Workspace:
        """For a start, from a tensor with something in its gaps."""
        aside, tensor = partial(self.workspace.aside, stopping=ROUGH), self.tensor
        if not self.is_plentiful:
            return aside(tensor.values if isinstance(tensor, IncompleteTensor) else tensor)
        symmetry, ranks = self.objective.symmetry, dict.fromkeys(self.objective.sizes, self.rank)
        filled = refilled(tensor, symmetry, ranks, lambda own: aside(own).compression)
        workspace = aside(filled.tensor)
        workspace.compression = filled.compression
        return workspace

    def quicken(self, error: float) -> None:
        """Before a long search among fits of about this error."""
        self.workspace.quicken(self.method)

    def is_ready(self, factors: Factors) -> bool:
        """Whether a start had better skip its steps on the core."""
        return False

    def choose_racer(self, error: float) -> None:
        """Before a race among fits of about this error."""

    def draw(self, heat: Heat, init: str | Result) -> Factors:
        """With little observed, only starts within the leading subspaces succeed."""
        bases = self._subspaces if self.is_scarce and init != "random" else {}
        sizes = self.objective.sizes | {name: basis.shape[1] for name, basis in bases.items()}
        factors = self.workspace.random_start(sizes, heat.width, heat.members, heat.number + 1)
        factors |= {name: factors[name] @ basis for name, basis in bases.items()}
        return {name: factors[name] for name in self.objective.letters}

    def descend(self, fits: Fits, stopping: Stopping, record: Array | None = None) -> Fits:
        rough = self.runner.stopping._replace(tol=RIDGE_TOL, stage_iterations=self.trial_iterations)
        for ridge in STARTING_RIDGES if self.is_scarce else ():
            if ridge > self.objective.ridge:
                objective = self.objective.with_ridge(ridge)
                fits = self.runner.run(self.method(), objective, fits, rough, name="ridge")
        return super().descend(fits, stopping, record)

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        """The ridge can undo a fit's weak components, so only a copy of the best one meets it."""
        self.quicken(best.error[0])
        if not self.is_scarce:
            return super().resolve(best, init, wanted)
        copy = None if wanted else self.runner.enter(best.factors)
        pool = self.race(copy, init, self.effort(wanted and wanted - 1))
        return self.refine(join(best, pool).best())

    def settle(self, best: Fits) -> tuple[Fits, bool]:
        """Replace weak components for as long as that helps."""
        best = self.regrown(best)
        for _ in range(self.rank + 1):
            is_convincing, factors = self.examine(best)
            if not is_convincing or best.is_unfinished[0]:
                self.quicken(best.error[0])
            # Where starts are cheap, a slow fit gains more from the race than from one more trial.
            is_slow = best.is_unfinished[0] and self.work <= CHEAP_WORK and not self.is_scarce
            if factors is None or is_slow:
                break
            rival = self.trial(self.runner.enter(factors))
            if not rival.loss[0] < best.loss[0] * (1 - SAME_OPTIMUM):
                break
            best = rival
        if self.hides_optima:
            return best, self.has_arrived(best)
        if is_convincing and best.is_unfinished[0]:
            return (best := self.refine(best)), bool(self.scrutiny.is_bounded(best).all())
        return best, is_convincing

    def outlasts_trial(self, fit: Fits) -> bool:
        return bool(fit.is_unfinished[0])

    def has_stand_in(self, best: Fits) -> bool:
        """Whether `resolve` would search a complete tensor, which does a grown start's work too."""
        return False

    @property
    def hides_optima(self) -> bool:
        """Whether a poor optimum may leave a residual with no strong term, and a race is due.

        Gaps or bounds can block the turn of a matrix's components, and few distances fit a folded
        space nearly as well as the true one.
        """
        if self.objective.symmetry.order == 2:
            return self.rank > 1 and self.work <= CHEAP_WORK
        return self.is_scarce and not self.objective.mask.is_entrywise

    def regrown(self, best: Fits) -> Fits:
        """The better of it and a grown start, if zeros in the gaps may have drowned a term."""
        if self.rank == 1 or not zeros_outweigh(self.tensor, best.error[0]) or self._is_firm(best):
            return best
        stopping = self.runner.stopping._replace(stage_iterations=GROWN_ITERATIONS)
        return join(best, super().descend(self.runner.enter(self._grown()), stopping)).best()

    def _is_firm(self, best: Fits) -> bool:
        """Whether every direction stands above the zeros' noise, or above a residual of noise."""
        if not self.scrutiny.is_bounded(best).all():
            return False
        scrutiny = self.scrutiny
        drowned = min(drowned_energy(self.tensor, self.objective.symmetry), LARGEST_SPLIT)
        floor = max(exchange.TOTAL_MARGIN * best.error[0] ** 2, drowned)
        if scrutiny.directions(best, floor)[0] == self.rank:
            return True
        if self.is_scarce and not self.is_plentiful:
            return False
        floor = exchange.NOISE_MARGIN * scrutiny.noise(best)
        is_clear = scrutiny.directions(best, floor)[0] == self.rank
        return bool(is_clear or self.has_stand_in(best)) and scrutiny.leaves_noise(best)

    def _grown(self) -> Factors:
        objective, runner = self.objective, self.runner.aside(GROWING)
        sizes, names = objective.sizes | {WEIGHTS: 1}, (*objective.letters, objective.linear)
        model = {name: np.zeros((1, 1, sizes[name])) for name in names}
        for rank in range(self.rank):
            terms, _ = self.scrutiny.terms(model, runner.random("grow", rank), exchange.POWER_STEPS)
            start = {name: np.hstack([model[name][:, :rank], terms[name][:, :1]]) for name in terms}
            if rank + 1 < self.rank:
                model = runner.run(self.method(), objective, runner.enter(start)).factors
        return start

    def examine(self, best: Fits) -> tuple[bool, Factors | None]:
        """Whether the fit convinces and, if not, any start that promises to do better."""
        objective, total = self.objective, best.error[0] ** 2
        model = as_terms(objective, best.factors)
        noise, energies = self.scrutiny.noise(best), self.scrutiny.worths(best)
        margin = SLOW_MARGIN if self.outlasts_trial(best) else exchange.TOTAL_MARGIN
        # What the fit explains beyond all that a compression held may have rivals there too.
        at_stake = max(margin * abs(total - self.lost), exchange.NOISE_MARGIN * noise)
        if self.has_arrived(best) or energies.min() > min(margin * total, at_stake):
            return True, None
        newcomers, offered = self.scrutiny.remainders(best)
        if self.scrutiny.leaves_noise(best) and energies.all():
            doubtful = np.sum(energies < exchange.NOISE_MARGIN * noise)
            if doubtful * noise < exchange.NEGLIGIBLE * total:
                return True, None
        if self.rank**2 * sum(objective.sizes.values()) <= SWAP_ENTRIES:
            self.swaps = exchange.swapped(model, energies[None], newcomers, SWAPS)
        weakest = np.sort(energies)[: len(offered)]
        # With little observed, a term that is there explains little before it is refined.
        count = max(int(np.sum(weakest < offered[: len(weakest)])), self.is_scarce)
        return False, exchange.exchanged(model, energies[None], newcomers, count) if count else None

    @cached_property
    def _subspaces(self) -> Factors:
        self.runner.announce("subspace")
        return self.scrutiny.subspaces(self.rank + 1)
