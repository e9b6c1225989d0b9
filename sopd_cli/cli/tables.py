"""Facts as rich tables, for stdout at a terminal. Every value is text, never markup."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from sopd_cli.cli.text import format_fact, printable

COLOURS = {"converged": "green", "failed": "red", "interrupted": "magenta"}
HEADINGS = {"relative_error": "error", "seconds": "time", "memory_bytes": "memory"}
PATHS = ("input", "output", "file")


class Tail:
    """A path on one line. Where room is short it loses its start: the end tells paths apart."""

    def __init__(self, path: str) -> None:
        self.path = printable(path)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, len(self.path))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        excess = len(self.path) - options.max_width
        yield Text(self.path if excess <= 0 else f"…{self.path[excess + 1 :]}", no_wrap=True)


def show(renderable: RenderableType) -> None:
    Console(highlight=False).print(renderable)


def fact_sheet(facts: dict[str, Any]) -> RenderableType:
    """One row per fact that has a value. Tables come last, where they have the whole width."""
    tables: list[RenderableType] = []
    sheet = Table.grid(padding=(0, 2))
    sheet.add_column(style="bold", no_wrap=True)
    sheet.add_column(overflow="fold")
    for name, value in facts.items():
        if value in (None, "", [], {}) or (name, value) == ("reused", False):
            continue
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            columns = list(dict.fromkeys(key for item in value for key in item))
            tables += [Text(f"\n{_words(name)}", "bold"), fact_table(value, columns)]
        else:
            sheet.add_row(Text("time" if name == "seconds" else _words(name)), _nested(name, value))
    return Group(sheet, *tables)


def fact_table(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> Table:
    """One row per record, in those of the columns that hold anything."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    columns = [name for name in columns if any(row.get(name) is not None for row in rows)]
    for name in columns:
        numeric = any(type(row.get(name)) in (int, float) for row in rows)
        table.add_column(
            Text(HEADINGS.get(name, _words(name))),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric or name in ("status", "shape", "symmetry"),
        )
    for row in rows:
        table.add_row(*(_column_cell(name, row.get(name)) for name in columns))
    return table


def _words(name: str) -> str:
    return printable(name).replace("_", " ")


def _column_cell(name: str, value: Any) -> RenderableType:
    return Tail(value) if name in PATHS and value else _cell(name, value)


def _cell(name: str, value: Any) -> Text:
    colour = COLOURS.get(value, "yellow") if name == "status" and value else ""
    return Text(format_fact(name, value), colour)


def _nested(name: str, value: Any) -> RenderableType:
    """Findings keep their form: a sheet within the sheet, or a list of sentences."""
    if isinstance(value, dict) and name != "counts":
        return fact_sheet(value)
    if isinstance(value, list) and all(isinstance(item, str) and " " in item for item in value):
        points = Table.grid(padding=(0, 1))
        for sentence in value:
            points.add_row("•", Text(printable(sentence), overflow="fold"))
        return points
    return _cell(name, value)
