"""Reading a table's columns, a block of lines at a time.

NumPy's parser takes a clean block. Any other goes through the `csv` module, which copes with
empty rows, gaps and decimal commas, and can name the line that is at fault.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.labels import tidy
from sopd_cli.files.table_edges import notes_start
from sopd_cli.files.table_header import Row
from sopd_cli.files.table_layout import Layout
from sopd_cli.files.table_lines import COMMENTS, filled_lines, open_text, read_line, split_rows
from sopd_cli.files.table_numbers import DASHES, BadCell, NumberParser, any_number
from sopd_cli.files.triangles import is_diagonal_or_triangle
from sopd_cli.machine import require_memory

BLOCK_CHARACTERS = 2**18
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])$", re.IGNORECASE)  # a cell, not a comment
WORKING_COPIES = 3  # of the parsed columns, while they are joined and sorted


@dataclass
class Column:
    """Text, as each row's position in a list of the distinct labels."""

    codes: Array
    labels: list[str]


@dataclass
class Table:
    values: Array
    columns: list[Column]
    empty_rows: list[int]  # each as the count of rows above it; a blank line is none
    warnings: list[str]


def read_columns(
    path: Path, layout: Layout, numbers: list[int], labels: list[int], max_memory: int | None
) -> Table:
    """The columns `numbers` as one matrix, and each of the columns `labels`."""
    parser = _BlockParser(layout, numbers, labels)
    warnings: list[str] = []
    blocks, nbytes = [], 0
    for first_line, text in _without_notes(text_blocks(path, layout.skip), layout, warnings):
        blocks.append(parser.parse(text, first_line))
        parser.rows_read += len(blocks[-1][0])
        nbytes += sum(array.nbytes for array in blocks[-1])
        require_memory(WORKING_COPIES * nbytes, "the first part of this table", max_memory)
    if not nbytes:
        raise SopdError("holds no tensor: it has no rows of data")
    values, *codes = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    if parser.first_dash and not is_diagonal_or_triangle(np.isnan(values)):
        raise parser.first_dash
    columns = list(map(_CodeBook.column, parser.books, codes, strict=True))
    return Table(values, columns, parser.empty_rows, warnings)


def text_blocks(path: Path, skip: int) -> Iterator[tuple[int, str]]:
    """Whole lines, with the number of the first. A block doesn't end inside quotes."""
    with open_text(path) as file:
        for _ in range(skip):
            read_line(file)
        first_line = skip + 1
        while text := file.read(BLOCK_CHARACTERS) + read_line(file):
            for _ in range(100):
                if '"' not in text or text.count('"') % 2 == 0:
                    break
                text += read_line(file)
            yield first_line, text
            first_line += text.count("\n")


def _without_notes(
    blocks: Iterator[tuple[int, str]], layout: Layout, warnings: list[str]
) -> Iterator[tuple[int, str]]:
    """The last block may be short, so notes are sought in the last two."""
    held = list(islice(blocks, 2))
    for block in blocks:
        yield held.pop(0)
        held.append(block)
    for first_line, _ in held[:1]:
        text = "".join(own for _, own in held)
        lines = text.split("\n")
        filled = dict(filled_lines(lines, first_line))
        start = notes_start(filled, layout.separator, layout.width)
        if start and not layout.has_rows_like(filled[start]):
            warnings.append(
                f"Left out as notes: line {start} ({shown(filled[start])}) and all below. "
                "If they are data, write NA for their gaps."
            )
            text = "\n".join([*lines[: start - first_line], ""])
        yield first_line, text


