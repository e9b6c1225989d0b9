"""The default plan's race of starts: how many run, how roughly, and who goes on from a core.

Below a tensor's rank, the best choice of components often has a small basin next to a wide one,
which most random starts find and agree on. So the first heat also holds *swaps*: copies of the
first fit, each with one weak component replaced by one of the residual's terms.
"""

from functools import partial

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp.arena import SEARCH_ITERATIONS, Arena, Doubt
from sopd_cli.models.cp.room import within_memory
from sopd_cli.models.result import Result
from sopd_cli.solvers import racing
from sopd_cli.solvers.exchange import POWER_STEPS, swapped
from sopd_cli.solvers.gauss_newton import GaussNewton, RoughGaussNewton
from sopd_cli.solvers.loop import Fits, unfinished
from sopd_cli.solvers.probes import as_terms, own_energies, remainders
from sopd_cli.solvers.racing import PATIENCE, Effort, Heat, finalists, for_ranking

LARGE_RESIDUAL = 0.1  # above this, starts make steady progress, so they can be judged early
# Multiplications per pass, below which a pass costs much less, or just less, than its calls.
SLIGHT_WORK, CHEAP_WORK = 200_000, 1_500_000
SEARCH_WORK = 150_000_000  # for one pass of all the starts of a search
LEAST_STARTS = 15  # where they disagree
FINALISTS = 4
WIDE_HEAT = 8  # starts, from which some are swaps
SWAP_PROBES = 12
# Alone, a tensor's extra starts ride in the same NumPy calls. In a stack each is paid for in full.
STACK_EFFORT = Effort(first_heat=2, widest_heat=4, least=2, most=6, repeats=2)


def race(track: Arena, fits: Fits, doubt: Doubt, init: str | Result) -> Fits:
    """Every fit of a search for the doubtful tensors, whose own join the first heat."""
    workspace, members = track.workspace, doubt.members
    is_rough = doubt.is_spare or bool(np.median(fits.error[members]) > LARGE_RESIDUAL)
    patience = racing.ROUGH_PATIENCE if is_rough else None
    is_searched_alone = len(fits.ids) == 1 and workspace.rank > 1 and not workspace.settings.starts

    def run(heat: Heat) -> Fits:
        has_swaps = is_searched_alone and not heat.number and heat.width >= WIDE_HEAT
        swaps = has_swaps * (heat.width // 3)
        heat = heat._replace(width=heat.width - (swaps + 1) // 2)
        factors = workspace.heat_starts(track.objective, heat, init)
        starts = track.runner.enter(factors, heat.owners)
        if not heat.number:
            own = fits._replace(factors={name: fits.factors[name] for name in factors})
            starts = join(take(own, members), starts)
        if not swaps:
            return run_heat(track, starts, patience, heat.record)
        run_all = partial(run_heat, track, patience=patience)
        return racing.run_with_swaps(run_all, starts, swapped_starts(track, fits, swaps))

    def is_convincing(best: Fits) -> Array:
        return track.examine(best).is_convincing

    evidence = None if workspace.settings.starts else is_convincing
    return racing.race(track.runner, run, _effort(track, len(members)), None, members, evidence)


def swapped_starts(track: Arena, fit: Fits, count: int) -> Fits:
    objective, runner = track.objective, track.runner
    model = as_terms(objective, fit.factors)
    newcomers = remainders(objective, model, runner.random("swap"), SWAP_PROBES, POWER_STEPS).rows
    rows = swapped(model, own_energies(objective, model), newcomers, count)
    return runner.enter({letter: rows[letter] for letter in objective.letters})


def run_heat(
    track: Arena, starts: Fits, patience: float | None, record: Array | None = None
) -> Fits:
    """Race these starts, with no more accuracy than ranks their optima.

    With a `patience` the heat is rough: its steps are cheaper, and it drops its starts sooner.
    """
    stopping = for_ranking(track.stopping, PATIENCE)._replace(stage_iterations=SEARCH_ITERATIONS)
    if patience is None:
        return track.run(GaussNewton(stopping.tol, gives_up=True), starts, stopping, record)
    stopping = racing.for_rough_heat(stopping, patience)
    return track.run(RoughGaussNewton(stopping.tol, gives_up=True), starts, stopping, record)


def winners(whole: Arena, track: Arena, pool: Fits) -> Fits:
    """Each tensor's best fit on the whole, of those that raced on the `track`."""
    if not track.is_core or whole.workspace.tensor.streamed:
        return unfinished(track.lifted(pool.best()))
    # Turns would save little, since the log keeps each finalist's factors.
    fits = finalists(pool, within_memory(whole.workspace, whole.objective.tensor, FINALISTS))
    if len(fits.ids) == 1:
        return track.lifted(fits)
    whole.workspace.quicken()
    return whole.descend(track.lifted(fits), PATIENCE).best()


def _effort(track: Arena, tensors: int) -> Effort:
    work, settings = track.work, track.workspace.settings
    widest = int(np.clip(SEARCH_WORK // (10 * work * tensors), 3, 32))
    at_once = within_memory(track.workspace, track.objective.tensor, widest + 1)
    widest = max(at_once - 1, 1)  # the first fit joins a heat
    if settings.starts:
        return Effort.exactly(settings.starts - 1, widest)
    if settings.each and track.workspace.pencil:
        return STACK_EFFORT
    most = int(np.clip(SEARCH_WORK // (4 * work), 6, 56))
    first = LEAST_STARTS if work <= SLIGHT_WORK else 8 if work <= CHEAP_WORK else 3
    return Effort(first, widest, min(most, LEAST_STARTS), most)
