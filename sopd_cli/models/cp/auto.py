"""The default plan: compress, start, iterate, check, search if need be, and refine.

One start goes first, algebraic where the shape allows. Exact data ends there. Otherwise PCLS, or
ALS where no letter is shared, improves it on the core, and Gauss-Newton takes it to an optimum. If
every component then far outweighs what the residual still offers (`solvers.exchange`), no more
starts are drawn. Otherwise weak components are exchanged, and where that doesn't settle it, starts
race. A large tensor's race on a roomier core, and the best few go on to the whole tensor.

Doubt about components at the level of the noise is a matter for `renewal`, and for a race only
where starts are cheap. So is doubt that remains after a race on a core that proved too small.
"""

import numpy as np

from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import contest
from sopd_cli.models.cp.arena import Arena, Doubt
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.solvers import matrices
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms, own_energies
from sopd_cli.solvers.racing import count_at_best

TINY_WORK = 250_000  # multiplications per pass, below which the core saves nothing
# The same, up to which starts race over components that only fit noise, or that it may hide.
SPARE_RACE_WORK, FAINT_RACE_WORK = 300_000, 15_000_000
WHOLE_RACE_WORK = 500_000  # up to which they race on the whole tensor
FAITHFUL = 0.98  # of what a model explains; a core that holds less may have missed components
CROWDED = 0.25  # of the weakest component, in the last direction of such a core
CONFIRMED = 4  # starts that reached the best optimum
UNSEARCHED = (
    "Some components hardly stand out, and a streamed tensor is searched only in compressed form, "
    "so better ones may exist; lower --rank, or give --max-memory room for the whole tensor."
)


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
    if workspace.symmetry.order == 2 and not (workspace.settings.ridge or wanted):
        is_ours = init == "auto" or not workspace.symmetry.shared
        if is_ours and (start := _for_matrix(whole, core, fits)):
            return whole.refine(start)
    fits, doubt = core.exchange(fits)
    fits = core.lifted(fits)
    if doubt and workspace.tensor.streamed and not wanted:
        workspace.problem.warnings.append(UNSEARCHED)
    if wanted or workspace.tensor.streamed:  # whose search would read the file hundreds of times
        return whole.finish(_race(whole, _track(whole), fits, doubt, init)[0] if doubt else fits)
    if core.is_core and not _calls_for_a_race(whole, doubt):
        if doubt:
            workspace.quicken()
        fits = whole.descend(fits)
        if doubt or fits.is_unfinished.any():
            workspace.quicken()
            fits, doubt = whole.exchange(fits)
    return whole.finish(_search(whole, fits, doubt, init) if doubt else fits)


def _for_matrix(whole: Arena, core: Arena, fits: Fits) -> Fits | None:
    """A start from which descent reaches the global optimum, if one can be had."""
    workspace, symmetry = whole.workspace, whole.workspace.symmetry
    if not symmetry.shared:
        return core.lifted(fits)
    small, bases = workspace.compression
    if not bases or not matrices.has_both_signs(small.as_stack()):
        return core.lifted(fits)
    if matrices.is_small(workspace.tensor) and not core.examine(fits).is_convincing.all():
        return whole.runner.enter(matrices.best_rows(workspace.tensor, symmetry, workspace.rank))
    return None


def _search(whole: Arena, fits: Fits, doubt: Doubt, init: str | Result) -> Fits:
    is_misjudged = False
    if _calls_for_a_race(whole, doubt):
        track = _track(whole)
        fits, pool = _race(whole, track, fits, doubt, init)
        if len(fits.ids) > 1:
            return fits
        if whole.work > WHOLE_RACE_WORK:
            fits = whole.descend(fits)
        is_misjudged = track.is_core and _is_too_small(track, pool.best(), fits)
        if count_at_best(pool) >= CONFIRMED and not is_misjudged:
            return fits
        whole.workspace.quicken()
        fits, doubt = whole.exchange(fits)
    if doubt and (is_misjudged or _is_near_noise(whole, doubt)):
        from sopd_cli.models.cp.renewal import renew

        return renew(whole, fits, doubt)
    return fits


def _is_near_noise(whole: Arena, doubt: Doubt) -> bool:
    return doubt.is_noise or doubt.needed < whole.workspace.rank


def _calls_for_a_race(whole: Arena, doubt: Doubt) -> bool:
    limit = SPARE_RACE_WORK if doubt.is_spare else FAINT_RACE_WORK
    return bool(doubt) and (whole.work <= limit or not _is_near_noise(whole, doubt))


def _is_too_small(core: Arena, winner: Fits, on_whole: Fits) -> bool:
    """Whether it lost much of the model, or is so full that a rival term may lie outside."""
    if 1 - winner.loss[0] ** 2 < FAITHFUL * (1 - on_whole.loss[0] ** 2):
        return True
    weakest = own_energies(core.objective, as_terms(core.objective, winner.factors)).min()
    return bool(core.workspace.last_energy > CROWDED * weakest)


def _track(whole: Arena) -> Arena:
    """Where starts are to race."""
    if whole.work <= WHOLE_RACE_WORK and not whole.workspace.tensor.streamed:
        return whole
    roomy = whole.workspace.roomier()
    return Arena(roomy, roomy.core)


def _race(
    whole: Arena, track: Arena, fits: Fits, doubt: Doubt, init: str | Result
) -> tuple[Fits, Fits]:
    """Each tensor's best fit after a race, and all the fits that ran."""
    pool = contest.race(track, track.lowered(fits), doubt, init)
    others = take(fits, ~np.isin(fits.owners, doubt.members))
    return join(others, contest.winners(whole, track, pool)).best(), pool
