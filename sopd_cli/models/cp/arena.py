"""The stages of the default plan, on one objective: the core's or the whole tensor's."""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.als import Als
from sopd_cli.solvers.cp_method import CpMethod, Measure
from sopd_cli.solvers.exchange import Evidence, examine, exchanged, noise_share, remainders
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.pcls import PclsWhileItGains, choose_group
from sopd_cli.solvers.racing import HEAT_TOL, SAME_OPTIMUM, Effort, Heat, race
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.status import Status

CLOSE = 0.03  # an error from which Gauss-Newton needs only a few steps
ALTERNATION_TOL = 3e-2
ALTERNATIONS = 8
SEARCH_ITERATIONS = 200
LARGE_RESIDUAL = 0.1  # above this, racing by L-BFGS costs less than by Gauss-Newton
CHEAP_WORK = 1_500_000  # multiplications per pass, below which a pass costs less than its calls
SEARCH_WORK = 150_000_000  # for one pass of all the starts of a search
# Alone, a tensor's extra starts ride in the same NumPy calls. In a stack each is paid for in full.
STACK_EFFORT = Effort(first_heat=2, widest_heat=4, least=2, most=6, repeats=2)
DEEP_PROBE = (64, 30)  # directions and power steps, to find a term that noise nearly hides
# The share of the doubtful components to replace, the first newcomer to use, and whether to split.
RENEWALS = (
    (0.0, 0, False),
    (0.0, 0, True),
    (0.5, 0, False),
    (0.5, 1, True),
    (1.0, 0, False),
    (1.0, 0, True),
)
RENEWAL_PATIENCE = 400.0  # a bold renewal starts far behind a timid one


class Doubt(NamedTuple):
    members: Array  # the tensors whose best fit doesn't convince
    is_noise: bool = False  # whether their residuals look like white noise


