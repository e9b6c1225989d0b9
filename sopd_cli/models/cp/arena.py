"""The stages of the default plan, on one objective: the core's or the whole tensor's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.models.settings import MAX_RANK
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.als import Als
from sopd_cli.solvers.cp_method import CpMethod, Measure
from sopd_cli.solvers.exchange import PROBES, Evidence, examine, exchanged, noise_share
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits, unfinished
from sopd_cli.solvers.pcls import PclsWhileItGains, choose_group
from sopd_cli.solvers.racing import HEAT_TOL, SAME_OPTIMUM, for_ranking
from sopd_cli.solvers.stopping import Stopping

CLOSE = 0.03  # an error from which Gauss-Newton needs only a few steps
ALTERNATION_TOL = 3e-2
ALTERNATIONS = 8
SEARCH_ITERATIONS = 200
PROBE_ENTRIES = 250_000  # that probes may take, however small the tensor
# A descent crawls once it gains this share of the best term of noise, and at most this much.
CRAWL, FASTEST_CRAWL = 3e-3, 1e-4


@dataclass
class Doubt:
    """It is true if there are members. The other fields are a single tensor's `Evidence`."""

    members: Array  # the tensors whose best fit doesn't convince
    is_noise: bool = False
    needed: int = MAX_RANK
    strong: int = 0

    @property
    def is_spare(self) -> bool:
        """Whether every component either fits noise or stands far above it."""
        return self.is_noise and self.strong >= self.needed

    def __bool__(self) -> bool:
        return len(self.members) > 0


class Arena:
    def __init__(self, workspace: Workspace, objective: Objective) -> None:
        self.workspace, self.objective, self.runner = workspace, objective, workspace.runner
        self.is_core = objective is not workspace.whole
        self.stopping = self.runner.stopping

    def at_rank(self, rank: int, count: int = 1) -> Arena:
        """The whole tensor at another rank, with a runner of its own for `count` owners."""
        workspace = self.workspace.aside(self.workspace.tensor, self.stopping, rank)
        workspace.runner.count = count
        return Arena(workspace, workspace.whole)

    def has_arrived(self, fits: Fits) -> bool:
        return bool((fits.error <= self.stopping.goal).all())

    def lifted(self, fits: Fits) -> Fits:
        if not self.is_core:
            return fits
        factors = self.workspace.compression.lift(fits.factors, fits.owners)
        return unfinished(fits._replace(factors=factors))

    def lowered(self, fits: Fits) -> Fits:
        if not self.is_core:
            return fits
        return fits._replace(factors=self.workspace.compression.lower(fits.factors, fits.owners))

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
        is_rough = self.is_core or patience
        stopping = for_ranking(self.stopping, patience) if is_rough else self.stopping
        crawl = min(max(CRAWL * self.noise_share, HEAT_TOL), FASTEST_CRAWL)
        stopping = stopping._replace(stage_iterations=SEARCH_ITERATIONS, crawl=crawl)
        fits = self.run(GaussNewton(stopping.tol, gives_up=True), fits, stopping)
        return unfinished(fits) if patience else fits

    def refine(self, fits: Fits, patience: float | None = None) -> Fits:
        stopping = self.stopping._replace(patience=patience)
        return self.run(GaussNewton(stopping.tol, gives_up=True), fits, stopping)

    def finish(self, fits: Fits) -> Fits:
        is_short = fits.is_unfinished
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
        is_doubtful = np.zeros(len(members), bool)
        for turn in range(self.workspace.rank + 1):
            evidence = self.examine(take(fits, members) if turn else fits, turn)
            is_doubtful[members] = ~evidence.is_convincing
            is_promising = evidence.is_outweighed & ~evidence.is_convincing & ~evidence.is_noise
            members = members[is_promising]
            if len(members):
                parts = evidence.model, evidence.energies, evidence.newcomers.rows
                starts = self.runner.enter(exchanged(*take(parts, is_promising)), members)
                fits, members = _improved(fits, self.descend(starts))
            if not len(members):
                break
        if len(fits.ids) > 1:
            return fits, Doubt(np.flatnonzero(is_doubtful))
        facts = evidence.is_noise, evidence.needed, evidence.strong
        return fits, Doubt(np.flatnonzero(is_doubtful), *(fact.item(0) for fact in facts))

    @cached_property
    def noise_share(self) -> float:
        return noise_share(self.workspace.tensor, self.workspace.symmetry)

    @property
    def work(self) -> int:
        """Multiplications in one iteration of one fit, roughly."""
        rank = self.workspace.rank
        return rank * (self.objective.tensor.work + 10 * rank * sum(self.objective.sizes.values()))

    def affordable(self, probes: int) -> int:
        """Fewer where modes are so long that the probes would outweigh the tensor."""
        room = max(self.objective.tensor.work // 2, PROBE_ENTRIES)
        return min(probes, max(room // sum(self.objective.sizes.values()), PROBES))

    def examine(self, fits: Fits, turn: int = 0) -> Evidence:
        errors = np.where(fits.error <= self.stopping.goal, 0, fits.error)
        return examine(
            self.objective.select(fits.owners),
            fits.factors,
            errors,
            self.noise_share,
            lambda: self.runner.random("probe", turn),
        )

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
