"""Finding a table in a text file, from its first lines: the separator, the header, the width."""

import csv
import gzip
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TextIO

from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.container import shown
from sopd_cli.files.labels import tidy
from sopd_cli.files.pipes import first_bytes
from sopd_cli.files.table_numbers import MISSING, any_number

SEPARATORS = ("\t", ";", ",", "|")  # in a tie, a comma is more likely a decimal mark
COMMENTS = ("#", "%")
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 2**16
MAX_LINE = 2**24

_CONTENT = re.compile(f'[^\\s"{"".join(SEPARATORS)}]')
_WORD = re.compile(r'"([^"]*)"|(\S+)')

type Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str | None  # None for runs of white space
    width: int
    skip: int  # the lines above the first row of data
    header: Row | None = None
    sample: tuple[Row, ...] = ()  # the first rows of data

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.sample]

    def name(self, index: int) -> str:
        return self.header[index] if self.header else ""

    def is_numeric(self, index: int) -> bool:
        return _mostly_numbers(self.column(index))

    def filled_columns(self) -> list[int]:
        """All columns but the empty margins that a spreadsheet adds."""
        filled = [i for i in range(self.width) if self.name(i) or any(self.column(i))]
        return list(range(filled[0], filled[-1] + 1))


def open_text(path: Path) -> TextIO:
    if first_bytes(str(path)).startswith(b"\x1f\x8b"):
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def read_line(file: TextIO) -> str:
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise SopdError(f"has a line of over {MAX_LINE:,} characters; save it as .npy instead")
    return line


def split_rows(lines: Iterable[str], separator: str | None) -> Iterator[Row]:
    if separator is None:
        return (
            list(map("".join, _WORD.findall(line))) if '"' in line else line.split()
            for line in lines
        )
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def first_lines(path: Path) -> dict[int, str]:
    """The first lines that hold anything, by their position."""
    lines: dict[int, str] = {}
    with open_text(path) as file:
        characters = 0
        for position, line in enumerate(iter(lambda: read_line(file), "")):
            if "\0" in line:
                raise UnicodeError
            if _CONTENT.search(line):
                lines[position] = line.rstrip("\n")
                characters += len(line)
            if len(lines) >= (SAMPLE_LINES if characters < SAMPLE_CHARACTERS else 30):
                break
    if not lines:
        raise SopdError("is empty; check the program that wrote it")
    return lines


def find_layout(lines: dict[int, str]) -> Layout:
    body = [line for line in lines.values() if not line.startswith(("# ", "% "))]
    separator, width = _find_separator(body or list(lines.values()))
    rows = {position: _cells(line, separator) for position, line in lines.items()}
    header, skip = _find_header(lines, rows, separator, width)
    sample = tuple(row for position, row in rows.items() if position >= skip and len(row) == width)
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


def _cells(line: str, separator: str | None) -> Row:
    return [tidy(cell) for cell in next(split_rows([line], separator))]


def _find_separator(lines: list[str]) -> tuple[str | None, int]:
    """The separator that gives most lines one width, and that width."""

    def agreement(separator: str | None) -> tuple[int, int]:
        present = [line for line in lines if (separator or "") in line]
        widths = Counter(len(next(split_rows([line], separator))) for line in present)
        votes = [(count, width) for width, count in widths.items() if width > 1 or not separator]
        return max(votes, default=(0, 1))

    votes = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=lambda separator: votes[separator][0])
    spaced_count, spaced_width = agreement(None)
    if 2 * votes[best][0] > spaced_count:
        return best, votes[best][1]
    return None, spaced_width


def _find_header(
    lines: dict[int, str], rows: dict[int, Row], separator: str | None, width: int
) -> tuple[Row | None, int]:
    """The header, if there is one, and the position at which the data start."""
    regular = [row for row in rows.values() if len(row) == width]
    usual = [i for i in range(width) if 2 * sum(bool(row[i]) for row in regular) > len(regular)]

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row if cell]
        if len(row) == width and all(row[i] for i in usual[1:]):
            return False
        return not filled or any_number(filled[0]) is None

    body = [p for p, row in rows.items() if not is_title(row) and not _is_comment(row, width)]
    if not body:
        return None, 0
    start = body[0]
    below = [
        row
        for p, row in rows.items()
        if p > start and len(row) == width and not _is_comment(row, width)
    ]
    if start - 1 in rows and _lacks_corner(lines[start - 1], separator, [rows[start], *below]):
        return ["", *rows[start - 1]], start
    if len(rows[start]) == width and _is_header(rows[start], below):
        return rows[start], start + 1
    has_row_names = any_number(rows[start][0]) is None
    for above in [position for position in rows if position < start][::-1]:
        line, row = lines[above], rows[above]
        if line.startswith(COMMENTS):  # as `numpy.savetxt` writes a header
            names = _cells(line[1:], separator)
            return names if len(names) == width and _is_header(names, below) else None, start
        has_gaps = has_row_names and len(row) == width and any(map(any_number, filter(None, row)))
        if separator is None or (sum(map(bool, row)) < max(2, len(usual) - 1) and not has_gaps):
            break
        if len(row) == width and _is_header(row, below):
            return row, start
        start = above  # no title after all, but a row with a gap
    return None, start


