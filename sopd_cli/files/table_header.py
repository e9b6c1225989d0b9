"""Telling a row of names from a row of data, even where the names are numbers.

1. Words above numbers are names.
2. Numbers get points for the signs of names that they show and the rows below don't. The corner
   says which numbers to judge: the whole row, or a frame of the first row and the first column.
3. `SURE` points make them names, unless they have peers among the data. `UNSURE` points make us
   ask, and a row that is foreign to the others gets that many at least. The rest is data.
"""

import math
import re
from collections.abc import Callable, Iterable
from itertools import chain, pairwise

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.table_numbers import (
    DASHES,
    MISSING,
    any_number,
    mostly_fractions,
    mostly_numbers,
)

SAMPLE_COLUMNS = 200
SURE, UNSURE = 4, 3
SCALE_LEVELS = 7  # of a rating scale
NO_OPTION = "no option"  # the layout of a recording, a mask or a design, which nobody can state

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
    if points >= SURE and not _has_peers(row, below):
        return layout
    if stated == "long":  # only pandas heads such a table with numbers
        places = [tuple(other[:-1]) for other in below]
        is_spare = tuple(row[:-1]) in places and len(set(places)) == len(places)
        is_new = all(other[0] != row[0] for other in below)
        return "headed" if _counts_from(0, row) and (is_spare or is_new) else "plain"
    if points < UNSURE or (stated == NO_OPTION and _finite(row[:1])):
        return "plain"
    remedy = (
        "head the columns with words, above that row if it is data"
        if stated == NO_OPTION
        else "give --layout plain if it is data, headed if it is names, or framed if the first "
        "column is names too"
    )
    raise SopdError(
        f"its first row, {shown(' '.join(row).strip())}, could be data or the columns' names; "
        + remedy
    )


def _are_words(row: Row, below: list[Row]) -> bool:
    if not below:
        return all(any_number(cell) is None for cell in row)
    columns = _transposed(below)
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
    depth = next((n for n, cell in enumerate(row) if _finite([cell])), 0)  # of a MultiIndex
    if 1 < depth < len(row) - 1 and all(n in numeric or not row[n] for n in range(depth)):
        index = list(zip(*columns[:depth], strict=True))
        is_index = all(map(all, index)) and len(set(index)) == len(index)
        if is_index and 2 * len(set(columns[0])) <= len(index) and _is_ordered(row[depth:]):
            return True
    return 2 * len(words) >= len(numeric) or (len(numeric) < len(row) and _counts_from(0, row))


def _weigh_numbers(row: Row, below: list[Row]) -> tuple[str, int]:
    """The layout that a row of numbers would have as a header, and the points in its favour."""
    (corner, *names), first, cells = row, [r[0] for r in below], [r[1:] for r in below]
    is_frame = len(names) > 1 and _are_names(names) and _are_names(first)
    doubt = UNSURE * (is_frame and names != first and _is_foreign(names, cells))
    if is_frame and corner in DASHES and DASHES.isdisjoint(chain(*below)):  # so it is no gap
        return "framed", max(doubt, _frame_points(corner, names, first, cells))
    if not (corner and mostly_numbers(first) and any_number(corner) is not None):
        if is_frame:
            return "headed", max(doubt, _frame_points(corner, names, first, cells))
        return "headed", UNSURE * (
            mostly_numbers(first) and all(names) and _is_lone_axis(names, cells)
        )
    table, columns = [row, *below], _transposed(cells)
    is_flow = names != first and _has_one_diagonal(table) and not _is_foreign(first, columns)
    if (is_flow and not _is_even(row)) or _is_one_pattern(row, below):
        return "plain", 0
    points = 0 if table == _transposed(table) else _signs(row, below)
    if not _is_ordered(row):
        points = min(points, SURE) - 1
    elif points == SURE:
        points -= not (_counts_from(0, row) or _are_years(row))
    if is_frame and not any(_finite([corner])) and (corner in first or corner not in names):
        # An array's frame has 0 or NaN in its corner, but so has a table of distances.
        framed = min(across := _signs(names, cells), _signs(first, columns))
        if _is_ordered(names) and _is_ordered(first):
            framed += _is_even(names) or table != _transposed(table)
        if _is_lone_axis(names, cells) and _is_lone_axis(first, columns):
            framed += 1 + (len(names) > 3)
        if framed >= SURE - (len(names) > 2):
            return "framed", framed
        is_numbered = _is_even(names) and min(_finite(names)) in (0, 1)
        points = max(points, doubt, UNSURE * (is_numbered or across >= SURE))
    return "headed", max(points, UNSURE * _is_foreign(row, below))


