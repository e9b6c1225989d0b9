"""Finding a table in a text file, from its first lines: the separator, the header, the width."""

import math
import re
from dataclasses import dataclass
from itertools import chain, pairwise

from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.container import shown
from sopd_cli.files.labels import tidy
from sopd_cli.files.table_edges import find_header, first_row, notes_start
from sopd_cli.files.table_header import Row
from sopd_cli.files.table_lines import (
    SEPARATORS,
    cells_of,
    find_separator,
    is_comment,
    numbers_in,
    unwrapped,
)
from sopd_cli.files.table_numbers import any_number, mostly_numbers

_NO_NAME = re.compile(r"Unnamed: 0|\.\.\.1")  # what pandas and readr call an unnamed first column


@dataclass(frozen=True)
class Layout:
    separator: str | None  # None for runs of white space
    width: int
    skip: int  # the lines of titles and the header
    header: Row | None = None
    sample: tuple[Row, ...] = ()  # the first rows of data

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.sample]

    def name(self, index: int) -> str:
        return self.header[index] if self.header else ""

    def title(self, index: int) -> str:
        """What a message calls a column."""
        return shown(name) if (name := self.name(index)) else str(index + 1)

    def is_numeric(self, index: int) -> bool:
        return mostly_numbers(self.column(index))

    def is_blank(self, index: int) -> bool:
        return not self.name(index) and not any(row[index] for row in self.sample)

    def fills_a_grid(self, columns: list[int]) -> bool:
        """Whether the rows are distinct combinations of these columns' labels, and most of them."""
        labels = list(map(self.column, columns))
        combinations = math.prod(len(set(column)) for column in labels)
        return 3 < len(self.sample) == len(set(zip(*labels, strict=True))) > combinations / 2

    def has_rows_like(self, line: str) -> bool:
        """Whether a line has every cell, and a label of the table's, or `s9` below `s8`."""
        row, names = cells_of(line, self.separator), [] if self.is_numeric(0) else self.header
        labels, own = (
            {re.sub(r"\d+", "0", cell) for cell in cells if any_number(cell) is None}
            for cells in (chain(names or [], *self.sample), row)
        )
        return len(row) == self.width and not labels.isdisjoint(own)

    def filled_columns(self) -> list[int]:
        """All columns but the empty margins that a spreadsheet adds."""
        filled = [i for i in range(self.width) if not self.is_blank(i)]
        return list(range(filled[0], filled[-1] + 1))


def find_layout(lines: dict[int, str], stated: str = "auto") -> Layout:
    """`stated` is what the options say of the table, as one of `LAYOUTS`, or `NO_OPTION`."""
    lines = unwrapped(lines)
    body = [line for line in lines.values() if not line.startswith(("# ", "% "))]
    separator, width = find_separator(body or list(lines.values()))
    end = notes_start(lines, separator, width)
    rows = {p: cells_of(line, separator) for p, line in lines.items() if end is None or p < end}
    for candidate in SEPARATORS if width == 1 else [separator]:  # no width wins in a triangle
        _refuse_ragged_triangle([cells_of(line, candidate) for line in body[-4:]])
    rows = _with_one_margin(rows, width)
    regular = {
        p: row for p, row in rows.items() if len(row) == width and not is_comment(row, width)
    }
    start = first_row(rows, list(regular.values()), width)
    header, start = find_header(lines, regular, start, separator, stated)
    skip = max((p + 1 + line.count("\n") for p, line in lines.items() if p < start), default=0)
    if header and _NO_NAME.fullmatch(header[0]):
        header[0] = ""
    # A label may begin as a comment does: `% fat,1.5`.
    kept = (p for p, row in rows.items() if p in regular or (separator and numbers_in(row[-1:])))
    sample = tuple(rows[p] for p in kept if p >= skip and len(rows[p]) == width)
    if not any(map(any, sample)):
        raise SopdError("holds no tensor: it has no rows of data")
    return Layout(separator, width, skip, header, sample)


def pick_columns(choice: str, names: list[str], width: int) -> list[int]:
    """The columns that `--columns` names, such as `2-9` or `from,to,5`. It counts from 1."""
    folded = [name.casefold() for name in names]
    picked: list[int] = []
    for part in map(tidy, choice.split(",")):
        if span := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", part):
            first = int(span[1])
            last = int(span[3] or width) if span[2] else first
            if not 1 <= first <= last <= width:
                raise SopdError(f"--columns asks for {part}, but the columns are 1 to {width}")
            picked += range(first - 1, last)
        elif part and folded.count(part.casefold()) == 1:
            picked.append(folded.index(part.casefold()))
        else:
            known = ", ".join(map(shown, names[:20])) or "unnamed, so give numbers"
            raise SopdError(f"no single column is called {shown(part)}; the columns are {known}")
    if len(set(picked)) < len(picked):
        raise UsageError(f"--columns {choice} names a column twice; name each once")
    return picked


def _refuse_ragged_triangle(rows: list[Row]) -> None:
    """Its short rows would pass for titles."""
    steps = {len(after) - len(before) for before, after in pairwise(rows)}
    if len(rows) > 2 and steps in ({1}, {-1}) and all(numbers_in(row[-1:]) for row in rows[-3:]):
        raise SopdError(
            "is a triangle whose rows differ in length; save the whole square, with its diagonal, "
            "as R's as.matrix or SciPy's squareform gives it, or with NA in the other half"
        )


def _with_one_margin(rows: dict[int, Row], width: int) -> dict[int, Row]:
    """Some programs end the header with a separator and not the data, or the other way round."""
    if not any(row[-1] for row in rows.values() if len(row) == width):
        return {p: [*row, ""] if len(row) == width - 1 else row for p, row in rows.items()}
    return {p: row if any(row[width:]) else row[:width] for p, row in rows.items()}
