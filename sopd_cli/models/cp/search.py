"""The default search under gaps or bounds, where a compressed tensor gives no more than a start.

The first start depends on the gaps. Where they are few, it is the model of the compressed tensor
with zeros in them. Where they are many, it is each mode's leading subspace, and a fading ridge
keeps components from running away into them. L-BFGS then fits the observed entries.

The fit is weighed against its residual as in `solvers.exchange`, but on the observed entries alone.
Components that a term of the residual outweighs are exchanged, and if doubt remains, starts race.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import component_sizes, rows_by_mode
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers import exchange, starts
from sopd_cli.solvers.cp_method import CpMethod
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import SAME_OPTIMUM, Effort, Heat, race
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.status import Status
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.spectral import leading_subspace

SCARCE = 0.5  # the observed share below which zeros are no stand-in for the gaps
STARTING_RIDGES = (0.3, 0.03)
RIDGE_TOL = 1e-3
PROBE_STEPS = 3
CHEAP_WORK = 300_000  # multiplications per pass, below which a pass costs less than its calls
ROW_COST = 40  # of an entry of a row's normal matrix, in multiplications
SEARCH_WORK = 100_000_000  # for one pass of all the starts of a search
SEARCH_ITERATIONS = 200
PATIENCE = 20.0
ROUGH = Stopping(1e-3, None, max_iterations=20)  # for what is only a start
TRIAL_ITERATIONS = 22
# A fit that needs longer lies in a flat valley, beside which there may be others.
SLOW_MARGIN = 100.0


class Verdict(NamedTuple):
    is_convincing: bool
    exchanged: Factors | None = None  # a start that promises to do better


class Search:
    def __init__(self, workspace: Workspace, method: type[CpMethod]) -> None:
        assert isinstance(workspace.whole, IncompleteObjective)
        self.workspace, self.objective, self.method = workspace, workspace.whole, method
        self.runner, self.tensor, self.rank = workspace.runner, workspace.tensor, workspace.rank
        self.is_scarce = self.tensor.coverage < SCARCE
        row_work = ROW_COST * self.rank * sum(self.objective.sizes.values())
        self.work = self.rank * (self.tensor.work + row_work)

    def run(self, init: str | Result) -> Fits:
        wanted = self.workspace.settings.starts
        if isinstance(init, Result) and (wanted or 1) == 1:
            return self.finish(self.runner.enter(self.workspace.start(init)))
        first = self.runner.enter(self._opening() if init == "auto" else self.workspace.start(init))
        best = self.descend(first)
        if wanted == 1 or self._has_arrived(best):
            return self.finish(best) if _is_unfinished(best) else best
        if not wanted:
            best, is_convincing = self.exchange(best)
            if is_convincing and not _is_unfinished(best):
                return best
            if is_convincing and self._is_bounded(best := self.finish(best)).all():
                return best
        return self.finish(self.race(best, init))

    def finish(self, best: Fits) -> Fits:
        return self._run(best, self.runner.stopping)

    def descend(self, fits: Fits, heat: Heat | None = None) -> Fits:
        """From new starts towards their optima: in a race, or else for a short trial."""
        stopping = self.runner.stopping
        for ridge in STARTING_RIDGES if self.is_scarce else ():
            if ridge > self.objective.ridge:
                rough = stopping._replace(tol=RIDGE_TOL, stage_iterations=TRIAL_ITERATIONS)
                objective = self.objective.with_ridge(ridge)
                fits = self.runner.run(self.method(), objective, fits, rough, name="ridge")
        if heat is None:
            return self._run(fits, stopping._replace(stage_iterations=TRIAL_ITERATIONS))
        stopping = heat.stopping._replace(patience=PATIENCE, stage_iterations=SEARCH_ITERATIONS)
        return self._run(fits, stopping, heat.record)

    def exchange(self, best: Fits) -> tuple[Fits, bool]:
        """Replace weak components for as long as that helps. Does the outcome convince?"""
        for turn in range(self.rank + 1):
            is_convincing, factors = self.examine(best, turn)
            if factors is None:
                break
            rival = self.descend(self.runner.enter(factors))
            if not rival.loss[0] < best.loss[0] * (1 - SAME_OPTIMUM):
                break
            best = rival
        return best, is_convincing

    def examine(self, best: Fits, turn: int) -> Verdict:
        objective, total = self.objective, best.error[0] ** 2
        model = exchange.as_terms(objective, best.factors)
        energies = objective.own_energies(*model)[0]
        energies *= self._is_bounded(best)
        margin = SLOW_MARGIN if _is_unfinished(best) else exchange.TOTAL_MARGIN
        if self._has_arrived(best) or energies.min() > margin * total:
            return Verdict(True)
        probes = self._probes(best, turn)
        newcomers, offered = objective.remainders(best.factors, probes, PROBE_STEPS)
        noise = exchange.noise_share(objective) * total
        if offered[0] <= exchange.NOISE_SPREAD * noise and energies.all():
            doubtful = np.sum(energies < exchange.NOISE_MARGIN * noise)
            if doubtful * noise < exchange.NEGLIGIBLE * total:
                return Verdict(True)
        weakest = np.argsort(energies)[: len(offered)]
        # With little observed, a term that is there explains little before it is refined.
        count = max(np.sum(energies[weakest] < offered[: len(weakest)]), self.is_scarce)
        for letter, rows in model.rows.items():
            rows[:, weakest[:count]] = newcomers[letter][:, :count]
        return Verdict(False, model.rows if count else None)

    def race(self, best: Fits, init: str | Result) -> Fits:
        def run_heat(heat: Heat) -> Fits:
            """With little observed, only starts within the leading subspaces succeed."""
            random = self.runner.random("starts", heat.number + 1)
            bases = self._subspaces if self.is_scarce and init != "random" else {}
            sizes = self.objective.sizes | {name: basis.shape[1] for name, basis in bases.items()}
            factors = starts.random_start(sizes, self.rank, heat.width, random)
            factors |= {name: factors[name] @ basis for name, basis in bases.items()}
            factors = {name: factors[name] for name in self.objective.letters}
            if heat.number:
                return self.descend(self.runner.enter(factors), heat)
            own = best._replace(factors={name: best.factors[name] for name in factors})
            if heat.width > 1:
                own = join(own, self.runner.enter(take(factors, slice(1, None))))
            return self.descend(own, heat)

        widest = int(np.clip(SEARCH_WORK // (10 * self.work), 1, 32))
        if wanted := self.workspace.settings.starts:
            effort = Effort.exactly(wanted, widest)
        else:
            most = int(np.clip(SEARCH_WORK // self.work, 4, 48))
            first = 16 if self.work <= CHEAP_WORK else 4
            effort = Effort(first, widest, first, most, repeats=2)
        return race(self.runner, run_heat, effort).best()

    def _opening(self) -> Factors:
        if self.is_scarce:
            return starts.svd_start(self._subspaces, self.rank, self.runner.random("filler"))
        workspace = self.aside(self.complete_part, ROUGH)
        runner, core = workspace.runner, workspace.core
        _, factors = workspace.opening("auto", core)
        fits = runner.run(GaussNewton(ROUGH.tol), core, runner.enter(factors), name="start")
        return workspace.compression.lift(fits.factors, fits.owners)

    def aside(self, tensor: Tensor, stopping: Stopping) -> Workspace:
        """For finding starts on another tensor. Its errors would mislead, so it isn't logged."""
        runner = Runner(stopping, self.runner.seed, self.runner.monitor)
        problem = self.workspace.problem._replace(tensor=tensor)
        return Workspace(problem, self.rank, self.workspace.settings, runner, {})

    @property
    def complete_part(self) -> Tensor:
        """The tensor with zeros in any gaps."""
        return self.tensor.values if isinstance(self.tensor, IncompleteTensor) else self.tensor

    def model_rows(self, best: Fits) -> list[Array]:
        """A fit's model by mode, in the tensor's units."""
        first, *rest = rows_by_mode(self.objective.symmetry, best.factors)
        return [first * self.objective.norms, *rest]

    @cached_property
    def _subspaces(self) -> Factors:
        self.runner.announce("subspace")
        return self._leading_subspaces(self.rank + 1)

    def _leading_subspaces(self, count: int, less: list[Array] | None = None) -> Factors:
        assert isinstance(self.tensor, IncompleteTensor)
        return {
            letter: leading_subspace(self.tensor, modes[0], count, less)[None]
            for letter, modes in self.objective.symmetry.modes.items()
        }

    def _probes(self, best: Fits, turn: int) -> Factors:
        """Directions in which to look for terms of the residual."""
        random = self.runner.random("probe", turn)
        if not self.is_scarce:
            return starts.random_start(self.objective.sizes, exchange.PROBES, 1, random)
        subspaces = self._leading_subspaces(2, less=self.model_rows(best))
        return starts.svd_start(subspaces, 2, random)

    def _is_bounded(self, best: Fits) -> Array:
        return component_sizes(self.objective.symmetry, best.factors)[0] < exchange.CANCELLING_SIZE

    def _has_arrived(self, best: Fits) -> bool:
        return bool(best.error[0] <= self.runner.stopping.goal)

    def _run(self, fits: Fits, stopping: Stopping, record: Array | None = None) -> Fits:
        method = self.method(stopping.tol, gives_up=True)
        return self.runner.run(method, self.objective, fits, stopping, record=record)


def _is_unfinished(best: Fits) -> bool:
    return bool(best.status[0] == Status.MAX_ITERATIONS.code)