class Arena:
    def __init__(self, workspace: Workspace, objective: Objective) -> None:
        self.workspace, self.objective, self.runner = workspace, objective, workspace.runner
        self.is_core = objective is not workspace.whole
        self.stopping = self.runner.stopping

    def has_arrived(self, fits: Fits) -> bool:
        return bool((fits.error <= self.stopping.goal).all())

    def lifted(self, fits: Fits) -> Fits:
        if not self.is_core:
            return fits
        return fits._replace(factors=self.workspace.compression.lift(fits.factors, fits.owners))

    def lowered(self, fits: Fits) -> Fits:
        """Fits of the whole tensor as new starts, at their optima on the core."""
        factors = self.workspace.compression.lower(fits.factors, fits.owners)
        return self.descend(self.runner.enter(factors, fits.owners))

    def open(self, init: str | Result) -> Fits:
        """One start per tensor, improved by alternation while that gains quickly."""
        name, factors = self.workspace.opening(init, self.objective)
        fits = self._measure(self.runner.enter(factors), name)
        is_close = fits.error <= max(self.stopping.goal, CLOSE)
        if is_close.all() or not (method := self._alternation()):
            return fits
        briefly = self.stopping._replace(tol=ALTERNATION_TOL, stage_iterations=ALTERNATIONS)
        return self.run(method, fits, briefly)

    def descend(self, fits: Fits, patience: float | None = None) -> Fits:
        """Towards an optimum, but not for long, and only roughly on a core or in a race."""
        tol = max(self.stopping.tol, HEAT_TOL) if self.is_core or patience else self.stopping.tol
        stopping = self.stopping._replace(
            tol=tol, stage_iterations=SEARCH_ITERATIONS, patience=patience
        )
        return self.run(GaussNewton(tol, gives_up=True), fits, stopping)

    def refine(self, fits: Fits) -> Fits:
        return self.run(GaussNewton(self.stopping.tol, gives_up=True), fits, self.stopping)

    def finish(self, fits: Fits, have_raced: Array | bool = False) -> Fits:
        """Complete the descents that were cut short, or that ran to a race's looser tolerance."""
        is_short = have_raced | (fits.status == Status.MAX_ITERATIONS.code)
        if is_short.all():
            return self.refine(fits)
        if not is_short.any():
            return fits
        return join(take(fits, ~is_short), self.refine(take(fits, is_short))).best()

    def confirm(self, fits: Fits) -> Fits:
        """Refine only if the fits, good enough on the core, aren't so here."""
        fits = self._measure(fits, "expand")
        return fits if self.has_arrived(fits) else self.refine(fits)

    def exchange(self, fits: Fits) -> tuple[Fits, Doubt]:
        """One fit per tensor, improved by exchanges, and the doubt that remains."""
        if wanted := self.workspace.settings.starts:  # the user has chosen how far to search
            return fits, Doubt(np.flatnonzero(~(fits.error <= self.stopping.goal) & (wanted > 1)))
        members = np.arange(len(fits.ids))
        is_doubtful, is_noise = np.zeros((2, len(members)), bool)
        for turn in range(self.workspace.rank + 1):
            evidence = self._examine(take(fits, members) if turn else fits, turn)
            is_doubtful[members], is_noise[members] = ~evidence.is_convincing, evidence.is_noise
            is_promising = evidence.is_outweighed & ~evidence.is_convincing & ~evidence.is_noise
            members = members[is_promising]
            if len(members):
                starts = self.runner.enter(exchanged(take(evidence, is_promising)), members)
                fits, members = _improved(fits, self.descend(starts))
            if not len(members):
                break
        return fits, Doubt(np.flatnonzero(is_doubtful), bool(is_noise[is_doubtful].all()))

    def renew(self, fits: Fits, members: Array) -> Fits:
        """Race several exchanges of the components that the noise may hide, while they gain."""
        fruitless = np.zeros(len(fits.ids), int)
        for turn in range(min(3 * SEARCH_WORK // self.work, 10)):
            current, random = take(fits, members), self.runner.random("renew", turn)
            evidence = self._examine(current, turn)
            objective = self.objective.select(members)
            newcomers = remainders(objective, evidence.model, random, *DEEP_PROBE)
            evidence = evidence._replace(newcomers=newcomers)
            renewals = [
                exchanged(evidence, share, first + turn * split, split)
                for share, first, split in RENEWALS
            ]
            starts = self.runner.enter(join(*renewals), np.tile(members, len(RENEWALS)))
            fits, gainers = _improved(fits, self.descend(starts, RENEWAL_PATIENCE).best())
            fruitless[members] += 1
            fruitless[gainers] = 0
            members = members[(fruitless[members] < 3) & ~evidence.is_convincing]
            if not len(members):
                break
        return fits

    def race(self, fits: Fits, doubt: Doubt, init: str | Result) -> Fits:
        """Every fit of a search among more starts, the given ones included."""
        is_large = np.median(self._residuals(take(fits, doubt.members))) > LARGE_RESIDUAL

        def run_heat(heat: Heat) -> Fits:
            factors = self.workspace.heat_starts(self.objective, heat, init)
            starts = self.runner.enter(factors, heat.owners)
            kind = Lbfgs if is_large != (heat.number % 2) else GaussNewton
            stopping = heat.stopping._replace(stage_iterations=SEARCH_ITERATIONS)
            return self.run(kind(stopping.tol, gives_up=True), starts, stopping, heat.record)

        def is_convincing(best: Fits) -> Array:
            return self._examine(best).is_convincing

        work = self.work
        widest = int(np.clip(SEARCH_WORK // (10 * work * len(doubt.members)), 3, 32))
        if wanted := self.workspace.settings.starts:
            effort = Effort.exactly(wanted - 1, widest)
            return race(self.runner, run_heat, effort, fits, doubt.members)
        most = int(np.clip(SEARCH_WORK // (4 * work), 6, 56))
        effort = Effort(8 if work <= CHEAP_WORK else 3, widest, min(most, 20), most)
        if self.workspace.settings.each and self.workspace.pencil:
            effort = STACK_EFFORT
        return race(self.runner, run_heat, effort, fits, doubt.members, is_convincing)

    @property
    def work(self) -> int:
        """Multiplications in one iteration of one fit, roughly."""
        rank = self.workspace.rank
        return rank * (self.objective.tensor.work + 10 * rank * sum(self.objective.sizes.values()))

    def _examine(self, fits: Fits, turn: int = 0) -> Evidence:
        errors = np.where(fits.error <= self.stopping.goal, 0, fits.error)
        return examine(
            self.objective.select(fits.owners),
            fits.factors,
            errors,
            noise_share(self.workspace.whole),
            lambda: self.runner.random("probe", turn),
        )

    def _residuals(self, fits: Fits) -> Array:
        """The part of each error that lies within this arena's tensor."""
        return np.sqrt(np.abs(fits.error**2 - self.objective.lost[fits.owners]))

    def _alternation(self) -> CpMethod | None:
        symmetry, tensor = self.objective.symmetry, self.objective.tensor
        if not symmetry.shared:
            return Als()
        groups = (
            choose_group(symmetry, tensor.shape, self.workspace.rank, name)
            for name in symmetry.shared
        )
        return PclsWhileItGains() if tensor.multiplies and all(groups) else None

    def _measure(self, fits: Fits, name: str) -> Fits:
        return self.run(Measure(), fits, self.stopping._replace(stage_iterations=0), name=name)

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


def _improved(fits: Fits, rivals: Fits) -> tuple[Fits, Array]:
    """One fit per tensor after a challenge, and the tensors whose fit was beaten."""
    winners = take(rivals, rivals.loss < fits.loss[rivals.owners] * (1 - SAME_OPTIMUM / 10))
    return join(fits, winners).best(), winners.owners
