"""A text file as lines, and a line as cells."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from sopd_cli.errors import SopdError
from sopd_cli.files.labels import tidy
from sopd_cli.files.pipes import GZIP, first_bytes
from sopd_cli.files.table_header import Row
from sopd_cli.files.table_numbers import any_number, parse_number

SEPARATORS = ("\t", ";", ",", "|")  # in a tie, a comma is more likely a decimal mark
COMMENTS = ("#", "%")
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 2**16
MAX_LINE = 2**24
_CONTENT = re.compile(f'[^\\s"{"".join(SEPARATORS)}]')
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_OPEN_QUOTE = re.compile(f'(^|[{"".join(SEPARATORS)}])"[^"]*$')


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


def filled_lines(lines: Iterable[str], start: int = 0) -> Iterator[tuple[int, str]]:
    """The lines that hold anything, with their positions."""
    return ((p, line.rstrip("\n")) for p, line in enumerate(lines, start) if _CONTENT.search(line))


def unwrapped(lines: dict[int, str]) -> dict[int, str]:
    """Joins the lines of a row whose quoted cells hold line breaks, as wrapped headings do."""
    lines = dict(lines)
    odd = [position for position, line in lines.items() if line.count('"') % 2]
    for first, last in zip(odd[::2], odd[1::2], strict=False):
        if _OPEN_QUOTE.search(lines[first]):
            rest = [lines.pop(position) for position in list(lines) if first < position <= last]
            lines[first] += "\n" * (last - first) + " ".join(rest)
    return lines


def cells_of(line: str, separator: str | None) -> Row:
    return [tidy(cell) for cell in next(split_rows([line], separator))]


def find_separator(lines: list[str]) -> tuple[str | None, int]:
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


def numbers_in(row: Row) -> int:
    return sum(any_number(cell) is not None for cell in row if cell)


def is_comment(row: Row, width: int) -> bool:
    return row[0].startswith(COMMENTS) and (row[0][1:2] in ("", " ") or len(row) != width)