def _lacks_corner(line: str, separator: str | None, rows: list[Row]) -> bool:
    """Whether a line names every column but the first, as R writes it, and is no title."""
    names, (first, *below) = _cells(line, separator), rows
    if not len(names) == len(first) - 1 > 1 or not all(names) or line.startswith(COMMENTS):
        return False
    if all(any_number(cell) is None for cell in first[1:]) and _is_header(first, below):
        return False
    leading = [row[0] for row in rows]
    is_counted = first[0].isdecimal() and leading == [
        str(int(first[0]) + n) for n in range(len(rows))
    ]
    names_rows = separator or is_counted or not _mostly_numbers(leading)
    return line.startswith('"') or (bool(names_rows) and _is_header(["", *names], below))


def _is_comment(row: Row, width: int) -> bool:
    return row[0].startswith(COMMENTS) and (row[0][1:2] in ("", " ") or len(row) != width)


def _is_header(row: Row, below: list[Row]) -> bool:
    columns = list(zip(*below, strict=True))
    if not columns:
        return all(any_number(cell) is None for cell in row)
    numeric = [index for index, column in enumerate(columns) if _mostly_numbers(column)]
    if any(row[i] in columns[i] for i in set(range(len(row))).difference(numeric) if row[i]):
        return False  # a name doesn't come back as a label
    words = sum(any_number(row[index]) is None for index in numeric)
    if 2 * words >= len(numeric):
        return True
    if len(row) > 2 and _is_axis(row[1:]):  # numbers for names, such as wavelengths or years
        if 0 not in numeric:
            is_matrix = len(set(columns[0])) == len(below)
            return is_matrix and (not row[0] or _differs_from_data(row, below))
        if not row[0] or words:
            return _is_axis(columns[0])
    counts_columns = len(row) > 1 and row == [str(index) for index in range(len(row))]
    is_no_data = len(row) > 5 and columns[0][:3] != ("1", "2", "3")  # as distances on a line are
    return counts_columns and (is_no_data or not any(cell.isdigit() for cell in below[0]))


def _differs_from_data(row: Row, below: list[Row]) -> bool:
    """Whether a word and rising or falling numbers are a header, above named rows."""
    if len({re.sub("[0-9]+", "0", other[0]) for other in (row, *below)}) == 1:
        return False  # s1 above s2 and s3
    names = _finite(row[1:]) or [math.nan]
    entries = _finite(cell for other in below for cell in other[1:]) or [math.inf]
    is_even = len({round(after - before, 9) for before, after in pairwise(names)}) == 1
    if all(map(str.isdecimal, row[1:])):
        is_within = min(entries) <= min(names) and max(names) <= max(entries)
        is_header, is_unclear = True, is_within and not (is_even or any(x % 1 for x in entries))
    else:
        is_apart = min(names) > max(entries) or max(names) < min(entries)
        is_header = len(names) > 3 and (is_even or is_apart)
        is_unclear = len(names) == 3 and is_even
    if is_unclear:
        raise SopdError(
            f"its first row, {shown(row[0])}, could be data or the columns' names; empty its first "
            "cell if they are names, or else put a row of names above it"
        )
    return is_header


def _finite(cells: Iterable[str]) -> list[float]:
    values = map(any_number, cells)
    return [value for value in values if value is not None and math.isfinite(value)]


def _is_axis(cells: Iterable[str]) -> bool:
    values = [math.nan if (value := any_number(cell)) is None else value for cell in cells]
    steps = [after - before for before, after in pairwise(values)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _mostly_numbers(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING][:25]
    return 2 * sum(any_number(cell) is not None for cell in filled) >= len(filled)
