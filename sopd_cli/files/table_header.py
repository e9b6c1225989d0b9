"""Telling a row of names from a row of data, even where the names are numbers.

Words above numbers are names. Numbers get points for the signs of names that they show, and for
a corner that suggests a header. `SURE` points make them names, and one fewer makes us ask.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.table_numbers import any_number, mostly_fractions, mostly_numbers

SAMPLE_ROWS = 30
SAMPLE_COLUMNS = 200
SURE = 4

type Row = list[str]


def header_of(row: Row, below: list[Row], layout: str = "auto") -> Row | None:
    """The columns' names, if `row` holds them. The corner of a frame is emptied."""
    if any_number(row[-1]) is None:  # tables that were strung together repeat their header
        below = [other for other in below if other != row] or below
    filled = [i for i in range(len(row)) if any(cells[i] for cells in (row, *below))] or [0]
    if layout not in ("headed", "framed"):
        inside = slice(filled[0], min(filled[-1] + 1, filled[0] + SAMPLE_COLUMNS))
        layout = _guess_layout(row[inside], [other[inside] for other in below], layout)
    if layout == "framed":
        return [*row[: filled[0]], "", *row[filled[0] + 1 :]]
    return row if layout == "headed" else None


def _guess_layout(row: Row, below: list[Row], stated: str) -> str:
    if _are_words(row, below):
        return "headed"
    if stated == "plain" or not below or len(row) < 2:
        return "plain"
    layout, points = _weigh_numbers(row, below)
    peers = [other[1:] for other in below if other[0] == row[0] or any_number(other[0]) is None]
    if row[0] and row[1:] in peers:
        points = min(points, SURE - 1)  # the data hold such rows too
    if points == SURE - 1 and stated == "long":  # only pandas heads such a table with numbers
        is_header = _counts_from(0, row) and all(other[0] != row[0] for other in below)
        return "headed" if is_header else "plain"
    if points == SURE - 1:
        raise SopdError(
            f"its first row, {shown(' '.join(row).strip())}, could be data or the columns' names; "
            "give --layout plain if it is data, headed if it is names, or framed if the first "
            "column is names too; or else head the columns with words"
        )
    return layout if points >= SURE else "plain"


def _are_words(row: Row, below: list[Row]) -> bool:
    if not below:
        return all(any_number(cell) is None for cell in row)
    columns = list(zip(*below, strict=True))
    numeric = [i for i, column in enumerate(columns) if mostly_numbers(column)]
    words = [row[i] for i in numeric if any_number(row[i]) is None]
    if any(row[i] in columns[i] for i in set(range(len(row))).difference(numeric) if row[i]):
        # It shares a label with the data, so it may be data with a spoilt value, such as #DIV/0!
        return _are_names(row) and 0 < sum(word[0].isalpha() for word in words) == len(numeric)
    if len(row) > 1 and row[-1] == "0" and not _finite(row[:-1]):  # pandas' name for any values
        if len(row) == 2:
            return not row[0] and _are_names(columns[0])
        if all(map(all, columns[:-1])) and 2 * len(set(columns[-2])) <= len(below):
            return True
    return 2 * len(words) >= len(numeric) or (len(numeric) < len(row) and _counts_from(0, row))


def _weigh_numbers(row: Row, below: list[Row]) -> tuple[str, int]:
    """The layout that a row of numbers would have as a header, and the points in its favour."""
    (corner, *names), first, cells = row, [r[0] for r in below], [r[1:] for r in below]
    is_frame = len(names) > 1 and _are_names(names) and _are_names(first)
    are_whole, are_axes = all(map(str.isdecimal, names)), _is_ordered(names) and _is_ordered(first)
    across = _signs(names, cells)
    if not mostly_numbers(first):
        is_peer = len({re.sub("[0-9]+", "0", name) for name in (corner, *first)}) == 1  # s1, s2
        return "headed", (is_frame and not is_peer) * (across + 1 + are_whole if corner else SURE)
    if any_number(corner) is None:  # as data, the row would be refused
        return "headed", is_frame * SURE * (are_whole or are_axes)
    if not corner:  # it could be a gap, most of all on a diagonal of gaps
        has_diagonal = any(other[i] for i, other in enumerate(below[: len(names)], 1))
        across -= _is_ordered(names) and (are_whole or len(names) > 2)
        is_lone = has_diagonal and (names == first or all(map(all, cells)))
        start = 1 + has_diagonal + (are_whole and (is_lone or across > 0))
        return "headed", is_frame * (start + across + 2 * are_axes)

    shifts = (a[:-1] == b[1:] or a[1:] == b[:-1] for a, b in pairwise([row, *below]))
    if len(row) > 2 and (all(shifts) or _is_even([*row, *chain(*below[:2])])):
        return "plain", 0  # one pattern runs through it, as in a Toeplitz matrix or a range
    columns = [list(column) for column in zip(*cells, strict=True)]
    is_symmetric = names == first and cells == columns
    if is_frame and (any_number(corner) == 0 or corner.lower() == "nan"):
        points = min(across, _signs(first, columns)) + (
            are_axes and (_is_even(names) or not is_symmetric)
        )
        if points >= SURE - (len(names) > 2) or (across >= SURE and not _is_ordered(row)):
            return "framed", max(points, SURE - 1) if are_axes or names == first else SURE - 1
    points = 0 if is_symmetric else _signs(row, below)
    if not _is_ordered(row):
        return "headed", min(points, SURE) - 1
    is_typical = _counts_from(0, row) or _are_years(row) or _above_fractions(row, below)
    return "headed", points if is_typical or points > SURE else min(points, SURE - 1)


