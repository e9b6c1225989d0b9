"""Fitting several ranks and choosing one.

`auto` starts from the spectrum's lower bound and climbs, each rank from the one below, until the
fit is exact, the gains are those of noise, or the models have long stopped being sound. The
climb only scouts. A full search then goes to the chosen rank and its neighbours, which may move the
choice. If that is unclear, the user will compare the models, so all up to a few beyond it get one.
"""

from contextlib import suppress
from dataclasses import replace

from sopd_cli.analysis.ranks.bounds import Freedom, Outline, spectral_gaps
from sopd_cli.analysis.ranks.choice import (
    GLIDING_GAIN,
    Choice,
    arrival,
    choose,
    elbow,
    sound_rows,
    wary_of_outliers,
)
from sopd_cli.analysis.ranks.evidence import Evidence, gather
from sopd_cli.analysis.ranks.held_out import held_out_errors
from sopd_cli.analysis.ranks.sweep import FitRank, Sweep
from sopd_cli.analysis.residuals import EXACT_FIT
from sopd_cli.errors import MemoryShortage, RankOutOfReach
from sopd_cli.models import cp
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.status import Status

# So few ranks are all fitted: they cost little, and a tensor that allows no more is too small
# to tell noise by.
FEW_RANKS = 10
TRIED_GAPS = 2
TAIL_MARGIN = 2  # times the noise that the spectrum's tail implies
BRISK = 0.85  # the error over that three ranks before, at which pace the end can't be far
RISING = 1.2  # a gain over the mean of those before it
PATIENCE = 12  # unsound ranks in a row, at least, before the search gives up
SHORT_PATIENCE = 4  # the same after an elbow, or where they are all degenerate
NEAR = 3  # ranks beyond an unclear choice that get a full search and a held-out error


def fit_ranks(
    problem: Problem,
    settings: CpSettings,
    monitor: Monitor,
    resume: Result | None,
    fit_rank: FitRank = cp.fit_rank,
) -> Result:
    """The chosen model, with every fitted one in `ranks` and the evidence in `details`."""
    sweep = Sweep(problem, settings, monitor, resume, fit_rank)
    try:
        if isinstance(settings.rank, tuple):
            cp.check_rank(problem, max(settings.rank), settings)
            for rank in sorted(settings.rank):
                sweep.fit(rank)
            is_exact = any(own.relative_error <= EXACT_FIT for own in sweep.models.values())
            is_telling = is_exact and not problem.tensor.streamed  # else not worth its passes
            outline = Outline.of(problem, settings.seed) if is_telling else None
            freedom = Freedom.of(problem, outline)
            rows = gather(sweep.models, freedom, {})
            choice = choose(rows, freedom, settings.target_error)
        else:
            rows, choice = _search(sweep)
    except Interrupted:
        return sweep.unfinished()
    except MemoryShortage as shortage:
        shortage.partial = sweep.unfinished() if sweep.models else None
        raise
    if settings.method != "auto" and (settings.starts or 1) == 1 and len(rows) > 1:
        choice = _doubting(choice, settings.method)
    if settings.target_error is None:
        choice = wary_of_outliers(choice, sweep.models[choice.rank])
    return _conclude(sweep, rows, choice)


def _doubting(choice: Choice, method: str) -> Choice:
    """One start may miss a lower rank's best model, and then a higher rank seems needed."""
    if not choice.is_clear or choice.rank == 1:
        return choice
    reason = (
        f"Rank {choice.rank} is likely but not clear, since {method} ran from one start at each "
        "rank; give --starts 8, or --method auto."
    )
    return Choice(choice.rank, False, reason)


def _search(sweep: Sweep) -> tuple[list[Evidence], Choice]:
    freedom, gaps = _survey(sweep)
    lowest = _fit_lowest(sweep, freedom, gaps)
    if not arrival(gather(sweep.models, freedom, {}), freedom, sweep.settings.target_error):
        _climb(sweep, freedom, lowest)
    rows, choice = _confirmed(sweep, freedom, {})
    is_final = choice.is_clear or arrival(rows, freedom, sweep.settings.target_error)
    if is_final or all(row.is_noise for row in rows):
        return rows, choice
    near = [row.rank for row in rows if row.rank <= choice.rank + NEAR]
    return _confirmed(sweep, freedom, held_out_errors(sweep, near, choice.rank))


def _survey(sweep: Sweep) -> tuple[Freedom, dict[int, float]]:
    """With the spectrum's gaps, but for those at which a model would fit anything."""
    problem, settings = sweep.problem, sweep.settings
    sweep.monitor.report(Progress("spectrum"))
    outline = None if settings.target_error else Outline.of(problem, settings.seed)
    freedom = Freedom.of(problem, outline)
    gaps = {} if outline is None else spectral_gaps(outline)
    return freedom, {gap: noise for gap, noise in gaps.items() if freedom.left_by(gap) >= 1}


