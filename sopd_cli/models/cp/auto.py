"""The default plan: compress, start, iterate, check, search if need be, and refine.

One start goes first, algebraic where the shape allows. Exact data ends there. Otherwise PCLS, or
ALS where no letter is shared, improves it on the compressed tensor, and Gauss-Newton takes it to an
optimum. If the residual then holds nothing that could replace a component (`solvers.exchange`), no
more starts are drawn. If it does, the component is exchanged, and where that doesn't settle it,
starts race. The best are refined on the whole tensor.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers import exchange
from sopd_cli.solvers.als import Als
from sopd_cli.solvers.cp_method import CpMethod, Measure
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.pcls import PclsWhileItGains, choose_group
from sopd_cli.solvers.racing import HEAT_TOL, SAME_OPTIMUM, Effort, Heat, race
from sopd_cli.solvers.stopping import Stopping

NEARLY_EXACT = 1e-3  # an error from which Gauss-Newton needs a step or two
LARGE_RESIDUAL = 0.1  # above this, racing by L-BFGS costs less than by Gauss-Newton
MARGIN = 3.0  # by which the weakest component must outweigh what the residual offers
NEGLIGIBLE = 2e-3  # of the squared error: a remainder this weak isn't worth a search
ALTERNATION_TOL = 3e-2
ALTERNATIONS = 8
SEARCH_ITERATIONS = 200
TINY_WORK = 250_000  # multiplications per pass, below which the core saves nothing
CHEAP_WORK = 1_500_000  # multiplications per pass, below which a pass costs less than its calls
SEARCH_WORK = 100_000_000  # for one pass of all the starts of a search


def plan(workspace: Workspace, init: str | Result) -> Fits:
    runner, wanted = workspace.runner, workspace.settings.starts
    whole = _Arena(workspace, workspace.whole)
    if isinstance(init, Result) and (wanted or 1) == 1:
        return whole.refine(runner.enter(workspace.start(init)))
    work = workspace.tensor.work * workspace.tensor.count * workspace.rank
    core = _Arena(workspace, workspace.core) if work > TINY_WORK else whole
    fits = core.open(init)
    if (fits.error <= runner.stopping.goal).all():
        return whole.confirm(core.lifted(fits)) if core.is_core else fits
    fits = core.descend(fits)
    if wanted is None:
        fits, doubtful = core.exchange(fits)
    else:
        doubtful = np.flatnonzero(~(fits.error <= runner.stopping.goal) & (wanted > 1))
    if not len(doubtful):
        return whole.refine(core.lifted(fits))
    if core.is_core and workspace.tensor.work * workspace.rank <= CHEAP_WORK:
        fits, core = whole.descend(core.lifted(fits)), whole
    pool = core.race(fits, doubtful, init)
    best = (whole.descend(core.lifted(_finalists(pool))) if core.is_core else pool).best()
    return whole.refine(best if wanted else whole.exchange(best)[0])


class _Arena:
    """The stages of the plan on one objective: the core's or the whole tensor's."""

    def __init__(self, workspace: Workspace, objective: Objective) -> None:
        self.workspace, self.objective, self.runner = workspace, objective, workspace.runner
        self.is_core = objective is not workspace.whole
        tol = self.runner.stopping.tol
        self.searching = self.runner.stopping._replace(
            tol=max(tol, HEAT_TOL), stage_iterations=SEARCH_ITERATIONS
        )

    def run(
        self,
        method: CpMethod,
        fits: Fits,
        stopping: Stopping,
        record: Array | None = None,
        name: str | None = None,
    ) -> Fits:
        lift = self.workspace.compression.lift if self.is_core else None
        return self.runner.run(
            method, self.objective, fits, stopping, lift=lift, record=record, name=name
        )

    def lifted(self, fits: Fits) -> Fits:
        if not self.is_core:
            return fits
        return fits._replace(factors=self.workspace.compression.lift(fits.factors, fits.owners))

    def residuals(self, fits: Fits) -> Array:
        """The part of each error that lies within this arena's tensor."""
        return np.sqrt(np.abs(fits.error**2 - self.objective.lost[fits.owners]))

    def descend(self, fits: Fits) -> Fits:
        """To an optimum, closely enough to compare it with others."""
        stopping = self.searching._replace(patience=30.0)
        return self.run(GaussNewton(stopping.tol, gives_up=True), fits, stopping)

    def refine(self, fits: Fits) -> Fits:
        stopping = self.runner.stopping
        return self.run(GaussNewton(stopping.tol, gives_up=True), fits, stopping)

    def measure(self, fits: Fits, name: str) -> Fits:
        return self.run(Measure(), fits, self.searching._replace(stage_iterations=0), name=name)

    def confirm(self, fits: Fits) -> Fits:
        """Refine only if the fits, good enough on the core, aren't so here."""
        fits = self.measure(fits, "expand")
        return fits if (fits.error <= self.searching.goal).all() else self.refine(fits)

    def open(self, init: str | Result) -> Fits:
        """One start per tensor, improved by alternation while that gains quickly."""
        name, factors = self.workspace.opening(init, self.objective)
        fits = self.measure(self.runner.enter(factors), name)
        is_close = fits.error <= max(self.searching.goal, NEARLY_EXACT)
        if is_close.all() or not (method := self._alternation()):
            return fits
        return self.run(
            method,
            fits,
            self.searching._replace(tol=ALTERNATION_TOL, stage_iterations=ALTERNATIONS),
        )

    def _alternation(self) -> CpMethod | None:
        symmetry, shape = self.objective.symmetry, self.objective.tensor.shape
        if not symmetry.shared:
            return Als()
        rank = self.workspace.rank
        groups = [choose_group(symmetry, shape, rank, letter) for letter in symmetry.shared]
        return PclsWhileItGains() if all(groups) and self.objective.tensor.multiplies else None

    def exchange(self, fits: Fits) -> tuple[Fits, Array]:
        """One fit per tensor, improved by exchanges, and the tensors whose fit stays in doubt."""
        is_doubtful = np.zeros(len(fits.ids), bool)
        places = np.arange(len(fits.ids))
        for turn in range(self.workspace.rank + 1):
            is_convincing, is_promising, factors = self._examine(take(fits, places), turn)
            is_doubtful[places] = ~is_convincing
            places = places[is_promising]
            if not len(places):
                break
            rivals = self.descend(
                self.runner.enter(take(factors, is_promising), fits.owners[places])
            )
            is_better = rivals.loss < fits.loss[places] * (1 - SAME_OPTIMUM / 10)
            fits, places = join(fits, take(rivals, is_better)).best(), places[is_better]
            if not len(places):
                break
        return fits, fits.owners[is_doubtful]

    def _examine(self, fits: Fits, turn: int = 0) -> tuple[Array, Array, Factors]:
        """Which fits convince, which promise to gain by an exchange, and the new factors."""
        objective = self.objective.select(fits.owners)
        model = exchange.as_terms(objective, fits.factors)
        energies = exchange.own_energies(objective, model)
        weakest = energies.min(axis=1)
        is_convincing = (fits.error <= self.searching.goal) | (
            weakest > MARGIN * self.residuals(fits) ** 2
        )
        if is_convincing.all():
            return is_convincing, ~is_convincing, model.rows
        newcomer = exchange.strongest_remainder(objective, model, self.runner.random("probe", turn))
        offered = newcomer.weights[:, 0] ** 2
        is_convincing |= (weakest > 3 * MARGIN * offered) | (offered < NEGLIGIBLE * fits.error**2)
        return (
            is_convincing,
            ~is_convincing & (offered > weakest),
            exchange.exchange(model, energies, newcomer),
        )

    def race(self, fits: Fits, doubtful: Array, init: str | Result) -> Fits:
        workspace, wanted = self.workspace, self.workspace.settings.starts
        is_noisy = np.median(self.residuals(take(fits, doubtful))) > LARGE_RESIDUAL

        def run_heat(heat: Heat) -> Fits:
            factors = workspace.heat_starts(self.objective, heat, init)
            kind = Lbfgs if is_noisy != (heat.number % 2) else GaussNewton
            stopping = heat.stopping._replace(stage_iterations=SEARCH_ITERATIONS)
            starts = self.runner.enter(factors, heat.owners)
            return self.run(kind(stopping.tol, gives_up=True), starts, stopping, heat.record)

        work = workspace.rank * (
            self.objective.tensor.work + 10 * workspace.rank * sum(self.objective.sizes.values())
        )
        widest = int(np.clip(SEARCH_WORK // (10 * work * len(doubtful)), 1, 32))
        if wanted:
            return race(self.runner, run_heat, Effort.exactly(wanted - 1, widest), fits, doubtful)
        most = int(np.clip(SEARCH_WORK // (4 * work), 6, 56))
        effort = Effort(8 if work <= CHEAP_WORK else 3, max(widest, 3), min(most, 20), most)
        return race(
            self.runner, run_heat, effort, fits, doubtful, lambda best: self._examine(best)[0]
        )


def _finalists(pool: Fits) -> Fits:
    """Each tensor's best few distinct optima, since the core may rank them wrongly."""
    order = np.lexsort((pool.loss, pool.owners))
    pool = take(pool, order)
    is_first = np.diff(pool.owners, prepend=-1) > 0
    is_new = is_first | (np.diff(pool.loss, prepend=0) > SAME_OPTIMUM * pool.loss)
    distinct = take(pool, is_new)
    leader = np.flatnonzero(is_first[is_new])[distinct.owners]
    place = np.arange(len(leader)) - leader
    return take(
        distinct, (place == 0) | ((place < 3) & (distinct.loss < 1.02 * distinct.loss[leader]))
    )