def _frame_points(corner: str, names: Row, first: Row, cells: list[Row]) -> int:
    """For distinct numbers beside a corner that is empty or a word, or above rows' names."""
    are_whole, are_axes = all(map(str.isdecimal, names)), _is_ordered(names) and _is_ordered(first)
    across = _signs(names, cells)
    if not mostly_numbers(first):
        if len({re.sub("[0-9]+", "0", name) for name in (corner, *first)}) == 1:
            return 0  # s1 above s2 and s3
        points = across + 1 + are_whole + _is_square(cells) if corner else SURE
        if points == UNSURE and _stands_out(_is_ordered, names, cells):
            entries = _finite(chain(*cells))
            points += not min(entries, default=0) <= max(_finite(names)) <= max(entries, default=0)
        return points
    if corner:  # as data, the row would be refused, and rightly for a spoilt value such as #REF!
        return SURE if are_whole or are_axes else UNSURE * corner.isalpha()
    # The corner could be a gap, most of all on a diagonal of gaps.
    has_diagonal = any(own[i] for i, own in enumerate(cells[: len(names)]))
    if names == first and (has_diagonal or len(names) == 2):
        return SURE * has_diagonal  # without it, the frame would hold a single pair
    if names == first and not (are_whole or _is_even(names)):
        return UNSURE * (are_axes and min(map(len, names)) < 5)  # distances on a line are in order
    across -= _is_ordered(names) and (are_whole or len(names) > 2)
    is_telling = are_whole and (across > 0 or all(map(all, cells)))
    return 1 + has_diagonal + is_telling + across + 2 * are_axes


def _signs(names: Row, rows: list[Row]) -> int:
    """The points for numbers that look like names. A rare sign counts for more."""
    entries = _finite(chain(*rows))
    if len(set(_finite(names))) < len(names) or len(entries) < 2:
        return 0
    span, is_long = max(entries) - min(entries), len(names) > 2
    levels = 30 if any(entry % 1 for entry in entries) else min(max(span + 1, 3), 200)
    rarity = (len(names) - 2) * math.log10(levels)  # of even steps among entries like these
    return (
        (_is_ordered(names) and (is_long or all(map(str.isdecimal, names))))
        + _stands_out(_is_even, names, rows) * ((rarity > 1.3) + (rarity > 2.3))
        + _stands_out(_are_years, names, rows)
        + _above_fractions(names, rows) * (3 if is_long else 1)
        + (len(entries) > 2 and _is_apart(names, entries))
        + (2 if _counts_from(0, names) else is_long and _counts_from(1, names))
    )


def _is_one_pattern(row: Row, below: list[Row]) -> bool:
    """Whether the row is of a piece with the rest: a range, a Toeplitz matrix, ratings or ranks."""
    has_axes = _is_even(row[1:]) and _is_even([other[0] for other in below])
    levels = set() if has_axes else set(_finite(chain(*below)))
    is_scale = set(_finite(row)) <= levels and len(levels) <= max(len(row), SCALE_LEVELS)
    if len(row) < 3 or (is_scale and not _counts_from(0, row)):
        return is_scale
    shifts = (a[:-1] == b[1:] or a[1:] == b[:-1] for a, b in pairwise([row, *below]))
    return all(shifts) or _is_even([*row, *chain(*below[:2])])


def _has_peers(row: Row, below: list[Row]) -> bool:
    """Whether the data hold such a row too: with an intercept, a copy, or other even steps."""
    if len(row) < 6 and {"1"} in map(set, _transposed([row, *below])):
        return True
    corner, *names = row
    peers = [other[1:] for other in below if other[0] == corner or any_number(other[0]) is None]
    return bool(corner) and (names in peers or (len(peers) > 1 and all(map(_is_even, peers))))


