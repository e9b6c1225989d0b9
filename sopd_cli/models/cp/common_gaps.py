"""The search where the slices of a dense tensor have their gaps in common (`tensors.common_gaps`).

Such gaps are seldom random, so no filling gives a good start, and no complete tensor has their
curvature. But the start can be algebraic (`solvers.minors`), and the slices' mode compressed.
Trials and races run on that thin tensor, and only their last steps on the whole. Both devices need
data that is close to the model, so the start's error decides whether this search is used.
"""

from copy import copy

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import blind_spots
from sopd_cli.models.cp.observed import ObservedSearch
from sopd_cli.models.cp.search import SEARCH_ITERATIONS, Search
from sopd_cli.models.cp.workspace import PENCILS, Workspace
from sopd_cli.models.drowning import has_room_to_refill, shows_enough
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Evaluation
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.solvers.cp_method import CpMethod
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.minors import HIGHEST_RANK, Minors
from sopd_cli.solvers.racing import Heat
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.common_gaps import slice_weights, with_common_gaps
from sopd_cli.tensors.incomplete import MaskedTensor
from sopd_cli.tensors.thin import ThinTensor

CLOSE = 0.25  # the start's highest error
FAITHFUL = 0.99  # of the error: a thin tensor whose optimum the whole improves by more is given up

type Calm = tuple[IncompleteObjective, Fits]  # a fit without spikes, and the objective that ends it


class CommonGapsSearch(ObservedSearch):
    _judged: tuple[Fits, Calm | None] | None = None

    @classmethod
    def if_suited(cls, workspace: Workspace, method: type[CpMethod]) -> CommonGapsSearch | None:
        given, symmetry, rank = workspace.problem.given, workspace.symmetry, workspace.rank
        if (
            rank > HIGHEST_RANK
            or workspace.problem.bases
            or not shows_enough(given, symmetry, rank)
        ):
            return None
        assert isinstance(given, MaskedTensor)
        if not (found := with_common_gaps(given, symmetry, rank, has_room_to_refill(given))):
            return None
        search = cls(workspace, method, *found)
        return search if search.first.error[0] < CLOSE else None

    def __init__(
        self, workspace: Workspace, method: type[CpMethod], even: MaskedTensor, mode: int
    ) -> None:
        """`even` has the same gaps in every slice of this mode."""
        super().__init__(workspace, method)
        symmetry, letter = workspace.symmetry, workspace.symmetry.spec[mode]
        thin = copy(self.tensor if even is workspace.problem.given else even.symmetrized(symmetry))
        assert isinstance(thin, MaskedTensor)
        size = min(workspace.roomier().core_size, thin.shape[mode])
        compression = workspace.aside(thin.values, self.runner.stopping).compress({letter: size})
        if 2 * size <= thin.shape[mode]:
            thin.values = ThinTensor(thin.values, compression)
        self.track = self.objective.on(thin)
        self.free = IncompleteObjective(thin, symmetry, linear=letter)
        mixtures = np.moveaxis(compression.core.as_stack()[0], mode, 0)[: self.rank]
        self.minors = Minors(mixtures, slice_weights(thin, mode))
        pencils = self.free.evaluate(self._algebraic_starts(PENCILS, 0), slope=False)
        self.first: Evaluation = take(pencils, np.argsort(pencils.error)[:1])

    def run(self, init: str | Result, wanted: int | None) -> Fits:
        best = super().run(init, wanted)
        if not (calm := self._calm(best)):
            return best
        objective, fit = calm
        if objective is self.objective:
            return self.refine(fit)
        self.workspace.problem.warnings.append(blind_spots.WARNING)
        return self.runner.run(self.method(self.runner.stopping.tol), objective, fit, name="ridge")

    def settle(self, best: Fits) -> tuple[Fits, bool]:
        """A spike looks like a component that cancels, so the fit is first judged without."""
        if (calm := self._calm(best)) and self.examine(calm[1])[0]:
            return best, True
        return super().settle(best)

    def opening(self, init: str | Result) -> Factors:
        return self.free.factors(self.first) if init == "auto" else super().opening(init)

    def draw(self, heat: Heat, init: str | Result) -> Factors:
        factors, count = super().draw(heat, init), heat.width // 4
        if init != "auto" or not count:
            return factors
        at = self.free.evaluate(self._algebraic_starts(count, heat.number + 1), slope=False)
        algebraic = {name: self.free.factors(at)[name] for name in factors}
        return join(algebraic, take(factors, slice(count, None)))

    def trial(self, fits: Fits) -> Fits:
        """It also levels the thin tensor's errors with the whole's, for the log's sake."""
        stopping = self.runner.stopping
        thin = self.descend(fits, stopping._replace(stage_iterations=SEARCH_ITERATIONS))
        briefly = stopping._replace(stage_iterations=self.trial_iterations)
        method = self.method(stopping.tol, gives_up=True)
        fits = self.runner.run(method, self.objective, thin, briefly)
        if fits.error[0] < FAITHFUL * self.runner.stages[-1].errors[0, 0]:
            self.track = self.objective
        elif self.track is not self.objective:
            self.track.lost = np.fmax(self.track.lost + fits.error**2 - thin.error**2, 0)
        return fits

    def descend(self, fits: Fits, stopping: Stopping, record: Array | None = None) -> Fits:
        """With no fading ridge, which would undo the start."""
        return Search.descend(self, fits, stopping, record)

    def outlasts_trial(self, fit: Fits) -> bool:
        return bool(fit.iterations[0] > self.trial_iterations)

    def regrown(self, best: Fits) -> Fits:
        """No zeros have drowned a term of this start."""
        return best

    def _calm(self, best: Fits) -> Calm | None:
        """`_without_spikes`, once for each fit: the first is usually the last."""
        if self._judged is None or self._judged[0] is not best:
            self._judged = best, self._without_spikes(best)
        return self._judged[1]

    def _without_spikes(self, best: Fits) -> Calm | None:
        """The fit with its blind spots damped, if the data can't tell the two apart."""
        is_final = not (self.objective.ridge or best.is_unfinished[0])
        if not (found := is_final and blind_spots.damped(self.objective, best)):
            return None
        (objective, start), aside = found, self.runner.aside()
        rival = aside.run(self.method(aside.stopping.tol), objective, aside.enter(start))
        rise = (rival.error[0] ** 2 - best.error[0] ** 2) / blind_spots.leeway(objective, best)
        calm = best._replace(factors=rival.factors, error=rival.error)
        if rise < -1:  # the spike had trapped the fit, whose error then overstated the noise
            return self._without_spikes(calm) or (self.objective, calm)
        must_arrive = aside.stopping.target_error is not None or self.has_arrived(best)
        is_as_good = rise < 1 and (self.has_arrived(calm) or not must_arrive)
        return (objective, calm) if is_as_good else None

    def _algebraic_starts(self, count: int, draw: int) -> Factors:
        rows = self.minors.starts(count, self.runner.random("algebraic", draw))
        letters = self.free.symmetry.spec.replace(self.free.linear, "")
        return dict(zip(letters, rows, strict=True))
