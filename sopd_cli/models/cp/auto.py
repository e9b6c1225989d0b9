"""The default plan: compress, start, iterate, check, search if need be, and refine.

One start goes first, algebraic where the shape allows. Exact data ends there. Otherwise PCLS, or
ALS where no letter is shared, improves it on the core, and Gauss-Newton takes it to an optimum. If
every component then far outweighs what the residual still offers (`solvers.exchange`), no more
starts are drawn. Otherwise weak components are exchanged, and where that doesn't settle it, starts
race.

A large tensor's starts race on a roomier core, and the best few go on to the whole tensor. Where
the residual is noise, the doubtful components are those that the noise may hide, and that a core
would have lost. They alone are renewed, on the whole tensor.
"""

import numpy as np

from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.arena import CHEAP_WORK, Arena, Doubt
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import PATIENCE, SAME_OPTIMUM

TINY_WORK = 250_000  # multiplications per pass, below which the core saves nothing
CONFIRMED = 4  # starts that reached the best optimum
FINALISTS = 5
FINALIST_MARGIN = 1.02  # of the best loss on the core


def plan(workspace: Workspace, init: str | Result) -> Fits:
    runner, wanted = workspace.runner, workspace.settings.starts
    whole = Arena(workspace, workspace.whole)
    if isinstance(init, Result) and (wanted or 1) == 1:
        return whole.refine(runner.enter(workspace.start(init)))
    work = workspace.tensor.work * workspace.rank
    core = Arena(workspace, workspace.core) if work > TINY_WORK else whole
    fits = core.open(init)
    if core.has_arrived(fits):
        return whole.confirm(core.lifted(fits)) if core.is_core else fits
    fits = core.descend(fits)
    is_plain_matrix = workspace.symmetry.order == 2 and not workspace.symmetry.shared
    if is_plain_matrix and not (workspace.settings.ridge or wanted):
        return whole.refine(core.lifted(fits))  # a matrix's only local minimum is the global one
    if core.is_core:
        fits, doubt = core.exchange(fits)
        if workspace.tensor.streamed:  # a search would read the file hundreds of times
            best = core.race(fits, doubt, init).best() if len(doubt.members) else fits
            return whole.refine(core.lifted(best))
        if wanted and len(doubt.members):
            return whole.refine(_finalists(core, whole, core.race(fits, doubt, init)).best())
        fits = whole.descend(core.lifted(fits))
        if not len(doubt.members):
            return whole.finish(fits)
    fits, doubt = whole.exchange(fits)
    if not len(doubt.members):
        return whole.finish(fits)
    best = _search(core, whole, fits, doubt, init)
    return whole.finish(best, best.ids != fits.ids)


def _search(core: Arena, whole: Arena, fits: Fits, doubt: Doubt, init: str | Result) -> Fits:
    if doubt.is_noise and whole.work > 10 * CHEAP_WORK:
        return whole.renew(fits, doubt.members)
    if core.is_core and whole.work > CHEAP_WORK:
        roomy = whole.workspace.roomier()
        core = Arena(roomy, roomy.core)
        pool = join(fits, _finalists(core, whole, core.race(core.lowered(fits), doubt, init)))
    else:
        pool = whole.race(fits, doubt, init)
    best, doubt = whole.exchange(pool.best())
    repeats = np.bincount(pool.owners, pool.loss <= best.loss[pool.owners] * (1 + SAME_OPTIMUM))
    lonely = doubt.members[repeats[doubt.members] < CONFIRMED]
    if doubt.is_noise and len(lonely) and len(best.ids) == 1:
        return whole.renew(best, lonely)
    return best


def _finalists(core: Arena, whole: Arena, pool: Fits) -> Fits:
    """The core's best few distinct optima, raced on the whole, since it may rank them wrongly."""
    pool = take(pool, np.lexsort((pool.loss, pool.owners)))
    is_first = np.diff(pool.owners, prepend=-1) > 0
    is_new = is_first | (np.diff(pool.loss, prepend=0) > SAME_OPTIMUM * pool.loss)
    pool = take(pool, is_new)
    leader = np.searchsorted(pool.owners, pool.owners)
    place = np.arange(len(leader)) - leader
    is_close = pool.loss < FINALIST_MARGIN * pool.loss[leader]
    finalists = take(pool, (place == 0) | ((place < FINALISTS) & is_close))
    return whole.descend(core.lifted(finalists), PATIENCE)
