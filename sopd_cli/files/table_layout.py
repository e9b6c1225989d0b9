"""Finding a table in a text file, from its first lines: the separator, the header, the width."""

import csv
import gzip
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise, product, takewhile
from operator import not_
from pathlib import Path
from typing import TextIO

from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.container import shown
from sopd_cli.files.labels import tidy
from sopd_cli.files.pipes import GZIP, first_bytes
from sopd_cli.files.table_header import NO_OPTION, Row, header_of
from sopd_cli.files.table_numbers import (
    DASHES,
    any_number,
    mostly_fractions,
    mostly_numbers,
    parse_number,
)

SEPARATORS = ("\t", ";", ",", "|")  # in a tie, a comma is more likely a decimal mark
COMMENTS = ("#", "%")
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 2**16
MAX_LINE = 2**24

_CONTENT = re.compile(f'[^\\s"{"".join(SEPARATORS)}]')
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_OPEN_QUOTE = re.compile(f'(^|[{"".join(SEPARATORS)}])"[^"]*$')
_QUOTED = re.compile(r'("[^",]*"\W)+"[^",]*\d"')
_NOTE = re.compile(r"\*+ ?\w+ |(note|source)s?(:|\. )", re.IGNORECASE)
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
        row, names = _cells(line, self.separator), [] if self.is_numeric(0) else self.header
        labels, own = (
            {re.sub(r"\d+", "0", cell) for cell in cells if any_number(cell) is None}
            for cells in (chain(names or [], *self.sample), row)
        )
        return len(row) == self.width and not labels.isdisjoint(own)

    def filled_columns(self) -> list[int]:
        """All columns but the empty margins that a spreadsheet adds."""
        filled = [i for i in range(self.width) if not self.is_blank(i)]
        return list(range(filled[0], filled[-1] + 1))


def open_text(path: Path) -> TextIO:
    if first_bytes(str(path)).startswith(GZIP):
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
        for position, line in filled_lines(iter(lambda: read_line(file), "")):
            if "\0" in line:
                raise UnicodeError
            lines[position] = line
            characters += len(line) + 1
            if len(lines) >= (SAMPLE_LINES if characters < SAMPLE_CHARACTERS else 30):
                break
    if not lines:
        raise SopdError("is empty; check the program that wrote it")
    return lines


def find_layout(lines: dict[int, str], stated: str = "auto") -> Layout:
    """`stated` is what the options say of the table, as one of `LAYOUTS`, or `NO_OPTION`."""
    lines = _unwrapped(lines)
    body = [line for line in lines.values() if not line.startswith(("# ", "% "))]
    separator, width = _find_separator(body or list(lines.values()))
    end = notes_start(lines, separator, width)
    rows = {p: _cells(line, separator) for p, line in lines.items() if end is None or p < end}
    for candidate in SEPARATORS if width == 1 else [separator]:  # no width wins in a triangle
        _refuse_ragged_triangle([_cells(line, candidate) for line in body[-4:]])
    rows = _with_one_margin(rows, width)
    regular = {
        p: row for p, row in rows.items() if len(row) == width and not _is_comment(row, width)
    }
    start = _first_row(rows, list(regular.values()), width)
    header, start = _find_header(lines, regular, start, separator, stated)
    skip = max((p + 1 + line.count("\n") for p, line in lines.items() if p < start), default=0)
    if header and _NO_NAME.fullmatch(header[0]):
        header[0] = ""
    # A label may begin as a comment does: `% fat,1.5`.
    kept = (p for p, row in rows.items() if p in regular or (separator and _numbers_in(row[-1:])))
    sample = tuple(rows[p] for p in kept if p >= skip and len(rows[p]) == width)
    if not any(map(any, sample)):
        raise SopdError("holds no tensor: it has no rows of data")
    return Layout(separator, width, skip, header, sample)


def notes_start(lines: dict[int, str], separator: str | None, width: int) -> int | None:
    """The position of the notes below a table, if any. `lines` are the last that hold anything.

    A row that was cut short, or has only gaps, must not pass for a note. So notes are set off by an
    empty row, or say what they are, or are words below a row that begins with a number.
    """
    start, quotes = None, 0
    for position, before in pairwise(reversed(lines)):
        row, above = _cells(lines[position], separator), _cells(lines[before], separator)
        is_whole = len(row) >= width and not any(row[width:])
        if not _is_comment(row, width) and (
            (is_whole and any(row[min(2, width - 1) :])) or _numbers_in(row) > 2
        ):
            return start
        quotes += lines[position].count('"')
        is_set_off = position > before + 1 and before - 1 in lines
        is_foreign = _numbers_in(above[:1]) and not _numbers_in(row)
        is_word = any_number(row[0]) is None and not row[0].startswith(COMMENTS)
        if is_word and not quotes % 2 and (is_set_off or is_foreign or _NOTE.match(row[0])):
            start = position
    return None


