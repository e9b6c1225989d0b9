"""The search for a better Tucker model than a first fit that leaves doubt.

Random starts race by HOOI. Those of a large tensor run on its compression to about twice the ranks,
which favours no fit but adds to every error. So the first fit is measured there too, and the winner
goes on to the whole tensor only if it did better, or if the user asked for its start. Where the
spectrum is too flat for a compression, `terms` supplies one more.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, inner
from sopd_cli.algebra.multilinear import orthonormal_rows
from sopd_cli.algebra.trees import join
from sopd_cli.machine import array_room
from sopd_cli.models.result import Result
from sopd_cli.models.tucker import hosvd, starts
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.solvers import matrices
from sopd_cli.solvers.hooi import Hooi, Hosvd
from sopd_cli.solvers.loop import Fits, unfinished
from sopd_cli.solvers.racing import SAME_OPTIMUM, Effort, Heat, for_ranking, race
from sopd_cli.solvers.runner import Lift, Runner
from sopd_cli.tensors.dense import DenseTensor

HEAT_SWEEPS, FEW_SWEEPS = 40, 12
RACE_ENTRIES = 100_000  # a larger tensor is compressed for the race
HEAT_WORK = 20_000_000  # multiplications in one pass of a heat
SLIGHT_WORK = 50_000  # in one pass of a start, below which its calls cost more
DEAR_RANK = 32  # from which a start's eigenproblems cost more than its passes, and four must do
FLAT = 0.2  # a ratio of energies
SKETCH_COPIES = 3  # of `TuckerObjective.memory`, while the race's core is found


def are_wanted(settings: TuckerSettings) -> bool:
    """Whether doubt calls for a search: the number of starts is left to us."""
    return settings.starts is None and not isinstance(settings.init, Result)


def is_svd(objective: TuckerObjective) -> bool:
    """Whether the model is a matrix's truncated SVD, which has no other local optimum."""
    return objective.symmetry.order == 2 and not objective.symmetry.shared


def finalists(
    whole: TuckerObjective, first: Fits, settings: TuckerSettings, runner: Runner
) -> Fits:
    """The best fit of each tensor, or where a compressed one judged, `first` and any rivals."""
    if not are_wanted(settings) and (settings.starts or 1) == 1:
        return first
    is_matrix = are_wanted(settings) and whole.symmetry.order == 2
    if is_matrix and (wide := _leading_vectors(whole, settings, runner)):
        return _from_wider(whole, wide, first, runner)
    if whole.tensor.work <= RACE_ENTRIES or runner.count > 1:
        return unfinished(_race(whole, settings.starts, runner, first=first))
    bases = hosvd.hosvd(_roomier(whole, settings), runner)
    core = DenseTensor(np.ascontiguousarray(bases[CORE]))
    arena = TuckerObjective(core, whole.symmetry, whole.ranks, whole.norms)
    winner = _race(arena, settings.starts, runner, lift=lambda fit, _: hosvd.lifted(fit, bases))
    bar = np.inf if settings.starts else _loss_near(first, arena, bases, runner)
    fits = first
    if winner.loss[0] <= (1 - SAME_OPTIMUM) * bar:
        fits = join(fits, unfinished(winner._replace(factors=hosvd.lifted(winner.factors, bases))))
    if not _is_flat(whole, first.factors[CORE], bases[CORE]):
        return fits
    from sopd_cli.models.tucker.terms import spanned_by_terms

    start = runner.enter(spanned_by_terms(whole, first.factors, settings, runner))
    stopping = for_ranking(runner.stopping)._replace(stage_iterations=FEW_SWEEPS)
    rival = runner.run(Hooi(), whole, start, stopping)
    is_better = rival.loss[0] < (1 - SAME_OPTIMUM) * first.loss[0]
    return join(fits, unfinished(rival)) if is_better else fits


