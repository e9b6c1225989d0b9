"""Starts for a tensor with gaps, from a search of its complete stand-in (`tensors.refilling`).

Where rivals stand above the noise, a compression holds them all. Many starts race there. Unless
they are tangled, the leader's components are then swapped for as long as that helps.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import auto
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.contest import swapped_starts
from sopd_cli.models.cp.ladder import TANGLED, largest_overlap
from sopd_cli.models.cp.search import Search, in_race
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.solvers.gauss_newton import RoughGaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Effort, for_ranking
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.base import Tensor

ON_CORE = Stopping(1e-5, None, max_iterations=60)
CORE_EFFORT = Effort(first_heat=8, widest_heat=8, least=8, most=40, repeats=2)
SWAPS = 8
DISTINCT, CLOSE = 1e-3, 6e-3  # relative differences in loss on the core


def near_noise(workspace: Workspace, stand_in: Tensor) -> Factors:
    """By the default plan, which also finds what no compression shows."""
    stopping = for_ranking(workspace.runner.stopping)._replace(target_error=None)
    return auto.plan(workspace.aside(stand_in, stopping), "auto").factors


def above_noise(workspace: Workspace, stand_in: Tensor, swaps: Factors) -> Factors:
    """`swaps` join the first heat."""
    workspace = workspace.aside(stand_in, ON_CORE).roomier()

    def has_few_optima(_: Fits) -> Array:
        """Starts that mostly end where another did leave little room for an unseen optimum."""
        losses = np.concatenate([stage.fits.loss for stage in workspace.runner.stages])
        is_repeat = np.diff(np.log(np.sort(losses))) < DISTINCT
        return np.array([2 * is_repeat.sum() >= len(losses)])

    search = Search(workspace, workspace.core, RoughGaussNewton)
    search.swaps = workspace.compression.lower(swaps, np.zeros(1, int))
    pool = search.race(None, "random", CORE_EFFORT, has_few_optima)
    track, record = Arena(workspace, workspace.core), np.inf
    are_apart = largest_overlap(workspace.core, pool.best().factors) < TANGLED
    while are_apart and (leader := pool.best()).loss[0] < record * (1 - DISTINCT):
        rivals, record = swapped_starts(track, leader, SWAPS), leader.loss[0]
        pool = join(pool, search.descend(rivals, in_race(ON_CORE), leader.loss))
    return search.lifted(take(pool, _two_best(pool.loss))).factors


def _two_best(losses: Array) -> Array:
    """The best optimum and, since the core may rank them wrongly, another that is close to it."""
    order = np.argsort(losses)
    excess = losses[order] / losses[order[0]] - 1
    return np.append(order[:1], order[(excess > DISTINCT) & (excess < CLOSE)][:1])
