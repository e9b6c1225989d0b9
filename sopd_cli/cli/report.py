"""What a fitting command prints: facts on stdout, and progress and messages on stderr."""

import sys
import time
from collections import Counter
from dataclasses import dataclass
from typing import Self

import click

from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.watching import Watcher
from sopd_cli.cli.text import format_fact, format_seconds, naming, plural, say
from sopd_cli.files.strict_json import strict_json
from sopd_cli.machine import format_bytes
from sopd_cli.monitor import Progress
from sopd_cli.status import Status

REPEATS = 3  # of one warning on stderr; the JSON lines keep them all
TABLE_ROWS = 40
TABLE_COLUMNS = ("input", "symmetry", "rank", "status", "relative_error", "iterations", "seconds")


@dataclass(frozen=True)
class Style:
    quiet: bool = False
    verbose: bool = False
    json: bool = False
    result_on_stdout: bool = False

    @property
    def table(self) -> bool:
        return not self.json and not self.result_on_stdout and sys.stdout.isatty()


def open_report(total: int, style: Style) -> Report:
    if style.quiet or not sys.stderr.isatty():
        return Report(total, style)
    from sopd_cli.cli.live import LiveReport

    return LiveReport(total, style)


class Report(Watcher):
    """The report for a log file: an occasional plain line. Use it as a context manager."""

    def __init__(self, total: int, style: Style) -> None:
        self.total, self.style = total, style
        self.outcomes: list[Outcome] = []
        self.counts: Counter[str] = Counter()
        self.reused = 0
        self.running: dict[str, tuple[float, Progress]] = {}  # by input: since when, and where
        self.started = time.monotonic()
        self._pause = 1.0 if style.verbose else 10.0
        self._next_line = self.started + self._pause
        self._warned: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def write_line(self, line: str) -> None:
        click.echo(line)

    def write_message(self, message: str, colour: str = "") -> None:
        say(message)

    def note(self, message: str, colour: str = "") -> None:
        if not self.style.quiet:
            self.write_message(message, colour)

    def advance(self, name: str, progress: Progress) -> None:
        now = time.monotonic()
        since, before = self.running.get(name, (now, None))
        self.running[name] = since, progress
        if self.style.verbose and (before is None or before.stage != progress.stage):
            self.note(f"{name}: {describe_progress(progress)}")
        elif now > self._next_line:
            self._log_progress(now, f"{name}: {describe_progress(progress)}")

    def _log_progress(self, now: float, detail: str) -> None:
        """Lines grow rarer, so that a job of days doesn't fill its log."""
        if not self.style.verbose:
            self._pause = min(2 * self._pause, 600)
        self._next_line = now + self._pause
        overall = f"{len(self.outcomes)} of {self.total} done; " if self.total > 1 else ""
        self.note(f"[{format_seconds(now - self.started)}] {overall}{detail}")

    def finish(self, outcome: Outcome) -> None:
        self.running.pop(outcome.input, None)
        self.outcomes.append(outcome)
        self.counts[outcome.status] += 1
        self.reused += outcome.reused
        if outcome.error is not None:
            self._report_error(outcome)
        for warning in outcome.facts["warnings"]:
            self._warned[warning] += 1
            if self._warned[warning] <= REPEATS or self.style.verbose:
                self.note(f"warning: {outcome.input}: {warning}", "yellow")
        if self.style.verbose and outcome.output:
            error = format_fact("relative_error", outcome.facts["relative_error"])
            self.note(f"{outcome.input}: {outcome.status}, error {error}, in {outcome.output}")
        if not self.style.table and not self.style.result_on_stdout:
            self.write_line(strict_json(outcome.line()))

    def _report_error(self, outcome: Outcome) -> None:
        self.write_message(f"error: {naming(outcome.input, outcome.error or '')}", "red")
        if self.style.verbose and outcome.traceback:
            for line in outcome.traceback.splitlines():
                self.write_message(line)

    def conclude(self, advice: list[str]) -> None:
        """Sum up, once the last input has finished."""
        if self.style.table:
            self._show_table()
        for warning, count in self._warned.items():
            if count > REPEATS and not self.style.verbose:
                self.note(f"warning: {plural(count - REPEATS, 'more input')}: {warning}", "yellow")
        for warning in advice:
            self.note(f"warning: {warning}", "yellow")
        if self.total != 1:
            elapsed = format_seconds(time.monotonic() - self.started)
            self.note(f"{plural(self.total, 'input')} in {elapsed}: {self.tally() or 'no work'}")
        if self.counts[Status.INTERRUPTED]:
            again = "; the same command with --resume goes on"
            self.note("interrupted" if self.style.result_on_stdout else f"interrupted{again}")

    def tally(self) -> str:
        parts = [f"{self.counts[status]} {status}" for status in Status if self.counts[status]]
        return ", ".join(parts) + (f" ({self.reused} reused)" if self.reused else "")

    def _show_table(self) -> None:
        from sopd_cli.cli.tables import fact_sheet, fact_table, show

        if self.total == 1:
            if self.outcomes[0].output:  # its warnings and error are on the screen already
                show(fact_sheet(self.outcomes[0].line() | {"warnings": None}))
        elif self.outcomes:
            worst_first = sorted(self.outcomes, key=lambda item: (-item.status.code, item.input))
            show(fact_table([item.line() for item in worst_first[:TABLE_ROWS]], TABLE_COLUMNS))
            if self.total > TABLE_ROWS:
                self.note(f"{self.total - TABLE_ROWS} more; `sopd inspect FOLDER` lists them all")


def describe_progress(progress: Progress) -> str:
    parts = [progress.stage, describe_amount(progress)]
    if progress.relative_error is not None:
        parts.append(f"error {format_fact('relative_error', float(progress.relative_error))}")
    return ", ".join(filter(None, parts))


def describe_amount(progress: Progress) -> str:
    if not progress.total:
        return f"iteration {progress.iteration}" if progress.iteration else ""
    if progress.unit == "bytes":
        return f"{format_bytes(progress.done or 0)} of {format_bytes(progress.total)}"
    return f"{progress.done or 0} of {progress.total} {progress.unit}"
