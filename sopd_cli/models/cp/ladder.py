"""The race for one rank of a sweep, or for several side by side.

Where components are tangled there are many optima. A leader that few starts confirm therefore meets
rivals in another heat: fresh starts, and copies of itself with some neighbouring components drawn
anew. The race ends with the first heat that brings no new leader.

On a small tensor an iteration costs little more for a hundred starts than for one, so a whole run
of ranks shares each heat. Their models are padded with rows of zeros, which have no gradient and
so stay zero. Each rank counts as a tensor of a stack, and has a leader of its own. Between heats,
every new leader is handed up with one more term, and down with one fewer. A good model of any rank
thus reaches its neighbours, which a sweep that only grows can't offer to the ranks below.
"""

from collections.abc import Iterator

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors, unit_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import auto, contest
from sopd_cli.models.cp.arena import Arena
from sopd_cli.objectives.base import Objective
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms, overlaps, own_energies, remainders
from sopd_cli.solvers.racing import ROUGH_PATIENCE, Heat, count_at_best
from sopd_cli.solvers.runner import Guest
from sopd_cli.solvers.starts import random_start

TANGLED, KNOTTED = 0.3, 0.7  # the largest cosine between two components
TOP_OPENING, LEAST_OPENING, FRESH, LOOSENED = 16, 4, 8, 6  # starts of one rank in a heat
WIDER = 3  # up to so many times as many for a knotted model of high rank, where starts are cheap
NEIGHBOURS = 3  # components that are drawn anew together
AGREED = 3  # starts at the best optimum, which spare a rank more rivals
HEATS = 8
NEWS = 3e-4  # a relative gain in loss that makes a leader worth handing on
PROBES, POWER_STEPS = 24, 16  # enough to reach a term of noise
GROWN, PRUNED = 2, 4  # starts that a leader hands up, and down
# A degenerate model gains slowly for long and may end best, so a shared race drops starts late.
SHARED_PATIENCE = 20.0
SHARED_ITERATIONS = 500  # after which each rank goes on alone
NEARLY_EXACT = 1e-4
BLURRED = 0.05  # the share of noise in its best term, above which weak signal looks the same

ONLY = np.zeros(1, int)  # the owner of a fit to a single tensor


class _SideBySide(GaussNewton):
    """Every rank waits for the solve of the most degenerate one, which gains little by going on."""

    products = 10