def filled_lines(lines: Iterable[str], start: int = 0) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their positions."""
    return ((p, line.rstrip("\n")) for p, line in enumerate(lines, start) if _CONTENT.search(line))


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


def _unwrapped(lines: dict[int, str]) -> dict[int, str]:
    """Joins the lines of a row whose quoted cells hold line breaks, as wrapped headings do."""
    lines = dict(lines)
    odd = [position for position, line in lines.items() if line.count('"') % 2]
    for first, last in zip(odd[::2], odd[1::2], strict=False):
        if _OPEN_QUOTE.search(lines[first]):
            rest = [lines.pop(position) for position in list(lines) if first < position <= last]
            lines[first] += "\n" * (last - first) + " ".join(rest)
    return lines


def _refuse_ragged_triangle(rows: list[Row]) -> None:
    """Its short rows would pass for titles."""
    steps = {len(after) - len(before) for before, after in pairwise(rows)}
    if len(rows) > 2 and steps in ({1}, {-1}) and all(_numbers_in(row[-1:]) for row in rows[-3:]):
        raise SopdError(
            "is a triangle whose rows differ in length; save the whole square, with its diagonal, "
            "as R's as.matrix or SciPy's squareform gives it, or with NA in the other half"
        )


def _with_one_margin(rows: dict[int, Row], width: int) -> dict[int, Row]:
    """Some programs end the header with a separator and not the data, or the other way round."""
    if not any(row[-1] for row in rows.values() if len(row) == width):
        return {p: [*row, ""] if len(row) == width - 1 else row for p, row in rows.items()}
    return {p: row if any(row[width:]) else row[:width] for p, row in rows.items()}


def _cells(line: str, separator: str | None) -> Row:
    return [tidy(cell) for cell in next(split_rows([line], separator))]


def _find_separator(lines: list[str]) -> tuple[str | None, int]:
    """The separator that gives most lines one width, and that width."""

    def agreement(separator: str | None) -> tuple[int, int]:
        present = [line for line in lines if (separator or "") in line]
        if separator == ",":
            present = [line for line in present if not _has_spaced_decimals(line)]
        widths = Counter(len(next(split_rows([line], separator))) for line in present)
        votes = [(count, width) for width, count in widths.items() if width > 1 or not separator]
        count, width = max(votes, default=(0, 1))
        # An instrument's settings may have more lines than its table, but fewer cells.
        wider = [(own, n) for n, own in votes if separator and n > 2 and n * own > count * width]
        return count, max(wider, default=[width])[0]

    votes = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=lambda separator: votes[separator][0])
    spaced_count, spaced_width = agreement(None)
    if 2 * votes[best][0] > spaced_count:
        return best, votes[best][1]
    return None, spaced_width


def _has_spaced_decimals(line: str) -> bool:
    """As `1,5 2,25` has, whose commas separate nothing."""
    words = (word for word in line.split() if "," in word.strip(","))
    return sum(parse_number(word, ",") is not None for word in words) > 1


def _find_header(
    lines: dict[int, str], rows: dict[int, Row], start: int, separator: str | None, stated: str
) -> tuple[Row | None, int]:
    """The header, if there is one, and the position after it. `rows` are those of full width."""
    corner = start - (start in rows)  # the line that would be a header one cell short
    body = [row for p, row in rows.items() if p > corner]
    if body and _lacks_corner(lines.get(corner, ""), separator, body, stated):
        return ["", *_cells(lines[corner], separator)], corner + 1
    if start not in rows:
        return None, start
    row, *below = body
    if stated not in ("plain", "long") and (depth := _numbered_levels(body)):
        if stated in ("auto", "matrix"):
            raise SopdError(
                f"its first {depth} rows look like the levels of a pandas MultiIndex; give "
                "--layout headed for a matrix below them, or plain if they are data; for a "
                "tensor, stack the levels in pandas and save that"
            )
        stated = "headed" if stated == NO_OPTION else stated
        return header_of(row, below, stated), [p for p in rows if p >= start][depth]
    following = next((line for p, line in lines.items() if p > start), '"')
    if stated in ("auto", "matrix", NO_OPTION) and _quotes_names(lines[start], following):
        stated = "headed"
    units = list(takewhile(lambda p: _are_units(rows[p], body[-1]), (p for p in rows if p > start)))
    if header := header_of(row, below[len(units) :], stated):
        return header, max([start, *units]) + 1
    above = next((lines[p] for p in reversed(lines) if p < start), "")
    names = _cells(above[1:], separator) if above.startswith(COMMENTS) else []  # numpy.savetxt's
    return header_of(names, body, "long") if len(names) == len(row) else None, start


def _numbered_levels(rows: list[Row]) -> int:
    """How many rows cross their labels, as `0,0,1,1` above `0,1,0,1`, if some are numbers."""
    for depth, corner in product(range(2, min(len(rows), 4)), range(3)):
        levels = [row[corner:] for row in rows[:depth]]
        labels = list(map(dict.fromkeys, levels))
        is_grid = min(map(len, labels)) > 1 and math.prod(map(len, labels)) == len(levels[0])
        if is_grid and list(zip(*levels, strict=True)) == list(product(*labels)):
            is_chance = max(map(len, labels)) == 2 and not mostly_fractions(rows[depth][corner:])
            return depth * (any(map(_numbers_in, levels)) and not (is_chance and rows[0][0]))
    return 0


def _are_units(row: Row, data: Row) -> bool:
    """Whether a row has only words, each above a number. `<LOD` and `5%` are spoilt values."""
    words = [i for i, cell in enumerate(row) if cell]
    return len(words) > 1 and all(
        not re.match(r"[<>#]|\W*\d[\d\W]*$", row[i])
        and (any_number(row[i]) is None or row[i] in DASHES)
        and any_number(data[i]) is not None
        for i in words
    )


def _first_row(rows: dict[int, Row], regular: list[Row], width: int) -> int:
    """The position of the table's first row, below any titles and comments."""
    usual = [i for i in range(width) if 2 * sum(bool(row[i]) for row in regular) > len(regular)]

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row if cell]
        is_alone = len(filled) == 1 and any(sum(map(bool, other)) > 1 for other in regular)
        if len(row) == width and all(row[i] for i in usual[1:]) and (usual[1:] or not is_alone):
            return False
        is_overfull = len(row) > width > 2 and _numbers_in(row[1 - width :]) == width - 1
        return not filled or (any_number(filled[0]) is None and not is_overfull)

    body = [p for p, row in rows.items() if not is_title(row) and not _is_comment(row, width)]
    start, *later = body or [p for p, row in rows.items() if _numbers_in(row)] or [0]
    is_lone = later and sum(map(bool, rows[start])) == 1 < len(usual)
    if is_lone and (len(rows[start]) < width - 1 or not _numbers_in(rows[later[0]])):
        return later[0]  # below a title that is a number, such as a year or the count of rows
    for above in [p for p in reversed(rows) if p < start]:  # rows with gaps look like titles
        row, first = rows[above], rows[start]
        if len(row) != width or _is_comment(row, width) or not _numbers_in(first):
            break
        is_named = any_number(next(filter(None, first))) is None
        tops_triangle = _numbers_in(first) == 1 and not any(other[-1] for other in regular)
        corner = max(len(list(takewhile(not_, row))), 1)  # wider above pandas' MultiIndex
        is_full = sum(map(bool, row)) >= max(2, len(usual) - corner)
        if not (is_full or (is_named and (_numbers_in(row) or tops_triangle))):
            break
        start = above
    return start


