"""Running a model's plan to a result: the part that every model shares."""

from collections.abc import Callable

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Interrupted, Monitor
from sopd_cli.solvers import journal
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import SAME_OPTIMUM
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import EXACT, Stopping
from sopd_cli.status import Status

# From the runner and the start that was asked for, to the best fit of each tensor.
type Plan = Callable[[Runner, str | Result], Fits]
# From such fits to a result with its arrays, norm, status and the error of exactly those arrays.
type Build = Callable[[Fits], Result]


def execute(
    plan: Plan,
    build: Build,
    settings: Settings,
    monitor: Monitor,
    resume: Result | None = None,
    count: int = 1,
    keeps_errors: bool = False,
) -> Result:
    """Run the plan, and add its history to the result.

    An interrupted fit of a single tensor returns its best model so far, with the journal. A result
    to `resume` that has no journal to replay serves as the start. `keeps_errors` promises that each
    stage's errors are those of the whole model, which spares an unfinished fit a pass.
    """
    is_warm = resume is not None and not journal.is_replayable(resume.checkpoint)

    def unfinished(runner: Runner) -> Result | None:
        best = runner.best_so_far() if count == 1 else None
        if best is None:
            return None
        # Its error may be that of a compressed tensor, so `build` must measure it afresh.
        result = build(best if keeps_errors else best._replace(error=best.error * np.nan))
        result.status, result.options = Status.INTERRUPTED.value, settings.options()
        result.checkpoint = {} if is_warm else runner.checkpoint()
        return _add_history(result, runner, best, settings)

    def save_checkpoint(runner: Runner) -> None:
        if (partial := unfinished(runner)) is not None:
            monitor.save_checkpoint(partial)

    runner = Runner(
        Stopping(settings.tol, settings.target_error, settings.max_iterations),
        settings.seed,
        monitor,
        count=count,
        checkpoint=resume.checkpoint if resume is not None and not is_warm else None,
        on_checkpoint=None if settings.each else save_checkpoint,
    )
    with np.errstate(all="ignore"):  # the loop retires a fit that turns non-finite
        try:
            best = plan(runner, resume if resume is not None and is_warm else settings.init)
        except Interrupted:
            partial = None if settings.each else unfinished(runner)
            if partial is None:
                raise
            return partial
        if not settings.each and best.status.item(0) == Status.FAILED.code:
            raise SopdError(Status.FAILED.advice())
        result = build(best)
        if not settings.each and result.status == Status.CONVERGED and _misses(result, settings):
            result.status = Status.STALLED.value
        return _add_history(result, runner, best, settings)


def _misses(result: Result, settings: Settings) -> bool:
    """The solver may have met its target without the slight asymmetry that the error includes."""
    return result.relative_error > (settings.target_error or np.inf) * (1 + 1e-6) + EXACT


def recast(result: Result, model: str) -> None:
    """Make a CP result that of the model which it serves, with advice in that model's options."""
    status = Status(result.status)
    old, new = status.advice(result.model), status.advice(model)
    result.model = model
    result.warnings = [new if text == old else text for text in result.warnings]


def starts_at(best: float, starts: dict[str, Array]) -> int:
    """How many of a table's starts reached this error."""
    limit = best * (1 + SAME_OPTIMUM) + 2 * EXACT
    return sum([error <= limit for error in starts["relative_error"].tolist()])


def _add_history(result: Result, runner: Runner, best: Fits, settings: Settings) -> Result:
    result.method, result.seed = settings.method, settings.seed
    if result.each:
        result.iterations = best.iterations
        result.seconds = np.full(runner.count, runner.seconds / runner.count)
        result.starts = {name: getattr(result, name)[:, None] for name in journal.START_COLUMNS}
        result.convergence = {
            "iteration": best.iterations[:, None],
            "stage": journal.last_stages(runner.stages, runner.start_count)[best.ids, None],
            "relative_error": result.starts["relative_error"],
            "seconds": result.starts["seconds"],
        }
        return result
    winner, starts = best.ids.item(0), journal.starts_table(runner.stages, runner.start_count)
    starts["relative_error"][winner] = result.relative_error
    starts["status"][winner] = result.status
    result.starts = starts
    result.convergence = journal.convergence_table(runner.stages, winner)
    result.iterations, result.seconds = best.iterations.item(0), runner.seconds
    result.details.setdefault("starts_at_best", starts_at(result.relative_error, starts))
    if result.status != Status.CONVERGED and (advice := Status(result.status).advice(result.model)):
        result.warnings.append(advice)
    return result
