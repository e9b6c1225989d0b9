"""`--dry-run`: what a command would do, from headers alone."""

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.batch.job import Job
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.plan import Plan
from sopd_cli.cli.report import TABLE_ROWS, Style
from sopd_cli.cli.text import naming, plural, print_json, say
from sopd_cli.errors import SopdError
from sopd_cli.files.reading import describe_header
from sopd_cli.machine import format_bytes

COLUMNS = ("input", "output", "shape", "action", "memory_bytes")


def show_plan(plan: Plan, style: Style) -> int:
    """Print a line per input and a summary, and return the exit code."""
    rows = [*map(_unlisted, plan.unlisted), *(_row(plan, job) for job in plan.jobs)]
    if style.table:
        from sopd_cli.cli.tables import fact_table, show

        show(fact_table(rows[:TABLE_ROWS], COLUMNS))
    else:
        for row in rows:
            print_json(row)
    errors = [naming(row["input"], row["error"]) for row in rows if "error" in row]
    for error in errors:
        say(f"error: {error}")
    if not style.quiet:
        needs = sorted((row["memory_bytes"] or 0 for row in rows), reverse=True) or [0]
        peak = max(needs[0], min(plan.memory, sum(needs[: plan.workers])))
        threads = plural(plan.cpus.threads_among(plan.workers), "thread")
        say(
            f"{plural(plan.total, 'input')} on {plural(plan.workers, 'worker')} with {threads} "
            f"each; about {format_bytes(peak)} of {format_bytes(plan.memory)} of memory, and "
            "more for NaN gaps or large factors"
        )
    return 1 if errors else 0


def _unlisted(outcome: Outcome) -> dict:
    return dict.fromkeys(COLUMNS) | {"input": outcome.input, "error": outcome.error}


def _row(plan: Plan, job: Job) -> dict:
    row = dict.fromkeys(COLUMNS) | {"input": job.name, "output": job.output}
    settings = plan.task.settings
    try:
        headers = [describe_header(source, plan.task.read_options) for source in job.sources]
        if (shape := headers[0].shape) and job.slices:
            shape = (*shape, len(headers))
        if shape and settings.symmetry:
            parse_symmetry(settings.symmetry).sizes(shape[settings.each :])
    except SopdError as error:
        return row | {"error": str(error)}
    memory = plan.memory_needed(job)
    return row | {
        "shape": shape,
        "action": plan.action(job),
        "memory_bytes": memory,
        "threads": plan.cpus.threads_among(plan.sharers(memory)),
    }