def _is_foreign(names: Row, rows: list[Row]) -> bool:
    """Whether distinct numbers are an axis, top a whole square, are typed, or dwarf like rows."""
    values = _finite(names)
    if len(set(values)) < len(names) or len(rows) < 2:
        return False
    if _is_lone_axis(names, rows) or _is_square(rows) or _are_typed(names, rows):
        return True
    peaks = sorted(max(map(abs, own)) for row in rows if (own := _finite(row)))
    # Rows that differ in size among themselves, as ranked counts do, may have a far larger first.
    if len(peaks) < 3 or not (_are_whole(names) or (_is_ordered(names) and _is_narrow(names))):
        return False
    return min(values) > 5 * peaks[-1] > 0 and 2 * peaks[len(peaks) // 2] >= peaks[-1]


def _is_lone_axis(names: Row, rows: list[Row]) -> bool:
    """Whether this row alone has nearly even steps, as an instrument's wavelengths have."""
    if _step_ratio(names) > (1.5 if len(names) > 5 else 1.25):
        return False
    is_rare = len(names) > 3 or (_is_narrow(names) and not _are_whole(names))  # or else by chance
    fuller = (row for row in rows if 2 * len(_finite(row)) > len(row) + 1)
    return is_rare and all(_step_ratio(row) > 2 for row in fuller)


def _are_typed(names: Row, rows: list[Row]) -> bool:
    """Whether short numbers rise above long fractions in no order, as doses above responses."""
    lengths = sorted(map(len, chain(*rows)))
    is_short = len(names) > 2 and max(map(len, names)) < lengths[len(lengths) // 4]
    return is_short and mostly_fractions(chain(*rows)) and _stands_out(_is_ordered, names, rows)


def _is_square(rows: list[Row]) -> bool:
    """Whether the rows lack none of a triangle's, or of a table of distances or correlations."""
    size = len(rows[0])
    if len(rows) == size - 1 and not any([rows[0][1], *(row[-1] for row in rows)]):
        rows = [[""] * size, *rows]  # a triangle's empty row was skipped
    if not len(rows) == size > 2:
        return False
    lower = [rows[i][j] for i in range(size) for j in range(i)]
    upper = [rows[j][i] for i in range(size) for j in range(i)]
    return (lower == upper and _has_one_diagonal(rows)) or not (_finite(lower) and _finite(upper))


def _has_one_diagonal(rows: list[Row]) -> bool:
    return len(rows) == len(rows[0]) and len({row[i] for i, row in enumerate(rows)}) == 1


def _is_apart(names: Row, entries: list[float]) -> bool:
    values, low, high = _finite(names), min(entries), max(entries)
    gap, spread = max(min(values) - high, low - max(values)), max(values) - min(values)
    return gap > min(spread, high - low) or (len(names) > 3 and min(values) > high)


def _above_fractions(names: Row, rows: list[Row]) -> bool:
    """Whether whole numbers stand above fractions, or as pandas writes them, 3 above 3.0."""
    if any(own.count(own[0]) > 2 for own in _transposed([names, *rows])):
        return False  # one recurs in its column, as a design's intercept does
    cells = list(chain(*rows))
    if all(map(str.isdecimal, names)):
        marked = ["." in cell or "," in cell for cell in cells if cell[-1:].isdecimal()]
        return 2 * sum(marked) > len(marked)
    return _are_whole(names) and mostly_fractions(cells) and _is_apart(names, _finite(cells))


def _stands_out(test: Callable[[Row], bool], names: Row, rows: list[Row]) -> bool:
    """Whether the names pass a test that at most a quarter of the rows do."""
    rows = [own for row in rows if (own := [cell for cell in row if cell.lower() not in MISSING])]
    return test(names) and 4 * sum(len(row) > 1 and test(row) for row in rows) <= len(rows)


def _step_ratio(cells: Row) -> float:
    """The largest step over the smallest, for three or more numbers that only rise or only fall."""
    steps = [b - a for a, b in pairwise(_finite(cells))]
    if len(steps) < 2 or min(steps) * max(steps) <= 0:
        return math.inf
    return max(map(abs, steps)) / min(map(abs, steps))


def _is_even(cells: Row) -> bool:
    return math.isclose(_step_ratio(cells), 1)


def _is_ordered(cells: Row) -> bool:
    values = _finite(cells)
    return len(set(values)) == len(cells) and sorted(values) in (values, values[::-1])


def _is_narrow(cells: Row) -> bool:
    return max(_finite(cells)) < 1.1 * min(_finite(cells))


def _counts_from(start: int, cells: Row) -> bool:
    return cells == [str(start + index) for index in range(len(cells))]


def _are_names(cells: Row) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _are_whole(cells: Row) -> bool:
    return all(value >= 0 and not value % 1 for value in _finite(cells))


def _are_years(cells: Row) -> bool:
    return all(cell.isdecimal() and 1900 <= float(cell) < 2100 for cell in cells)


def _transposed(rows: list[Row]) -> list[Row]:
    return [list(column) for column in zip(*rows, strict=True)]


def _finite(cells: Iterable[str]) -> list[float]:
    return [x for x in map(any_number, cells) if x is not None and math.isfinite(x)]
