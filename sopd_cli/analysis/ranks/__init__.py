"""Fitting several ranks and choosing one.

`auto` starts from the spectrum's lower bound and climbs, each rank from the one below, until the
fit is exact, the gains are those of noise, or the models have long stopped being sound.
"""

from dataclasses import replace

from sopd_cli.analysis.ranks.bounds import Freedom, lowest_rank
from sopd_cli.analysis.ranks.choice import Choice, arrival, choose, elbow, sound_rows
from sopd_cli.analysis.ranks.evidence import Evidence, gather
from sopd_cli.analysis.ranks.held_out import held_out_errors
from sopd_cli.analysis.ranks.sweep import Sweep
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
BRISK = 0.85  # the error over that three ranks before, at which pace the end can't be far
RISING = 1.2  # a gain over the mean of those before it
PATIENCE = 12  # unsound ranks in a row, at least, before the search gives up
SHORT_PATIENCE = 4  # the same after an elbow, or where they are all degenerate
HELD_OUT_BEYOND = 3  # ranks above the chosen one


def fit_ranks(
    problem: Problem, settings: CpSettings, monitor: Monitor, resume: Result | None
) -> Result:
    """The chosen model, with every fitted one in `ranks` and the evidence in `details`."""
    sweep, freedom = Sweep(problem, settings, monitor, resume), Freedom.of(problem)
    try:
        if isinstance(settings.rank, tuple):
            cp.check_rank(problem, max(settings.rank), settings)
            for rank in sorted(settings.rank):
                sweep.fit(rank)
            rows = gather(sweep.models, freedom, {})
            choice = choose(rows, freedom, settings.target_error)
        else:
            rows, choice = _search(sweep, freedom)
    except Interrupted:
        return sweep.unfinished()
    except MemoryShortage as shortage:
        shortage.partial = sweep.unfinished() if sweep.models else None
        raise
    if settings.method != "auto" and (settings.starts or 1) == 1 and len(rows) > 1:
        choice = _doubting(choice, settings.method)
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


def _search(sweep: Sweep, freedom: Freedom) -> tuple[list[Evidence], Choice]:
    target, first = sweep.settings.target_error, _climb(sweep, freedom)
    rows = gather(sweep.models, freedom, {})
    if arrived := arrival(rows, freedom, target):
        return rows, arrived
    if not choose(rows, freedom, target).is_clear:
        for rank in range(1, first):
            sweep.fit(rank)
        rows = gather(sweep.models, freedom, {})
    choice = choose(rows, freedom, target)
    if choice.is_clear or all(row.is_noise for row in rows):
        return rows, choice
    near = [row.rank for row in rows if row.rank <= choice.rank + HELD_OUT_BEYOND]
    rows = gather(sweep.models, freedom, held_out_errors(sweep, near))
    return rows, choose(rows, freedom, target)


def _climb(sweep: Sweep, freedom: Freedom) -> int:
    """Fit rising ranks from near the spectrum's bound, and return the first."""
    target, highest = sweep.settings.target_error, freedom.highest_rank()
    sweep.monitor.report(Progress("spectrum"))
    lowest = 1 if target else min(lowest_rank(sweep.problem, sweep.settings.seed), highest)
    try:
        sweep.fit(lowest)
    except RankOutOfReach:
        lowest = 1
        sweep.fit(lowest)
    if arrival(gather(sweep.models, freedom, {}), freedom, target):
        return lowest
    first = lowest - 1 if lowest > FEW_RANKS else 1
    for rank in range(first, highest + 1):
        try:
            sweep.fit(rank)
        except RankOutOfReach as limit:
            cause, _, _ = str(limit).partition(";")
            sweep.warnings.append(f"The search ended at rank {rank - 1}: {cause}.")
            break
        rows = gather(sweep.models, freedom, {})
        may_stop = not target and rank > lowest and highest > FEW_RANKS
        if arrival(rows, freedom, target) or (may_stop and _is_spent(rows, lowest)):
            break
    return first


def _is_spent(rows: list[Evidence], lowest: int) -> bool:
    """Whether higher ranks are unlikely to change the choice."""
    if all(row.is_noise for row in rows[-2:]):
        return True
    recent = rows[-SHORT_PATIENCE:]
    gains = [row.gain or 0 for row in recent]
    if gains[-1] > RISING * sum(gains[:-1]) / len(gains[:-1]):
        return False  # gains rise as a model nears the true rank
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