class Ladder:
    def __init__(self, arena: Arena, top: int) -> None:
        """For the ranks from the arena's own up to `top`. A single one runs in that arena."""
        self.ranks = np.arange(arena.workspace.rank, top + 1)
        self.rungs = [arena, *map(arena.at_rank, range(self.ranks[0] + 1, top + 1))]
        self.track = arena if len(self.rungs) == 1 else arena.at_rank(top, len(self.rungs))
        self.has_run = False

    def best_for(self, arena: Arena) -> Fits:
        """The best fit at the arena's rank, whose runner takes over the log of that rank."""
        rank = arena.workspace.rank
        guest = Guest(self.track.runner, rank - int(self.ranks[0]), lambda rows: rows[:, :rank])
        with arena.runner.hosting(guest):
            if not self.has_run:
                leaders = self.race(*self._opening()).best()
                stopping = self.track.stopping._replace(stage_iterations=SHARED_ITERATIONS)
                self.track.run(_SideBySide(stopping.tol, gives_up=True), leaders, stopping)
                self.has_run = True
        return arena.finish(arena.runner.stages[-1].fits)

    def race(self, *starts: Factors) -> Fits:
        """Every fit that ran. Its owner is its rank's place in the ladder."""
        pool, handed = self.heat(*starts), np.full(len(self.ranks), np.inf)
        for turn in range(1, HEATS):
            leaders = pool.best()
            new = take(leaders, leaders.loss < handed * (1 - NEWS))
            inexact = take(new, new.error > self.track.stopping.goal)
            kinds = [*self._grown(inexact, turn), *self._pruned(new)]
            kinds += self._for_disputes(pool, inexact, turn)
            if not kinds:
                break
            handed = leaders.loss
            pool = join(pool, self.heat(*kinds, record=leaders.loss))
        return pool

    def heat(self, *kinds: Factors, record: Array | None = None) -> Fits:
        letters, top = self.track.objective.letters, int(self.ranks[-1])
        fits, ranks = np.array([kind[letters[0]].shape[:2] for kind in kinds]).T
        starts = join(*({name: padded(kind[name], top) for name in letters} for kind in kinds))
        entrants = self.track.runner.enter(starts, (ranks - self.ranks[0]).repeat(fits))
        patience = SHARED_PATIENCE if len(self.rungs) > 1 else ROUGH_PATIENCE
        return contest.run_heat(self.track, entrants, patience, record)

    def _opening(self) -> Iterator[Factors]:
        """Most starts go to the top ranks, which have most optima and get least handed down."""
        for place, rung in enumerate(self.rungs):
            yield fresh(rung, 0, max(TOP_OPENING // (len(self.rungs) - place), LEAST_OPENING))

    def _for_disputes(self, pool: Fits, leaders: Fits, turn: int) -> Iterator[Factors]:
        """Rivals for the tangled leaders that few starts confirm."""
        for fit, place in enumerate(leaders.owners):
            if count_at_best(take(pool, pool.owners == place)) < AGREED:
                model = take(leaders.factors, np.s_[fit, None, : self.ranks[place]])
                if largest_overlap(self.track.objective, model) > TANGLED:
                    yield rivals(self.rungs[place], model, turn)

    def _grown(self, leaders: Fits, turn: int) -> Iterator[Factors]:
        """Each with one of its residual's strongest terms added."""
        leaders = take(leaders, leaders.owners < len(self.ranks) - 1)
        if not len(leaders.ids):
            return
        objective, random = self.track.objective, self.track.runner.random("grow", turn)
        model = as_terms(objective, leaders.factors)
        terms = remainders(objective, model, random, PROBES, POWER_STEPS).rows
        for fit, rank in enumerate(self.ranks[leaders.owners]):
            yield extended(take(model.rows, np.s_[fit, :rank]), take(terms, np.s_[fit, :GROWN]))

    def _pruned(self, leaders: Fits) -> Iterator[Factors]:
        """Each without one of its weakest components."""
        leaders = take(leaders, leaders.owners > 0)
        if not len(leaders.ids):
            return
        model = as_terms(self.track.objective, leaders.factors)
        energies = own_energies(self.track.objective, model)
        for fit, rank in enumerate(self.ranks[leaders.owners]):
            order = np.argsort(energies[fit, :rank])
            kept = [np.delete(order, place) for place in range(min(PRUNED, rank))]
            yield take(model.rows, (fit, np.array(kept)))


def suits(top: Arena) -> bool:
    """Whether a run of ranks up to this one should share a race.

    Not where the longest mode's spectrum has fallen to zero by this rank, or to white noise that
    can be told from signal. Growing reaches exact models and terms of noise sooner.
    """
    tensor, symmetry = top.workspace.tensor, top.workspace.symmetry
    if max(top.work, tensor.size) > auto.WHOLE_RACE_WORK:
        return False
    mode, *others = np.argsort(tensor.shape)[::-1].tolist()
    energies = batched.leading_rows(unfold(tensor.as_stack(), (mode,)), 1)[1][0]
    tail = energies[min(top.workspace.rank, len(energies)) - 1 :]
    if tail[0] < NEARLY_EXACT**2 * energies[0]:
        return False
    aspect = tensor.shape[mode] / symmetry.dimension(tensor.shape, others)
    noise_edge = (1 + min(aspect, 1 / aspect) ** 0.5) ** 2 * tail.mean()  # Marchenko and Pastur's
    return top.noise_share > BLURRED or tail[0] > noise_edge


def extended(model: Factors, terms: Factors) -> Factors:
    """A copy of the model for each term, with that term added. Neither has an axis of fits."""
    return {
        letter: np.array([np.vstack([rows, term]) for term in terms[letter]])
        for letter, rows in model.items()
    }


def fresh(arena: Arena, turn: int, count: int) -> Factors:
    heat = Heat(turn, count, ONLY, arena.stopping, np.full(1, np.inf))
    return arena.workspace.heat_starts(arena.objective, heat, "auto")


def rivals(arena: Arena, factors: Factors, turn: int) -> Factors:
    """Copies of a model with a few neighbours drawn anew, and in early heats fresh starts."""
    objective, rank = arena.objective, arena.workspace.rank
    random = arena.runner.random("loosen", turn)
    rows = {letter: unit_rows(factors[letter]) for letter in objective.symmetry.letters}
    is_knotted = largest_overlap(objective, rows) > KNOTTED
    is_widened = is_knotted and arena.work <= contest.SLIGHT_WORK
    scale = int(np.clip(rank // NEIGHBOURS, 1, WIDER)) if is_widened else 1
    count = scale * LOOSENED
    nearness = np.abs(overlaps(objective, rows, rows))[0, random.integers(rank, size=count)]
    order = np.argsort(-nearness * random.uniform(0.5, 1, nearness.shape))
    is_drawn = (np.argsort(order) < NEIGHBOURS)[..., None]
    drawn = random_start(objective.sizes, rank, count, random)
    loosened = {name: np.where(is_drawn, drawn[name], rows[name]) for name in objective.letters}
    return loosened if turn > 1 else join(loosened, fresh(arena, turn, scale * FRESH))


def largest_overlap(objective: Objective, factors: Factors) -> float:
    """Between two components of the first fit."""
    rows = {letter: unit_rows(factors[letter][:1]) for letter in objective.symmetry.letters}
    return np.abs(np.tril(overlaps(objective, rows, rows), -1)).max(initial=0)


def padded(rows: Array, rank: int) -> Array:
    padded = np.zeros((len(rows), rank, rows.shape[2]))
    padded[:, : rows.shape[1]] = rows
    return padded