def _is_flat(whole: TuckerObjective, core: Array, roomy: Array) -> bool:
    """Whether some mode's spectrum hardly falls, within a model and on to its compression's end."""
    if not whole.tensor.is_array:  # a sparse one's compression starts from such terms anyway
        return False
    for letter, mode in whole.kept.items():
        weakest, mean = weakest_energy(core, [mode]), inner(core, core) / whole.ranks[letter]
        is_cut = roomy.shape[mode + 1] < whole.sizes[letter]
        if is_cut and weakest > FLAT * mean and weakest_energy(roomy, [mode]) > FLAT * weakest:
            return True
    return False


def _roomier(whole: TuckerObjective, settings: TuckerSettings) -> TuckerObjective:
    """About twice the ranks, or less where memory is short."""
    tensor = whole.tensor
    spare = array_room(settings.resources.max_memory) - 8 * tensor.size * tensor.is_array
    for part in (1, 2, 4, 8):
        roomy = whole.at_ranks({name: r + (r + 4) // part for name, r in whole.ranks.items()})
        if SKETCH_COPIES * roomy.memory <= spare:
            break
    return roomy


def _leading_vectors(
    whole: TuckerObjective, settings: TuckerSettings, runner: Runner
) -> Factors | None:
    """A matrix's, unless its eigenvalues have both signs and it is too large to find them all."""
    wide = hosvd.hosvd(_roomier(whole, settings), runner)
    if is_svd(whole) or not matrices.has_both_signs(wide[CORE]):
        return wide
    if matrices.is_small(whole.tensor):
        return matrices.best_rows(whole.tensor, whole.symmetry, max(whole.ranks.values()))
    return None


def _from_wider(whole: TuckerObjective, wide: Factors, first: Fits, runner: Runner) -> Fits:
    """A matrix needs no race, but a wider sketch may reach past its cluster of equal values."""
    rows = {name: wide[name][first.owners, :rank] for name, rank in whole.ranks.items()}
    rival = runner.run(Hosvd(), whole, runner.enter(rows, first.owners))
    return unfinished(join(first, rival).best())


def _race(
    arena: TuckerObjective,
    wanted: int | None,
    runner: Runner,
    *,
    first: Fits | None = None,
    lift: Lift | None = None,
) -> Fits:
    """The best fit of each tensor."""
    effort, sweeps = _effort(arena, wanted, runner.count)

    def run_heat(heat: Heat) -> Fits:
        factors = starts.random_start(
            arena.ranks, arena.sizes, runner, len(heat.members), heat.number + 1, heat.width
        )
        stopping = heat.stopping._replace(stage_iterations=sweeps)
        fits = runner.enter(factors, heat.owners)
        return runner.run(Hooi(), arena, fits, stopping, lift=lift, record=heat.record)

    return race(runner, run_heat, effort, first, None if first is None else first.owners).best()


def _effort(arena: TuckerObjective, wanted: int | None, count: int) -> tuple[Effort, int]:
    """How many starts to draw for each of `count` tensors, and the sweeps that each may take."""
    work = arena.tensor.work * min(arena.ranks.values()) * count
    widest, sweeps = int(np.clip(HEAT_WORK // work, 1, 16)), HEAT_SWEEPS
    if wanted:
        return Effort.exactly(wanted - 1, widest), sweeps
    if arena.second_rank >= DEAR_RANK:
        widest, sweeps = 1, FEW_SWEEPS
    opening = 8 if work <= SLIGHT_WORK else min(4, widest)
    return Effort(opening, widest, least=min(12, 4 * widest), most=min(28, 4 * widest)), sweeps


def _loss_near(fit: Fits, arena: TuckerObjective, bases: Factors, runner: Runner) -> float:
    """That of the compressed tensor's optimum which lies nearest to a fit of the whole."""
    aside = runner.aside(for_ranking(runner.stopping)._replace(stage_iterations=FEW_SWEEPS))
    rows = {name: orthonormal_rows(fit.factors[name] @ bases[name].mT) for name in arena.sizes}
    return aside.run(Hooi(), arena, aside.enter(rows)).loss[0]
