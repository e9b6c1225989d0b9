"""The plan for a tensor with gaps: which search serves it, and the form of a matrix's factors."""

import numpy as np

from sopd_cli.algebra.arrays import Factors
from sopd_cli.models.cp import named
from sopd_cli.models.cp.common_gaps import CommonGapsSearch
from sopd_cli.models.cp.observed import ObservedSearch
from sopd_cli.models.cp.plentiful import PlentifulSearch
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.drowning import is_plentiful
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Objective, rows_by_mode
from sopd_cli.solvers import matrices
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.dense import DenseTensor


def plan(workspace: Workspace, init: str | Result) -> Fits:
    runner, settings = workspace.runner, workspace.settings
    if settings.method != "auto":
        return named.plan(workspace, init)
    has_plenty = is_plentiful(workspace.tensor, workspace.symmetry, workspace.rank)
    usual = PlentifulSearch if has_plenty else ObservedSearch
    search = CommonGapsSearch.if_suited(workspace, Lbfgs) or usual(workspace, Lbfgs)
    best = search.run(init, settings.starts)
    is_matrix = workspace.symmetry.order == 2 and workspace.rank <= min(workspace.tensor.shape)
    if not is_matrix or settings.ridge or not np.isfinite(best.loss[0]):
        return best
    best = best._replace(factors=_principal_axes(workspace.whole, best.factors))
    return runner.run(Lbfgs(), workspace.whole, best)


def _principal_axes(objective: Objective, factors: Factors) -> Factors:
    """The same matrix by its singular vectors or eigenvectors, as one without gaps is given."""
    symmetry, rows = objective.symmetry, rows_by_mode(objective.symmetry, factors)
    bases = {letter: np.linalg.qr(factors[letter].mT)[0].mT for letter in symmetry.letters}
    left, right = (own @ bases[name].mT for own, name in zip(rows, symmetry.spec, strict=True))
    axes = matrices.best_rows(DenseTensor(left.mT @ right), symmetry, left.shape[1])
    return {letter: axes[letter] @ bases[letter] for letter in symmetry.letters}
