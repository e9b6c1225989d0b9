"""The CP model, Σᵣ weights[r] · ⊗ₘ factors[symmetry[m]][:, r], with any symmetry.

`fit_rank` is the one way in, for a rank sweep, INDSCAL and a separation too. It makes a `Workspace`
and gives it to the first plan that applies: `orthogonal`, `nonnegative`, `incomplete` (gaps),
`named` (a --method), `growth` (one rank of a sweep) or `auto`. The last two may run on a stand-in
(`long_mode`). `outcome` builds the result.
"""

from typing import TYPE_CHECKING

import numpy as np

from sopd_cli.models.cp import long_mode
from sopd_cli.models.cp.outcome import build, padded, rebuild
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.execution import execute
from sopd_cli.models.problem import Problem, prepare
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.data import Data

if TYPE_CHECKING:
    from sopd_cli.models.cp.growth import Lineage

__all__ = ["check_rank", "fit", "fit_rank", "plan", "rebuild"]

SLIGHT_FACTORS = 20_000  # entries of the longest factor and a Gram matrix, which need no check


def fit(data: Data, settings: CpSettings, monitor: Monitor, resume: Result | None) -> Result:
    """At one rank. Choosing among several needs `analysis`, so `api.fitting` does that."""
    assert not isinstance(settings.rank, tuple | str)
    return fit_rank(prepare(data, settings), settings.rank, settings, monitor, resume)


def fit_rank(
    problem: Problem,
    rank: int,
    settings: CpSettings,
    monitor: Monitor,
    resume: Result | None = None,
    lineage: Lineage | None = None,
) -> Result:
    if settings.basis:
        from sopd_cli.models.cp.basis import fit_in_spans

        return fit_in_spans(fit_rank, problem, rank, settings, monitor, resume)
    details: dict = {}
    problem = problem._replace(warnings=[*problem.warnings])  # a plan may add to them
    is_free = not (settings.nonnegative or settings.orthogonal or isinstance(settings.init, Result))
    needed = rank
    if is_free and lineage is None:
        needed = min(rank, problem.symmetry.highest_rank(problem.tensor.shape))
    _require_room(problem, needed, settings)

    def search(runner: Runner, init: str | Result) -> Fits:
        return plan(Workspace(problem, needed, settings, runner, details), init, lineage)

    def describe(best: Fits) -> Result:
        best = long_mode.completed(problem, settings.ridge, best)
        result = build(problem, best, settings.each, settings.nonnegative)
        result.details |= details
        return padded(result, rank) if needed < rank else result

    keeps_errors = problem.tensor.streamed and settings.method == "auto" and not settings.orthogonal
    return execute(search, describe, settings, monitor, resume, problem.tensor.count, keeps_errors)


def check_rank(problem: Problem, rank: int, settings: CpSettings) -> None:
    """Refuse now a rank that `fit_rank` would refuse, so that a range fails before its first."""
    from sopd_cli.models.cp import named

    if settings.basis and not problem.tensor.has_gaps:  # the fit is of a smaller tensor
        return
    runner = Runner(Stopping(settings.tol, None, 0), settings.seed, Monitor())
    workspace = Workspace(problem, rank, settings, runner, {})
    if settings.orthogonal:
        from sopd_cli.models.cp import orthogonal

        orthogonal.confined_letters(workspace)
    named.check_method(workspace)
    workspace.whole.require_room(1, rank)
    _require_room(problem, rank, settings)
    if settings.method == "auto":
        workspace.require_room(workspace.core_sizes)
    if settings.init == "algebraic":
        with np.errstate(all="ignore"):  # as in a fit
            workspace.start("algebraic")


def _require_room(problem: Problem, rank: int, settings: CpSettings) -> None:
    if rank * (rank + max(problem.tensor.shape)) > SLIGHT_FACTORS or problem.tensor.has_gaps:
        from sopd_cli.models.cp.room import require_room

        require_room(problem, rank, settings)


def plan(workspace: Workspace, init: str | Result, lineage: Lineage | None) -> Fits:
    """Each plan is imported only when it is needed, which keeps start-up short."""
    from sopd_cli.models.cp import auto, named

    settings = workspace.settings
    lineage = lineage if lineage and lineage.may_grow and init == "auto" else None
    if settings.orthogonal:
        from sopd_cli.models.cp import orthogonal

        return orthogonal.plan(workspace, init)
    if settings.nonnegative or workspace.tensor.has_gaps:
        from sopd_cli.models.cp import incomplete, nonnegative

        workspace.parent = lineage.parent if lineage else None
        is_confined = settings.nonnegative or workspace.problem.bases
        best = (nonnegative if is_confined else incomplete).plan(workspace, init)
        return workspace.sharpened(best)
    if settings.method != "auto":
        return named.plan(workspace, init)
    if not isinstance(init, Result):
        workspace = long_mode.shortened_where_it_pays(workspace)
    if lineage and workspace.symmetry.order > 2:  # a matrix has a direct solution
        return workspace.sharpened(lineage.plan(workspace))
    return workspace.sharpened(auto.plan(workspace, init))
