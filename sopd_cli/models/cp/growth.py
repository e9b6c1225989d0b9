"""The plan for one rank of a sweep: grow the model of the rank below by a component.

The strongest terms of that model's residual each make one start, so near an optimum that a few
steps reach it. How much more is searched depends on how far the components overlap:

- Where they lie apart, each gains the same whatever the others do, so the best model contains the
  one below it. If the residual holds further strong terms, this rank is only a step on the way, and
  no other start is drawn.
- Otherwise a few fresh starts race with these, and show whether starts agree.
- Where components are tangled there are many optima. More fresh starts join, and copies of the
  model with some neighbouring components drawn anew. If few agree, a second heat follows.

A large tensor is compressed once for many ranks, and is searched on that core while the new term is
signal. A term that fits noise lies outside any core, and takes many probes of the whole to find.
So does the strongest of more terms than the core has room for.
"""

from dataclasses import dataclass, field

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, unit_rows
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import auto, contest
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.solvers.exchange import NOISE_SPREAD
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import as_terms, overlaps, remainders
from sopd_cli.solvers.racing import Heat, count_at_best
from sopd_cli.solvers.starts import random_start
from sopd_cli.tensors.compression import Compression

SHARED_RANKS = 10  # that one compression serves
PROBES, POWER_STEPS = 24, 6
WIDE_PROBES, WIDE_STEPS = 96, 8  # among many terms of nearly equal weight
DEEP_PROBES, DEEP_STEPS = (10, 40), 16  # for a term of noise: the least and the most
PROBE_WORTH = 4e-5  # it gets a probe for each such share of the error that it can explain
HIDDEN = 0.1  # of the core's best term: a last direction that shows the core to be too small
# A term is signal if it is worth this many of the best of noise, or this share of the residual.
SIGNAL, PLAIN_SIGNAL = 4.0, 0.2
OFFSPRING, RIVAL = 3, 0.7  # the most terms to try, and their least weight beside the strongest
APART, TANGLED, KNOTTED = 0.15, 0.3, 0.7  # the largest cosine between two components
FEW, FRESH, LOOSENED = 6, 8, 6  # starts in a heat
NEIGHBOURS = 3  # components that are drawn anew together
WIDER = 3  # a heat for a hard rank, if starts are so cheap that one wide heat beats several
AGREED = 3  # starts at the best optimum, which spare a second heat

ONLY = np.zeros(1, int)  # the owner of a fit to a single tensor


