"""Numbers as people and spreadsheets write them, with either decimal mark.

A table has one decimal mark. A number such as 0,5 or 1,234.5 shows which; 1,234 alone doesn't. If
no number shows it, the separator's own custom holds: commas go with semicolons, and points with
the rest. Where all the numbers go against that custom and could be thousands, we ask.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.files.container import shown

DASHES = {"-", "--", "---", "–", "—", "−"}  # gaps to some, and zeros to accountants
MISSING = {
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "#null!", "none", "missing"),
    *(".", "?", *DASHES),
}
WORDS = {**dict.fromkeys(MISSING, math.nan), "true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}

_MARKED = re.compile(r"[.,]\d")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}\s'’])\d{{3}}(\1\d{{3}})*(?=[{mark}]\d*$|$)")
    for mark, other in OTHER_MARK.items()
}


class BadCell(Exception):
    """A cell that can't be read. The caller knows its line."""

    def __init__(self, position: int, fault: str) -> None:
        super().__init__(fault)
        self.position = position


class NumberParser:
    def __init__(self, separator: str | None) -> None:
        self.custom = "," if separator == ";" else "."
        self.mark: str | None = None

    @property
    def converter(self) -> Callable[[str], float] | None:
        """What reads a plain cell and raises for any other, or None where NumPy's parser does."""
        if self.mark is None and self.custom == ",":
            return int
        return _with_decimal_comma if self.mark == "," else None

    def parse(self, cells: Sequence[str]) -> Array:
        self.mark = self.mark or self._find_mark(cells)
        mark = self.mark or self.custom
        text = "\0".join(cells)
        if cells and OTHER_MARK[mark] not in text:
            with suppress(ValueError):
                return np.array(text.replace(",", ".").split("\0"), float)
        values = {cell: parse_number(cell, mark) for cell in set(cells)}
        if None in values.values():
            position = next(index for index, cell in enumerate(cells) if values[cell] is None)
            raise BadCell(position, _complaint(cells[position], mark))
        return np.array([values[cell] for cell in cells], float)

    def _find_mark(self, cells: Sequence[str]) -> str | None:
        doubtful = None
        for position, cell in enumerate(cells):
            if not _MARKED.search(cell):
                continue
            if not _THOUSANDS.fullmatch(cell.strip()):
                return next((m for m in OTHER_MARK if parse_number(cell, m) is not None), None)
            if doubtful is None and self.custom not in cell:
                doubtful = position
        if doubtful is not None:
            raise BadCell(
                doubtful,
                f"{shown(cells[doubtful])} could hold a decimal mark or a thousands separator; "
                "save the table with commas between cells, decimal points and no such separators",
            )
        return None


def parse_number(cell: str, mark: str) -> float | None:
    """A cell's value, NaN for a gap, or None if it is no number."""
    text = cell.strip().lower().replace("−", "-")
    if text in WORDS:
        return WORDS[text]
    if grouped := _GROUPED[mark].match(text):
        text = re.sub(r"[^-\d]", "", grouped[0]) + text[grouped.end() :]
    try:
        return None if OTHER_MARK[mark] in text else float(text.replace(",", "."))
    except ValueError:
        return None


@lru_cache(maxsize=2**15)  # the first rows are judged many times over
def any_number(cell: str) -> float | None:
    """A cell's value under whichever decimal mark suits it."""
    value = parse_number(cell, ".")
    return parse_number(cell, ",") if value is None else value


def mostly_numbers(cells: Iterable[str]) -> bool:
    values = _first_values(cells)
    return 2 * sum(value is not None for value in values) >= len(values)


def mostly_fractions(cells: Iterable[str]) -> bool:
    values = _first_values(cells)
    return 2 * sum(value is not None and value % 1 > 0 for value in values) > len(values)


def _first_values(cells: Iterable[str]) -> list[float | None]:
    filled = (cell for cell in cells if cell.lower() not in MISSING)
    return list(map(any_number, islice(filled, 25)))


def _with_decimal_comma(cell: str) -> float:
    if "." in cell:
        raise ValueError("a point")
    return float(cell.replace(",", "."))


def _complaint(cell: str, mark: str) -> str:
    if any_number(cell) is not None:
        return f"{shown(cell)} lacks the others' decimal mark ({mark}); use one mark throughout"
    return f"{shown(cell)} is not a number; write a plain number, or NA for a gap"
