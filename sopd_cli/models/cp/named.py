"""A named method runs alone on the whole tensor, and its starts don't race."""

from math import prod

import numpy as np

from sopd_cli.algebra.trees import join, take
from sopd_cli.errors import RankOutOfReach, SopdError
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.choice import least_squares
from sopd_cli.solvers.als import Als, tie, untie
from sopd_cli.solvers.cp_method import CpMethod, Measure
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.ncg import Ncg
from sopd_cli.solvers.pcls import Pcls, PclsPower, choose_group
from sopd_cli.status import Status

METHODS: dict[str, type[CpMethod]] = {
    method.name: method for method in (Pcls, PclsPower, Als, Lbfgs, Ncg, GaussNewton)
}
DENSE_SLICES = 1 << 27  # entries that PCLS may make of a sparse tensor
LOCKSTEP_WORK = 20_000_000  # multiplications per pass, above which more fits at once gain nothing


def plan(workspace: Workspace, init: str | Result, kind: type[CpMethod] | None = None) -> Fits:
    """`kind` replaces the method's usual class."""
    settings, count = workspace.settings, workspace.tensor.count
    method = (kind or METHODS[settings.method])(settings.tol)
    check_method(workspace)
    wanted = settings.starts or 1
    factors = workspace.start(init, wanted)
    starts = workspace.runner.enter(factors)
    if len(starts.ids) < wanted * count:
        more = workspace.start("random", wanted - 1)
        starts = join(starts, workspace.runner.enter(more))
    width = max(LOCKSTEP_WORK // (workspace.tensor.work * workspace.rank), count)
    groups = (take(starts, slice(at, at + width)) for at in range(0, len(starts.ids), width))
    return join(*(_run(workspace, method, group).best() for group in groups)).best()


def _run(workspace: Workspace, method: CpMethod, starts: Fits) -> Fits:
    if isinstance(method, Als) and workspace.symmetry.shared:
        return _run_untied(workspace, method, starts)
    return workspace.runner.run(method, workspace.whole, starts)


def _run_untied(workspace: Workspace, method: Als, starts: Fits) -> Fits:
    """The paper's baseline. The error that counts is that of the model once it is tied."""
    runner, symmetry = workspace.runner, workspace.symmetry
    objective = least_squares(workspace.tensor, symmetry.untied(), workspace.settings.ridge)

    def lift(factors: dict, owners: np.ndarray) -> dict:
        tied = workspace.whole.select(owners)
        return tied.factors(tied.evaluate(tie(symmetry, factors)[0], slope=False))

    starts = starts._replace(factors=untie(symmetry, starts.factors))
    untied = runner.run(method, objective, starts, lift=lift)
    factors, gaps = tie(symmetry, untied.factors)
    stopping = runner.stopping._replace(stage_iterations=0)
    joined = untied._replace(factors=factors)
    tied = runner.run(Measure(), workspace.whole, joined, stopping, name="tie")
    had_arrived = untied.error <= (workspace.settings.target_error or -1)
    is_spoilt = had_arrived & (tied.status != Status.CONVERGED.code)
    is_judged = np.isin(tied.status, (Status.CONVERGED.code, Status.FAILED.code))
    tied.status[~is_judged] = np.where(is_spoilt, Status.STALLED.code, untied.status)[~is_judged]
    best = np.argmin(np.nan_to_num(tied.loss, nan=np.inf))
    if tied.error[best] < workspace.details.get("tied_error", np.inf):
        workspace.details |= {
            "tied_error": float(tied.error[best]),
            "untied_error": float(untied.error[best]),
            "untied_distance": float(gaps[best]),
        }
    return tied


def check_method(workspace: Workspace) -> None:
    """Refuse a problem that PCLS can't fit. The other methods have no such limits."""
    symmetry, name = workspace.symmetry, workspace.settings.method
    if name not in (Pcls.name, PclsPower.name):
        return
    if not symmetry.shared:
        raise SopdError(
            f"{name} needs a shared factor, and '{symmetry.spec}' has none; use --method als"
        )
    if workspace.tensor.has_gaps:
        raise SopdError(
            f"{name} removes modes by a pseudo-inverse, which needs every entry; with gaps or "
            "--ignore-diagonal, use --method auto or lbfgs"
        )
    for letter in symmetry.shared:
        shape = workspace.tensor.shape
        if (group := choose_group(symmetry, shape, workspace.rank, letter)) is None:
            raise RankOutOfReach(
                f"{name} can't isolate the factor '{letter}' at rank {workspace.stated_rank}, "
                "since the other modes span fewer dimensions than that; use --method auto or "
                "gauss-newton"
            )
        largest = max(prod(shape[mode] for mode in side) for side in (group.modes, group.others))
        if workspace.tensor.is_sparse and workspace.rank * largest > DENSE_SLICES:
            raise SopdError(
                f"{name} forms a dense slice for each component, which this sparse tensor is too "
                "large for; use --method auto or lbfgs"
            )