@dataclass
class Lineage:
    """What the fits of a sweep hand on."""

    parent: Result | None = None  # the model of the rank below
    compressions: dict[int, Compression] = field(default_factory=dict)  # by the rank it serves

    def suits(self, workspace: Workspace) -> bool:
        """Whether the user left the starts to us. A matrix has a direct solution instead."""
        settings = workspace.settings
        return settings.init == "auto" and settings.starts is None and workspace.symmetry.order > 2

    def plan(self, workspace: Workspace) -> Fits:
        error = 1.0 if self.parent is None else self.parent.relative_error
        has_parent = self.parent is not None or workspace.rank == 1
        grows = has_parent and error > workspace.runner.stopping.goal and workspace.tensor.norms[0]
        if grows or workspace.tensor.streamed:
            workspace.compression = self._compression(workspace)
        if grows and not workspace.tensor.streamed:
            return _grow(workspace, self._factors(workspace), error)
        return auto.plan(workspace, "auto")

    def _factors(self, workspace: Workspace) -> Factors:
        if self.parent is None:
            sizes = workspace.sizes | {WEIGHTS: 1}
            return {name: np.empty((1, 0, size)) for name, size in sizes.items()}
        rows, tensor = model_rows(self.parent), workspace.tensor
        return rows | {WEIGHTS: rows[WEIGHTS] / tensor.units / tensor.norms}

    def _compression(self, workspace: Workspace) -> Compression:
        rank = -(-workspace.rank // SHARED_RANKS) * SHARED_RANKS
        if rank not in self.compressions:
            wider = Workspace(workspace.problem, rank, workspace.settings, workspace.runner, {})
            self.compressions = {rank: wider.compression}
        return self.compressions[rank]


def _grow(workspace: Workspace, parent: Factors, error: float) -> Fits:
    whole = Arena(workspace, workspace.whole)
    track, starts, signals = _first_starts(whole, parent, error)
    overlap = _largest_overlap(track.objective, starts)
    is_step = overlap < APART and (signals > 1 or workspace.rank == 1)
    work = workspace.tensor.work * workspace.rank
    is_dear = not track.is_core and work > (auto.WHOLE_RACE_WORK if signals else auto.TINY_WORK)
    if is_step or is_dear:
        return whole.refine(track.lifted(_heat(track, starts).best()))
    return whole.refine(contest.winners(whole, track, _race(track, starts, overlap)))


def _first_starts(whole: Arena, parent: Factors, error: float) -> tuple[Arena, Factors, int]:
    """Where to search, the parent's offspring there, and how many terms of signal are left."""
    workspace, track, lowered = whole.workspace, whole, parent
    if workspace.tensor.work * workspace.rank > auto.WHOLE_RACE_WORK:
        track = Arena(workspace, workspace.core)
        lowered = workspace.compression.lower(parent, ONLY)
    starts, weights = _offspring(track, lowered, PROBES, POWER_STEPS)
    if track.is_core and _largest_overlap(whole.objective, parent) < APART:
        last = _last_energy(workspace)
        hidden = last / (weights[0, 0] ** 2 + TINY)
        if hidden > HIDDEN and last > NOISE_SPREAD * whole.noise_share * error**2:
            probes = min(int(PROBES * hidden / HIDDEN), WIDE_PROBES)
            track, (starts, weights) = whole, _offspring(whole, parent, probes, WIDE_STEPS)
    least = SIGNAL * whole.noise_share
    signals = np.count_nonzero(weights**2 > min(least, PLAIN_SIGNAL) * error**2)
    if signals or least > PLAIN_SIGNAL:
        return track, starts, int(signals)
    probes = int(np.clip(whole.noise_share / PROBE_WORTH, *DEEP_PROBES))
    return whole, _offspring(whole, parent, probes, DEEP_STEPS, splits=True)[0], 0


def _last_energy(workspace: Workspace) -> float:
    """The share of the tensor in the core's last direction, which a term outside it may match."""
    core, bases = workspace.compression
    entries, modes = core.as_stack()[0], workspace.symmetry.modes
    last = max(np.linalg.norm(entries.take(-1, modes[letter][0])) for letter in bases)
    return float(last / workspace.tensor.norms[0]) ** 2


def _offspring(
    arena: Arena, parent: Factors, probes: int, steps: int, splits: bool = False
) -> tuple[Factors, Array]:
    """The parent with each of its residual's strongest terms added, and the weights of all."""
    model, random = as_terms(arena.objective, parent), arena.runner.random("grow")
    probes = arena.affordable(probes)
    rows, weights = remainders(arena.objective, model, random, probes, steps, splits)
    count = 1 + int((weights[0, 1:OFFSPRING] > RIVAL * weights[0, 0]).sum())
    starts = {
        letter: np.hstack([own.repeat(count, axis=0), rows[letter][0, :count, None]])
        for letter, own in model.rows.items()
    }
    return starts, weights


def _race(arena: Arena, offspring: Factors, overlap: float) -> Fits:
    if overlap > TANGLED:
        pool = _heat(arena, offspring, _rivals(arena, take(offspring, ONLY), 0, overlap > KNOTTED))
    else:
        pool = _heat(arena, offspring, _fresh(arena, 0, FEW))
    best = pool.best()
    is_plain = _largest_overlap(arena.objective, best.factors) < TANGLED
    if is_plain or count_at_best(pool) >= AGREED or arena.has_arrived(best):
        return pool
    return join(pool, _heat(arena, _rivals(arena, best.factors, 1, True), record=best.loss))


def _rivals(arena: Arena, factors: Factors, turn: int, is_hard: bool) -> Factors:
    """Fresh starts, and copies of a model in each of which a few neighbours are drawn anew."""
    objective, rank = arena.objective, arena.workspace.rank
    random = arena.runner.random("loosen", turn)
    rows = {letter: unit_rows(factors[letter]) for letter in objective.symmetry.letters}
    scale = WIDER if is_hard and arena.work <= contest.SLIGHT_WORK else 1
    count = scale * LOOSENED
    nearness = np.abs(overlaps(objective, rows, rows))[0, random.integers(rank, size=count)]
    order = np.argsort(-nearness * random.uniform(0.5, 1, nearness.shape))
    is_drawn = (np.argsort(order) < NEIGHBOURS)[..., None]
    drawn = random_start(objective.sizes, rank, count, random)
    loosened = {name: np.where(is_drawn, drawn[name], rows[name]) for name in objective.letters}
    return join(loosened, _fresh(arena, turn, scale * FRESH))


def _fresh(arena: Arena, turn: int, count: int) -> Factors:
    heat = Heat(turn, count, ONLY, arena.stopping, np.full(1, np.inf))
    return arena.workspace.heat_starts(arena.objective, heat, "auto")


def _heat(arena: Arena, *kinds: Factors, record: Array | None = None) -> Fits:
    starts = join(*({letter: kind[letter] for letter in arena.objective.letters} for kind in kinds))
    return contest.run_heat(arena, arena.runner.enter(starts), True, record)


def _largest_overlap(objective: Objective, factors: Factors) -> float:
    """Between two components of the first fit."""
    rows = {letter: unit_rows(factors[letter][:1]) for letter in objective.symmetry.letters}
    return np.abs(np.tril(overlaps(objective, rows, rows), -1)).max(initial=0)
