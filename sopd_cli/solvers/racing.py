"""Heats of starts that race, drawn until the finishers agree.

Within a heat the loop drops the starts that can't catch the leader (`Stopping.patience`). Between
heats, the search of a tensor ends when most starts have found the same best optimum, or when enough
have run that a better optimum with a fair-sized basin would have shown itself and the best has been
found repeatedly. Each heat is twice as wide as the last.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.trees import join, take
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping

SAME_OPTIMUM = 1e-4  # relative difference in loss
HEAT_TOL = 1e-6  # enough to rank the optima; the winner is refined afterwards
PATIENCE = 60.0
ROUGH_TOL, ROUGH_PATIENCE = 1e-5, 12.0
FINALIST_MARGIN = 1.02  # of the best loss


class Heat(NamedTuple):
    number: int
    width: int  # starts to draw for each member
    members: Array  # the tensors still being searched
    stopping: Stopping  # for `Runner.run`, as is `record`
    record: Array

    @property
    def owners(self) -> Array:
        return self.members.repeat(self.width)


class Effort(NamedTuple):
    """Numbers of starts for each tensor."""

    first_heat: int
    widest_heat: int
    least: int  # where they disagree
    most: int
    repeats: int = 3  # of the best optimum

    @classmethod
    def exactly(cls, starts: int, widest_heat: int) -> Effort:
        return cls(widest_heat, widest_heat, starts, starts, repeats=starts + 1)


def for_ranking(stopping: Stopping, patience: float | None = None) -> Stopping:
    """No more accuracy than tells optima apart. A `tol` of 0 still means never."""
    return stopping._replace(tol=stopping.tol and max(stopping.tol, HEAT_TOL), patience=patience)


def for_rough_heat(stopping: Stopping, patience: float = ROUGH_PATIENCE) -> Stopping:
    return stopping._replace(tol=stopping.tol and max(stopping.tol, ROUGH_TOL), patience=patience)


def race(
    runner: Runner,
    run_heat: Callable[[Heat], Fits],
    effort: Effort,
    earlier: Fits | None = None,
    members: Array | None = None,
    is_convincing: Callable[[Fits], Array] | None = None,
) -> Fits:
    """Every fit that ran, the `earlier` ones included.

    `is_convincing` may end a tensor's search sooner, on the evidence of its best fit alone.
    """
    members = np.arange(runner.count) if members is None else members
    stopping = for_ranking(runner.stopping, PATIENCE)
    pool, drawn, number = earlier, 0, 0
    while len(members) and drawn < effort.most:
        width = min(effort.first_heat << min(number, 16), effort.widest_heat, effort.most - drawn)
        record = _lowest_losses(pool, runner.count)
        fits = run_heat(Heat(number, width, members, stopping, record))
        pool = fits if pool is None else join(pool, fits)
        drawn, number = drawn + width, number + 1
        is_open = ~_agreed(pool, runner, drawn, effort)[members]
        if is_convincing is not None and is_open.any():
            best = pool.best()
            is_open &= ~np.isin(members, best.owners[is_convincing(best)])
        members = members[is_open]
    assert pool is not None
    return pool


def run_with_swaps(run: Callable[[Fits], Fits], starts: Fits, swaps: Fits) -> Fits:
    """Swaps often fall back to where they came from, so they count only if they lead."""
    fits = run(join(starts, swaps))
    is_independent = np.arange(len(fits.ids)) < len(starts.ids)
    record = np.fmin.reduce(fits.loss[is_independent])
    return take(fits, is_independent | (fits.loss < record * (1 - SAME_OPTIMUM)))


def count_at_best(pool: Fits) -> int:
    """How many fits of a single tensor reached the best optimum."""
    return int(np.count_nonzero(pool.loss <= np.fmin.reduce(pool.loss) * (1 + SAME_OPTIMUM)))


def finalists(pool: Fits, most: int) -> Fits:
    """Each tensor's best few distinct optima, since a compressed one may rank them wrongly."""
    pool = take(pool, np.lexsort((pool.loss, pool.owners)))
    is_first = np.diff(pool.owners, prepend=-1) > 0
    pool = take(pool, is_first | (np.diff(pool.loss, prepend=0) > SAME_OPTIMUM * pool.loss))
    leader = np.searchsorted(pool.owners, pool.owners)
    place = np.arange(len(leader)) - leader
    is_close = pool.loss < FINALIST_MARGIN * pool.loss[leader]
    return take(pool, (place == 0) | ((place < most) & is_close))


def _lowest_losses(pool: Fits | None, count: int) -> Array:
    lowest = np.full(count, np.inf)
    if pool is not None:
        np.fmin.at(lowest, pool.owners, pool.loss)
    return lowest


def _agreed(pool: Fits, runner: Runner, drawn: int, effort: Effort) -> Array:
    def tally(condition: Array) -> Array:
        return np.bincount(pool.owners[condition], minlength=runner.count)

    at_best = pool.loss <= _lowest_losses(pool, runner.count)[pool.owners] * (1 + SAME_OPTIMUM)
    is_repeated = tally(at_best) >= effort.repeats
    is_dominant = (tally(at_best) > tally(~at_best)) & (tally(at_best) > effort.repeats)
    has_arrived = tally(pool.error <= runner.stopping.goal) > 0
    return has_arrived | (is_repeated & (is_dominant | (drawn >= effort.least)))