class _CodeBook(dict[str, int]):
    """Gives each cell the code of its tidy label."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        label = tidy(cell)
        if not label:
            raise ValueError("an empty label")
        self[cell] = code = self.codes.setdefault(label, len(self.codes))
        return code

    def column(self, codes: Array) -> Column:
        """Leaves out labels that were met only in a block that had to be parsed again."""
        used = np.bincount(codes, minlength=len(self.codes)) > 0
        labels = list(compress(self.codes, used.tolist()))
        return Column(codes if used.all() else (np.cumsum(used) - 1)[codes], labels)


def _not_data(row: Row, numbers: list[int]) -> str | None:
    """The complaint about a row with words for all its values, which no mended cell would cure."""
    cells = [row[index].strip() for index in numbers if row[index].strip()]
    if any(re.match(r"[-+−<>#$€£.]*\d|#", cell) or any_number(cell) is not None for cell in cells):
        return None
    return (
        f"{shown(cells[0])} is not a number, and the line holds none; remove the line if it is "
        "units, a heading or a note, or else write a number, or NA for a gap"
    )


class _BlockParser:
    def __init__(self, layout: Layout, numbers: list[int], labels: list[int]) -> None:
        self.layout, self.numbers, self.labels = layout, numbers, labels
        self.rows_read = 0
        self.empty_rows: list[int] = []
        self.first_dash: SopdError | None = None
        self.books = [_CodeBook() for _ in labels]
        self.number_parser = NumberParser(layout.separator)
        self.converters: dict[Any, Callable[[str], float]] = {
            i: book.__getitem__ for i, book in zip(labels, self.books, strict=True)
        }
        blank = [index for index in numbers if layout.sample and layout.is_blank(index)]
        self.gaps = dict.fromkeys(blank, {"": np.nan}.__getitem__)  # or NumPy's parser would refuse
        unused = set(range(layout.width)).difference(numbers, labels)
        self.converters |= dict.fromkeys(unused, len)  # `usecols` would let a ragged row pass

    def parse(self, text: str, first_line: int) -> list[Array]:
        # NumPy takes a quote after a space as part of the label.
        if not text.isspace() and (self.layout.separator is None or ' "' not in text):
            with suppress(ValueError):
                return self._parse_clean(text)
        rows, line_numbers = self._rows(text, first_line)
        try:
            cells = [row[index] for row in rows for index in self.numbers]
            values = self.number_parser.parse(cells).reshape(len(rows), len(self.numbers))
        except BadCell as fault:
            row, position = divmod(fault.position, len(self.numbers))
            cause = _not_data(rows[row], self.numbers) or str(fault)
            raise self._error(line_numbers[row], self.numbers[position], cause) from None
        if not (self.first_dash or DASHES.isdisjoint(map(str.strip, cells))):
            place = next(n for n, cell in enumerate(cells) if cell.strip() in DASHES)
            row, position = divmod(place, len(self.numbers))
            cause = "a dash could be a gap or a zero; replace the dashes with NA or with 0"
            self.first_dash = self._error(line_numbers[row], self.numbers[position], cause)
        return [values, *(self._codes(rows, line_numbers, index) for index in self.labels)]

    def _parse_clean(self, text: str) -> list[Array]:
        converters = self.converters
        if converter := self.number_parser.converter:
            converters = converters | dict.fromkeys(self.numbers, converter)
        table = np.loadtxt(
            StringIO(text),
            delimiter=self.layout.separator,
            comments=None,
            quotechar='"',
            converters=converters | self.gaps,
            ndmin=2,
        )
        if table.shape[1] != self.layout.width:
            raise ValueError("another width")
        values = table.take(self.numbers, axis=1)
        if self.number_parser.mark is None and (values > np.floor(values)).any():
            self.number_parser.mark = "."
        return [values, *(table[:, index].astype(np.int32) for index in self.labels)]

    def _rows(self, text: str, first_line: int) -> tuple[list[Row], list[int]]:
        width, rows, line_numbers = self.layout.width, [], []
        reader = split_rows(StringIO(text), self.layout.separator)
        following = first_line
        try:
            for row in reader:
                line = following
                following = first_line + getattr(reader, "line_num", line - first_line + 1)
                is_regular = len(row) == width and row[0][:1] not in "#% \t"
                if is_regular or self._is_data(row, line):
                    rows.append(row)
                    line_numbers.append(line)
                elif len(row) >= width and not "".join(row).strip():
                    self.empty_rows.append(self.rows_read + len(rows))
        except csv.Error as error:
            raise SopdError(f"line {following}: {error}; look for a stray quote") from None
        return rows, line_numbers

    def _is_data(self, row: Row, line: int) -> bool:
        """False for an empty row or a comment. A label may begin with a comment's sign."""
        width = self.layout.width
        if not "".join(row).strip():
            return False
        is_whole = len(row) >= width and not "".join(row[width:]).strip()
        is_marked = row[0].lstrip().startswith(COMMENTS) and not SPREADSHEET_ERROR.match(row[0])
        if is_marked and not (is_whole and 0 not in self.numbers and self._is_filled(row)):
            return False
        if not is_whole:
            text = shown((self.layout.separator or " ").join(row))
            remedy = "fill it up, or remove it if it is a note or a heading"
            if len(row) > width:
                remedy = "mend or remove it, and put quotes around a cell that holds the separator"
            raise SopdError(
                f"line {line} has {len(row)} cells where the others have {width} ({text}); {remedy}"
            )
        return True

    def _is_filled(self, row: Row) -> bool:
        """Whether a row has every cell, or its labels and numbers with gaps between."""
        values = [any_number(row[index]) for index in self.numbers if row[index]]
        has_gaps = all(row[index] for index in self.labels) and bool(values) and None not in values
        return has_gaps or all(row[: self.layout.width])

    def _codes(self, rows: list[Row], line_numbers: list[int], index: int) -> Array:
        cells = [row[index] for row in rows]
        try:
            return np.fromiter(map(self.converters[index], cells), np.int32, len(cells))
        except ValueError:
            row = next(position for position, cell in enumerate(cells) if not tidy(cell))
            fault = "the label is empty; fill it in, or remove the row if it is a total or a note"
            raise self._error(line_numbers[row], index, fault) from None

    def _error(self, line: int, index: int, fault: str) -> SopdError:
        return SopdError(f"line {line}, column {self.layout.title(index)}: {fault}")
