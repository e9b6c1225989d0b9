"""The plan for one rank of a sweep: grow the model of the rank below by a component.

The strongest distinct rank-one terms of that model's residual each make one start. These begin so
near an optimum that one heat does the work of several from random points. An optimum need not
contain the one below it, so they race with starts in which an old component gives way to another
such term, and with fresh ones. Where the best is found only once, or slowly, further heats vary it
likewise for as long as they improve on it.

A large tensor is compressed once for many ranks, and the race is run on that core while the new
term is signal. A term that fits noise lies outside any core, and gets a single start on the whole.
"""

from dataclasses import dataclass, field

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, are_repeats
from sopd_cli.algebra.trees import join, take
from sopd_cli.models.cp import auto
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.solvers.lbfgs import Lbfgs
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.probes import Terms, as_terms, overlaps, own_energies, remainders
from sopd_cli.solvers.racing import SAME_OPTIMUM, Heat, for_ranking
from sopd_cli.tensors.compression import Compression

SHARED_RANKS = 10  # that one compression serves
SMALL_WORK = 500_000  # multiplications per pass, below which many starts cost little more than one
PROBES, POWER_STEPS = 24, 10
SAME_TERM = 0.8  # the cosine from which two probes count as one
OFFSPRING, VARIANTS, FRESH = 3, 5, 6  # starts of each kind in a heat
HEAT_ITERATIONS, PATIENCE = 100, 30.0
HEATS = 4
HARD_ITERATIONS = 30  # a winner that took more crossed a landscape with many optima
SIGNAL = 12.0  # entries' worth of error per unknown; the strongest term of noise explains 3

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
    whole, core = Arena(workspace, workspace.whole), Arena(workspace, workspace.core)
    is_small = workspace.tensor.work * workspace.rank <= SMALL_WORK
    if core.is_core and not is_small:
        model, terms = _probe(core, workspace.compression.lower(parent, ONLY), PROBES)
        entries = workspace.symmetry.dimension(workspace.tensor.shape)
        if terms.weights[0, 0] ** 2 * entries > SIGNAL * error**2 * sum(workspace.sizes.values()):
            return whole.refine(core.lifted(_race(core, model, terms)))
    model, terms = _probe(whole, parent, PROBES if is_small else PROBES // 2)
    if is_small:
        return whole.refine(_race(whole, model, terms))
    return whole.refine(_heat(whole, _offspring(whole.objective, model, terms, 1)))


def _probe(arena: Arena, factors: Factors, probes: int, turn: int = 0) -> tuple[Terms, Terms]:
    """A model's terms, and the distinct ones of its residual, strongest first."""
    objective, model = arena.objective, as_terms(arena.objective, factors)
    found = remainders(objective, model, arena.runner.random("grow", turn), probes, POWER_STEPS)
    order = np.argsort(-found.weights[0])
    cosines = overlaps(objective, found.rows, found.rows)[0][np.ix_(order, order)]
    return model, take(found, (slice(None), order[~are_repeats(cosines, SAME_TERM)]))


def _race(arena: Arena, model: Terms, terms: Terms) -> Fits:
    objective = arena.objective
    starts = _offspring(objective, model, terms, OFFSPRING)
    if not model.weights.size:
        return _heat(arena, starts).best()
    variants = _variants(objective, model, terms, take(starts, ONLY), VARIANTS)
    fits = _heat(arena, join(starts, variants, _fresh(arena, 0, FRESH)))
    best = fits.best()
    repeats = (fits.loss <= best.loss * (1 + SAME_OPTIMUM)).sum()
    is_hard = repeats == 1 or best.iterations[0] > HARD_ITERATIONS
    for turn in range(1, HEATS):
        if not is_hard or arena.has_arrived(best):
            break
        model, terms = _probe(arena, best.factors, PROBES, turn)
        variants = _variants(objective, model, terms, model.rows, 2 * VARIANTS)
        rival = _heat(arena, join(variants, _fresh(arena, turn, 2 * FRESH)), best.loss).best()
        is_hard = rival.loss[0] < best.loss[0] * (1 - SAME_OPTIMUM)
        best = join(best, rival).best()
    return best


def _heat(arena: Arena, starts: Factors, record: Array | None = None) -> Fits:
    stopping = for_ranking(arena.stopping, PATIENCE)._replace(stage_iterations=HEAT_ITERATIONS)
    method = Lbfgs(stopping.tol, gives_up=True)
    return arena.run(method, arena.runner.enter(starts), stopping, record)


def _fresh(arena: Arena, turn: int, count: int) -> Factors:
    heat = Heat(turn + 1, count, ONLY, arena.stopping, np.full(1, np.inf))
    return arena.workspace.heat_starts(arena.objective, heat, "auto")


def _offspring(objective: Objective, model: Terms, terms: Terms, most: int) -> Factors:
    """The model with each of the strongest terms added."""
    count = min(most, terms.weights.shape[1])
    return {
        name: np.hstack([model.rows[name].repeat(count, axis=0), terms.rows[name][0, :count, None]])
        for name in objective.letters
    }


def _variants(
    objective: Objective, model: Terms, terms: Terms, start: Factors, count: int
) -> Factors:
    """Copies of a start, in each of which one of the model's components gives way to a term."""
    fits = np.arange(count)
    weakest_first = np.argsort(own_energies(objective, model)[0])
    leaving = weakest_first[fits % len(weakest_first)]
    is_grown = start[objective.letters[0]].shape[1] > len(weakest_first)
    entering = (is_grown + fits // 2) % terms.weights.shape[1]
    variants = {name: start[name].repeat(count, axis=0) for name in objective.letters}
    for name, rows in variants.items():
        rows[fits, leaving] = terms.rows[name][0, entering] + 0.1 * rows[fits, leaving]
    return variants