def _signs(names: Row, rows: list[Row]) -> int:
    """The points for numbers that look like names. A rare sign counts for more."""
    rows = rows[:SAMPLE_ROWS]
    values = _finite(names)
    if len(set(values)) < len(names) or not (_is_ordered(names) or _are_whole(names)):
        return 0
    if len(entries := _finite(chain(*rows))) < 2:
        return 0
    low, high, is_long = min(entries), max(entries), len(names) > 2
    gap, spread = max(min(values) - high, low - max(values)), max(values) - min(values)
    is_apart = gap > min(spread, high - low) or (len(names) > 3 and min(values) > high)
    levels = 30 if any(entry % 1 for entry in entries) else min(max(high - low + 1, 3), 200)
    rarity = (len(names) - 2) * math.log10(levels)  # of even steps among entries like these
    return (
        (_is_ordered(names) and (is_long or all(map(str.isdecimal, names))))
        + _stands_out(_is_even, names, rows) * ((rarity > 1.3) + (rarity > 2.3))
        + _stands_out(_are_years, names, rows)
        + _above_fractions(names, rows) * (3 if is_long else 1)
        + (is_apart and len(entries) > 2)
        + (2 if _counts_from(0, names) else is_long and _counts_from(1, names))
    )


def _stands_out(test: Callable[[Row], bool], names: Row, rows: list[Row]) -> bool:
    if not test(names):
        return False
    rows = [row for row in rows if any(map(str.isdecimal, "".join(row)))]  # not those of gaps
    return 4 * sum(map(test, rows)) <= len(rows)


def _above_fractions(names: Row, rows: list[Row]) -> bool:
    """Whether whole numbers stand above fractions, or as pandas writes them, 3 above 3.0."""
    rows = rows[:SAMPLE_ROWS]
    if all(map(str.isdecimal, names)):
        marked = ["." in cell or "," in cell for cell in chain(*rows) if cell[-1:].isdecimal()]
        is_rare = _stands_out(lambda row: not re.search("[.,]", "".join(row)), names, rows)
        return is_rare and (2 * sum(marked) > len(marked) or _counts_from(0, names))
    return _are_whole(names) and mostly_fractions(chain(*rows))


def _counts_from(start: int, cells: Row) -> bool:
    is_telling = len(cells) > 2 or all(map(str.isdecimal, cells))  # unlike a sine and its cosine
    return is_telling and _finite(cells) == list(range(start, start + len(cells)))


def _are_names(cells: Sequence[str]) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _are_whole(cells: Row) -> bool:
    return all(value >= 0 and not value % 1 for value in _finite(cells))


def _are_years(cells: Row) -> bool:
    return all(cell.isdecimal() and 1900 <= float(cell) < 2100 for cell in cells)


def _is_ordered(cells: Row) -> bool:
    values = _finite(cells)
    return len(set(values)) == len(cells) and sorted(values) in (values, values[::-1])


def _is_even(cells: Row) -> bool:
    values = _finite(cells)
    return len(values) > 2 and len({round(b - a, 9) for a, b in pairwise(values)}) == 1


def _finite(cells: Iterable[str]) -> list[float]:
    values = map(any_number, cells)
    return [value for value in values if value is not None and math.isfinite(value)]
