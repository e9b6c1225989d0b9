"""The plan for `--nonnegative`, and for `--basis` with gaps: the search on the observed entries.

The unconstrained model of the compressed tensor, turned positive and clipped, is the first start.
Where the data suits the constraint that is close, and Gauss-Newton ends in about three evaluations.
Otherwise L-BFGS takes over. A component that the bounds zero explains nothing, so it is the first
to give way to a non-negative term of the residual. It stays at zero only if there is none.

A large tensor's starts race on a stand-in (`tensors.thin`), and the best few meet on the tensor.
Where the factors are large and all non-negative, HALS runs the race and refines its winner. It
converges only linearly, so L-BFGS still takes the last steps.
"""

from sopd_cli.algebra.arrays import Factors
from sopd_cli.errors import SopdError
from sopd_cli.models.cp import named
from sopd_cli.models.cp.common_gaps import CommonGapsSearch
from sopd_cli.models.cp.observed import ObservedSearch
from sopd_cli.models.cp.plentiful import stand_in_for
from sopd_cli.models.cp.room import within_memory
from sopd_cli.models.cp.search import CHEAP_WORK, in_race
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.problem import checked_letters
from sopd_cli.models.result import Result
from sopd_cli.objectives.nonnegative import NonnegativeObjective, NonnegativeTerms
from sopd_cli.objectives.spanned import SpannedObjective
from sopd_cli.solvers.active_set import ActiveSet
from sopd_cli.solvers.bounded import BoundedLbfgs
from sopd_cli.solvers.hals import Hals
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, finalists, for_ranking
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.thin import ThinTensor

NEWTON_STEPS = 8
MANY_UNKNOWNS = 2500  # from which a step of HALS costs a fraction of one of L-BFGS
HALS_STEPS, HALS_HEAT = 600, 8
SMALL_ERROR = 0.03  # below which L-BFGS needs far fewer steps
DEAR_WORK = 1_000_000  # multiplications per pass, from which a stand-in may pay
FINALISTS = 3
VECTORS = 10  # that a step keeps, each with every factor padded to the longest
CLIPPED = 0.1  # of a row's squared length, up to which a start is close to its bounds


def plan(workspace: Workspace, init: str | Result) -> Fits:
    settings, symmetry = workspace.settings, workspace.symmetry
    letters = checked_letters("--nonnegative", settings.nonnegative, symmetry)
    given, bases = (workspace.tensor, symmetry, settings.ridge, letters), workspace.problem.bases
    workspace.whole = SpannedObjective(*given, bases) if bases else NonnegativeObjective(*given)
    if settings.method == "auto":
        search = CommonGapsSearch.if_suited(workspace, BoundedLbfgs)
        kind = _AlternatingSearch if _suits_hals(workspace, letters) else _BoundedSearch
        return (search or kind(workspace, BoundedLbfgs)).run(init, settings.starts)
    if settings.method == "als" and symmetry.shared:
        raise SopdError("als can't keep a factor shared under --nonnegative; use --method auto")
    return named.plan(workspace, init, BoundedLbfgs if settings.method == "lbfgs" else None)


def _suits_hals(workspace: Workspace, letters: str) -> bool:
    """It takes more steps than L-BFGS, so not where their passes are what costs."""
    tensor, symmetry = workspace.tensor, workspace.symmetry
    is_plain = len(letters) == symmetry.order and not (tensor.has_gaps or tensor.streamed)
    return is_plain and workspace.rank * sum(tensor.shape) >= MANY_UNKNOWNS


class _BoundedSearch(ObservedSearch):
    objective: NonnegativeObjective

    def is_ready(self, factors: Factors) -> bool:
        """On a small tensor, a step within the bounds costs no more than one on the core."""
        is_small = self.tensor.work * self.rank <= CHEAP_WORK
        has_every_letter = set(self.objective.sizes) <= set(factors)
        return is_small and has_every_letter and self._suits_newton(factors)

    def trial(self, fits: Fits) -> Fits:
        own, stopping = self.objective, self.runner.stopping
        if not self._suits_newton(fits.factors):
            return super().trial(fits)
        terms = NonnegativeTerms(self.tensor, own.symmetry, own.ridge, own.named)
        briefly = stopping._replace(stage_iterations=NEWTON_STEPS)
        fits = self.runner.run(ActiveSet(stopping.tol), terms, fits, briefly)
        return super().trial(fits) if fits.is_unfinished[0] else fits

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        if wanted or (stand_in := self._stand_in(best)) is None:
            return super().resolve(best, init, wanted)
        self.track = self.objective.on(stand_in)
        rivals = finalists(self.race(best, init, self.effort()), FINALISTS)
        self.track = self.objective
        if len(rivals.ids) > 1:
            rivals = self.descend(rivals, in_race(for_ranking(self.runner.stopping))).best()
        return self.refine(rivals)

    def _stand_in(self, best: Fits) -> Tensor | None:
        """A complete tensor for the race: compressed too, unless the rivals lie in the noise."""
        tensor, workspace = self.tensor, self.workspace
        is_dear = self.rank * tensor.work > max(DEAR_WORK, self.work / 2)
        if not is_dear or self.is_scarce or workspace.problem.bases:
            return None
        tensor = stand_in_for(workspace, best.factors) or tensor
        if tensor.is_array and not self.scrutiny.leaves_noise(best):
            roomy = workspace.aside(tensor, self.runner.stopping).roomier()
            tensor = ThinTensor(tensor, roomy.compression)
        return None if tensor is self.tensor else tensor

    def _suits_newton(self, factors: Factors) -> bool:
        """Near the bounds, and with no mode so long that its vectors would outweigh the tensor."""
        entries = VECTORS * self.rank * len(self.objective.sizes) * max(self.tensor.shape)
        is_affordable = not self.tensor.has_gaps and entries < max(self.tensor.work, CHEAP_WORK)
        return is_affordable and self.objective.clipped_share(factors) < CLIPPED


class _AlternatingSearch(_BoundedSearch):
    def choose_racer(self, error: float) -> None:
        self.racer = Hals if error > SMALL_ERROR else self.method

    def resolve(self, best: Fits, init: str | Result, wanted: int | None) -> Fits:
        self.choose_racer(best.error[0])
        return super().resolve(best, init, wanted)

    def effort(self, wanted: int | None = None) -> Effort:
        """A sweep's calls cost little more for several starts than for one."""
        effort = super().effort(wanted)
        if wanted or self.racer is not Hals:
            return effort
        widest = within_memory(self.workspace, self.tensor, max(effort.widest_heat, HALS_HEAT))
        return effort._replace(widest_heat=widest)

    def refine(self, fits: Fits) -> Fits:
        if self.racer is Hals:
            stopping = self.runner.stopping._replace(stage_iterations=HALS_STEPS)
            fits = self.runner.run(Hals(gives_up=True), self.objective, fits, stopping)
        return super().refine(fits)
