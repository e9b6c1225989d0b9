"""The live display at a terminal: the batch's bar, its failures, and a row per running fit."""

import math
import sys
import time
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sopd_cli.cli.report import Report, Style, describe_amount
from sopd_cli.cli.tables import Tail
from sopd_cli.cli.text import format_fact, format_seconds, printable
from sopd_cli.monitor import Progress
from sopd_cli.status import Status

RUNNING_ROWS = 12
FLICKER = 0.15  # seconds; a fit that is over sooner gets no row


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        """rich would end the process, and the fit with it."""
        self.quiet = True


class LiveReport(Report):
    """rich's own thread draws the state that `Report` keeps, so no fit waits for the screen."""

    def __init__(self, total: int, style: Style) -> None:
        super().__init__(total, style)
        self._next_line = math.inf  # the display takes the place of lines of progress
        self._amounts: dict[str, tuple[float, Progress]] = {}  # by input: first seen in this pass
        self.console = _Stderr(stderr=True, highlight=False)
        self.live = Live(
            console=self.console,
            get_renderable=self._draw,
            refresh_per_second=6,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        self.live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # the terminal has hung up
            self.live.stop()

    def write_line(self, line: str) -> None:
        if sys.stdout.isatty():
            self.console.out(line)  # above the display, which shares that terminal
        else:
            super().write_line(line)

    def write_message(self, message: str, colour: str = "") -> None:
        with suppress(OSError):
            self.console.print(Text(f"sopd: {printable(message)}", colour))

    def _draw(self) -> Group:
        now = time.monotonic()
        running = [item for item in list(self.running.items()) if now - item[1][0] > FLICKER]
        parts: list[Table | Text] = [self._overall(now)] if self.total > 1 else []
        if self.outcomes and self.total > 1:
            parts.append(Text(self.tally(), "red" if self.counts[Status.FAILED] else "dim"))
        if running:
            parts.append(self._fits(running[:RUNNING_ROWS], now))
        if len(running) > RUNNING_ROWS:
            parts.append(Text(f"and {len(running) - RUNNING_ROWS} more", "dim"))
        return Group(*parts)

    def _overall(self, now: float) -> Table:
        done, elapsed = len(self.outcomes), now - self.started
        left = _time_left(elapsed, done - self.reused, self.total - done)  # reuse takes no time
        bar = Table.grid(padding=(0, 2), expand=True)
        bar.add_column(ratio=1)
        bar.add_column(no_wrap=True)
        words = filter(None, [f"{done}/{self.total}", format_seconds(elapsed), left])
        bar.add_row(ProgressBar(self.total, done), Text("  ".join(words)))
        return bar

    def _fits(self, running: list[tuple[str, tuple[float, Progress]]], now: float) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column("input")
        table.add_column("stage", style="cyan", no_wrap=True, min_width=12)
        for heading, width in (("iteration", 9), ("error", 10), ("time", 7)):
            table.add_column(heading, justify="right", no_wrap=True, min_width=width)
        for name, (since, progress) in running:
            cells = (
                progress.stage,
                self._amount(name, progress, now) if progress.total else str(progress.iteration),
                format_fact("relative_error", progress.relative_error),
                format_seconds(now - since),
            )
            table.add_row(Tail(name), *map(Text, cells))
        if any(progress.total for _, (_, progress) in running):
            table.columns[2].header = "progress"
        return table

    def _amount(self, name: str, progress: Progress, now: float) -> str:
        """How much of a known amount is done, and how long the rest takes at this pace."""
        done = progress.done or 0
        since, first = self._amounts.get(name, (now, progress))
        if first.total != progress.total or done < (first.done or 0):
            since, first = now, progress
        self._amounts[name] = since, first
        left = _time_left(now - since, done - (first.done or 0), (progress.total or 0) - done)
        return ", ".join(filter(None, [describe_amount(progress), left]))


def _time_left(elapsed: float, done: int, remaining: int) -> str:
    return f"{format_seconds(max(1, elapsed * remaining / done))} left" if done else ""