def _fit_lowest(sweep: Sweep, freedom: Freedom, gaps: dict[int, float]) -> int:
    """Fit the rank that the spectrum shows to be needed, or else rank 1, and return it.

    Centring, empty slices or a common reference make a gap too, far above any useful rank. A model
    there leaves much more than the spectrum's tail, so a high gap must first pass that test.
    """
    for place, (gap, noise) in enumerate(gaps.items()):
        rank, goal = min(gap, freedom.highest_rank()), max(TAIL_MARGIN * noise, EXACT_FIT)
        with suppress(RankOutOfReach):
            if rank <= FEW_RANKS or (place < TRIED_GAPS and sweep.reaches(rank, goal)):
                sweep.fit(rank)
                return rank
    sweep.fit(1)
    return 1


def _climb(sweep: Sweep, freedom: Freedom, lowest: int) -> None:
    """Fit rising ranks from below `lowest`, for as long as more may change the choice."""
    target, highest = sweep.settings.target_error, freedom.highest_rank()
    is_patient = target or highest <= FEW_RANKS
    rows: list[Evidence] = []
    for rank in range(lowest - 1 if lowest > FEW_RANKS else 1, highest + 1):
        # Where gains are faint, optima abound, and growing one model seldom finds the best.
        is_faint = any(row.gain is not None and row.gain <= GLIDING_GAIN for row in rows[-NEAR:])
        try:
            sweep.fit(rank, may_scout=abs(rank - lowest) > 1 and not is_faint)
        except RankOutOfReach as limit:
            cause, _, _ = str(limit).partition(";")
            sweep.warnings.append(f"The search ended at rank {rank - 1}: {cause}.")
            return
        rows = [row for row in gather(sweep.models, freedom, {}) if row.rank <= rank]
        if arrival(rows, freedom, target):
            return
        if rank > lowest and not is_patient and _is_spent(rows, lowest):
            return


def _confirmed(
    sweep: Sweep, freedom: Freedom, held_out: dict[int, float]
) -> tuple[list[Evidence], Choice]:
    """The choice, once it rests on no scout. An unclear one needs the lowest ranks too."""
    target = sweep.settings.target_error
    while True:
        rows = gather(sweep.models, freedom, held_out)
        arrived = arrival(rows, freedom, target)
        choice = arrived if arrived and arrived.is_clear else choose(rows, freedom, target)
        is_open = not (arrived or choice.is_clear)
        if is_open and rows[0].rank > 1:
            for rank in range(1, rows[0].rank):
                sweep.fit(rank, may_scout=True)
            continue
        # A scout inherits its parent's degeneracy, which a full search may escape.
        hopeful = [row._replace(status="") if row.rank in sweep.scouted else row for row in rows]
        rivals = choice.rank, choose(hopeful, freedom, target).rank
        wanted = {rank + step for rank in rivals for step in (-1, 0, 1)}
        wanted.update(range(choice.rank + NEAR + 1) if is_open else ())
        if not (scouts := wanted.intersection(sweep.scouted)):
            return rows, choice
        sweep.fit(min(scouts))


def _is_spent(rows: list[Evidence], lowest: int) -> bool:
    """Whether higher ranks are unlikely to change the choice."""
    if all(row.is_noise for row in rows[-2:]):
        return True
    earlier, recent = rows[-2 * SHORT_PATIENCE : -SHORT_PATIENCE], rows[-SHORT_PATIENCE:]
    gains = [row.gain or 0 for row in recent]
    if gains[-1] > RISING * sum(gains[:-1]) / len(gains[:-1]):
        return False  # gains rise as a model nears the true rank
    if len(rows) > 2 * SHORT_PATIENCE and sum(gains) > sum(row.gain or 0 for row in earlier):
        return False  # and do so slowly from far below it, if its components are near equals
    base = max([lowest, *(row.rank for row in sound_rows(rows))])
    if elbow(rows) or all(row.is_degenerate for row in recent):
        return rows[-1].rank - base >= SHORT_PATIENCE
    is_brisk = recent[-1].error < BRISK * recent[0].error
    return not is_brisk and rows[-1].rank - base >= max(PATIENCE, base)


def _conclude(sweep: Sweep, rows: list[Evidence], choice: Choice) -> Result:
    models, target = dict(sorted(sweep.models.items())), sweep.settings.target_error
    chosen = models[choice.rank]
    status = chosen.status
    warnings = chosen.warnings + [choice.reason] * (not choice.is_clear) + sweep.warnings
    if target and status == Status.CONVERGED and chosen.relative_error > max(target, EXACT_FIT):
        status, warnings = Status.STALLED.value, [*warnings, Status.STALLED.advice()]
    verdict = {
        "rank_is_clear": choice.is_clear,
        "rank_reason": choice.reason,
        "rank_evidence": [row._asdict() for row in rows],
    }
    if sweep.scouted:
        verdict["scouted_ranks"] = sweep.scouted
    return replace(
        chosen,
        status=status,
        seconds=sum(model.seconds for model in models.values()),
        warnings=warnings,
        arrays=dict(chosen.arrays),
        axes=dict(chosen.axes),
        ranks=models,
        details=chosen.details | verdict,
    )