def _numbers_in(row: Row) -> int:
    return sum(any_number(cell) is not None for cell in row if cell)


def _quotes_names(line: str, following: str) -> bool:
    """R puts quotes around names even if they are numbers, and none around values."""
    line, following = (text.strip("".join(SEPARATORS)) for text in (line, following))
    return bool(_QUOTED.fullmatch(line)) and not following.endswith('"')


def _lacks_corner(line: str, separator: str | None, rows: list[Row], stated: str) -> bool:
    """Whether a line names every column but the first, as R writes it, and is no title."""
    names, (first, *below) = _cells(line, separator), rows
    if not len(names) == len(first) - 1 > 1 or not all(names) or line.startswith(COMMENTS):
        return False
    if all(any_number(cell) is None for cell in first[1:]) and header_of(first, below):
        return False
    leading = [row[0] for row in rows]
    is_counted = first[0].isdecimal() and leading == [
        str(int(first[0]) + n) for n in range(len(rows))
    ]
    names_rows = separator or is_counted or not mostly_numbers(leading)
    return line.startswith('"') or bool(names_rows and header_of(["", *names], below, stated))


def _is_comment(row: Row, width: int) -> bool:
    return row[0].startswith(COMMENTS) and (row[0][1:2] in ("", " ") or len(row) != width)
