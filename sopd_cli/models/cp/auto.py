"""The default plan: compress, start, iterate, refine."""

import numpy as np

from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits


def plan(workspace: Workspace, init: str | Result) -> Fits:
    runner, tol = workspace.runner, workspace.settings.tol
    if init != "auto":
        return runner.run(GaussNewton(tol), workspace.whole, runner.enter(workspace.start(init)))
    core, compression = workspace.core, workspace.compression
    members = np.arange(workspace.tensor.count)
    factors = workspace.algebraic_start() or workspace.random_start(core.sizes, 1, members)
    fits = runner.run(Lbfgs(tol), core, runner.enter(factors), lift=compression.lift)
    fits = fits._replace(factors=compression.lift(fits.factors, fits.owners))
    return runner.run(GaussNewton(tol), workspace.whole, fits).best()
