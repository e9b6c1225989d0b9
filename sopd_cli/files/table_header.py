"""Telling a row of names from a row of data, even where the names are numbers.

1. Words above numbers are names.
2. Numbers get points for the signs of names that they show and the rows below don't, and for a
   corner that suggests a header. `SURE` points make them names, and `UNSURE` makes us ask.
3. A row that is foreign to the others is never taken for data without asking, nor is a row that
   has peers among them taken for names.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.table_numbers import MISSING, any_number, mostly_fractions, mostly_numbers

SAMPLE_ROWS = 30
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
        is_new = points >= UNSURE and all(other[0] != row[0] for other in below)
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
    if not (corner and mostly_numbers(first) and any_number(corner) is not None):
        if not is_frame:
            return "headed", 0
        doubt = UNSURE * (names != first and _is_foreign(names, cells))
        return "headed", max(doubt, _frame_points(corner, names, first, cells))
    if _is_one_pattern(row, below) or (names != first and _has_one_diagonal([row, *below])):
        return "plain", 0
    is_symmetric = names == first and cells == _transposed(cells)
    points = 0 if is_symmetric else _signs(row, below)
    if not _is_ordered(row):
        points = min(points, SURE) - 1
    elif points == SURE:
        points -= not (_counts_from(0, row) or _are_years(row) or _above_fractions(row, below))
    if is_frame and not any(_finite([corner])) and (corner in first or corner not in names):
        if framed := _filler_points(corner, names, first, cells):
            return "framed", framed
        is_numbered = _is_even(names) and min(_finite(names)) in (0, 1) and _is_ordered(first)
        if is_numbered or (names != first and _is_foreign(names, cells)):
            points = max(points, UNSURE)
    return "headed", max(points, UNSURE * _is_foreign(row, below))


def _filler_points(corner: str, names: Row, first: Row, cells: list[Row]) -> int:
    """For a frame whose corner is 0 or NaN, as in an array, but also as in a table of distances."""
    columns = _transposed(cells)
    is_symmetric = names == first and cells == columns
    across, are_axes = _signs(names, cells), _is_ordered(names) and _is_ordered(first)
    points = min(across, _signs(first, columns))
    points += are_axes and (_is_even(names) or not is_symmetric)
    if not is_symmetric and _is_lone_axis(names, cells) and _is_lone_axis(first, columns):
        points += 1 + (len(names) > 3)
    if points >= SURE - (len(names) > 2) or (across >= SURE and not _is_ordered([corner, *names])):
        return max(points, UNSURE) if are_axes or names == first else UNSURE
    return 0


def _frame_points(corner: str, names: Row, first: Row, cells: list[Row]) -> int:
    """For distinct numbers beside a corner that is empty or a word, or above rows' names."""
    are_whole, are_axes = all(map(str.isdecimal, names)), _is_ordered(names) and _is_ordered(first)
    across = _signs(names, cells)
    if not mostly_numbers(first):
        if len({re.sub("[0-9]+", "0", name) for name in (corner, *first)}) == 1:
            return 0  # s1 above s2 and s3
        points = across + 1 + are_whole + _is_square(cells) if corner else SURE
        if points == UNSURE and _stands_out(_is_ordered, names, cells[:SAMPLE_ROWS]):
            entries = _finite(chain(*cells))
            points += not min(entries, default=0) <= max(_finite(names)) <= max(entries, default=0)
        return points
    if corner:  # as data, the row would be refused, and rightly for a spoilt value such as #REF!
        return SURE if are_whole or are_axes else UNSURE * corner.isalpha()
    # The corner could be a gap, most of all on a diagonal of gaps.
    has_diagonal = any(own[i] for i, own in enumerate(cells[: len(names)]))
    if names == first and has_diagonal and are_whole:
        return SURE
    if names == first and not has_diagonal and len(names) == 2 and across < 2:
        return 0  # as a frame, it would hold a single pair
    if names == first and not (has_diagonal or are_whole or _is_even(names)):
        is_measured = min(map(len, names)) > 4 and not _is_apart(names, cells)
        return UNSURE * (are_axes and not is_measured)  # distances from a line's end are in order
    across -= _is_ordered(names) and (are_whole or len(names) > 2)
    is_lone = has_diagonal and all(map(all, cells))
    return 1 + has_diagonal + (are_whole and (is_lone or across > 0)) + across + 2 * are_axes


def _has_peers(row: Row, below: list[Row]) -> bool:
    """Whether the data hold such a row too: with an intercept, a copy, or other even steps."""
    if len(row) < 6 and any(set(own) == {"1"} for own in zip(row, *below, strict=True)):
        return True
    corner, *names = row
    peers = [other[1:] for other in below if other[0] == corner or any_number(other[0]) is None]
    are_even = len(peers) > 1 and all(map(_is_even, peers)) and not _is_apart(names, peers)
    return bool(corner) and (names in peers or are_even)


def _is_foreign(names: Row, rows: list[Row]) -> bool:
    """Whether distinct numbers are an axis, top a whole square, are typed, or dwarf like rows."""
    values = _finite(names)
    if len(set(values)) < len(names) or len(rows) < 2:
        return False
    if _is_lone_axis(names, rows) or _is_square(rows) or _are_typed(names, rows):
        return True
    peaks = sorted(max(map(abs, own)) for row in rows[:SAMPLE_ROWS] if (own := _finite(row)))
    # Rows that differ in size among themselves, as ranked counts do, may have a far larger first.
    if len(peaks) < 3 or not (_are_whole(names) or (_is_ordered(names) and _is_narrow(names))):
        return False
    return min(values) > 5 * peaks[-1] > 0 and 2 * peaks[len(peaks) // 2] >= peaks[-1]


def _is_lone_axis(names: Row, rows: list[Row]) -> bool:
    """Whether this row alone has nearly even steps, as an instrument's wavelengths have."""

    def is_axis(cells: Row, ratio: float) -> bool:
        steps = [b - a for a, b in pairwise(_finite(cells))]
        if 2 * len(steps) < len(names) or min(steps) * max(steps) <= 0:
            return False
        return max(map(abs, steps)) <= ratio * min(map(abs, steps))

    if len(names) < 3 or not is_axis(names, 1.5 if len(names) > 5 else 1.25):
        return False
    is_rare = len(names) > 3 or (_is_narrow(names) and not _are_whole(names))  # or else by chance
    return is_rare and not any(is_axis(row, 2) for row in rows[:SAMPLE_ROWS])


def _are_typed(names: Row, rows: list[Row]) -> bool:
    """Whether short numbers rise above long fractions in no order, as doses above responses."""
    rows = rows[:SAMPLE_ROWS]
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


def _is_one_pattern(row: Row, below: list[Row]) -> bool:
    """Whether the row is of a piece with the rest: a range, a Toeplitz matrix, ratings or ranks."""
    has_axes = _is_even(row[1:]) and _is_even([other[0] for other in below])
    levels = set() if has_axes else set(_finite(chain(*below[:SAMPLE_ROWS])))
    is_scale = set(_finite(row)) <= levels and len(levels) <= max(len(row), SCALE_LEVELS)
    if len(row) < 3 or (is_scale and not _counts_from(0, row)):
        return is_scale
    shifts = (a[:-1] == b[1:] or a[1:] == b[:-1] for a, b in pairwise([row, *below]))
    return all(shifts) or _is_even([*row, *chain(*below[:2])])


def _signs(names: Row, rows: list[Row]) -> int:
    """The points for numbers that look like names. A rare sign counts for more."""
    rows = rows[:SAMPLE_ROWS]
    if len(set(_finite(names))) < len(names) or not (_is_ordered(names) or _are_whole(names)):
        return 0
    if len(entries := _finite(chain(*rows))) < 2:
        return 0
    span, is_long = max(entries) - min(entries), len(names) > 2
    levels = 30 if any(entry % 1 for entry in entries) else min(max(span + 1, 3), 200)
    rarity = (len(names) - 2) * math.log10(levels)  # of even steps among entries like these
    return (
        (_is_ordered(names) and (is_long or all(map(str.isdecimal, names))))
        + _stands_out(_is_even, names, rows) * ((rarity > 1.3) + (rarity > 2.3))
        + _stands_out(_are_years, names, rows)
        + _above_fractions(names, rows) * (3 if is_long else 1)
        + _is_apart(names, rows)
        + (2 if _counts_from(0, names) else is_long and _counts_from(1, names))
    )


def _is_apart(names: Row, rows: list[Row]) -> bool:
    values, entries = _finite(names), _finite(chain(*rows))
    if len(entries) < 3:
        return False
    low, high = min(entries), max(entries)
    gap, spread = max(min(values) - high, low - max(values)), max(values) - min(values)
    return gap > min(spread, high - low) or (len(names) > 3 and min(values) > high)


def _stands_out(test: Callable[[Row], bool], names: Row, rows: list[Row]) -> bool:
    if not test(names):
        return False
    filled = ([cell for cell in row if cell.lower() not in MISSING] for row in rows)
    rows = list(filter(None, filled))
    return 4 * sum(len(row) > 1 and test(row) for row in rows) <= len(rows)


def _above_fractions(names: Row, rows: list[Row]) -> bool:
    """Whether whole numbers stand above fractions, or as pandas writes them, 3 above 3.0."""
    rows = rows[:SAMPLE_ROWS]
    if any(cells.count(cells[0]) > 2 for cells in zip(names, *rows, strict=True)):
        return False  # one recurs in its column, as a design's intercept does
    if all(map(str.isdecimal, names)):
        marked = ["." in cell or "," in cell for cell in chain(*rows) if cell[-1:].isdecimal()]
        is_rare = _stands_out(lambda row: not re.search("[.,]", "".join(row)), names, rows)
        return is_rare and (2 * sum(marked) > len(marked) or _counts_from(0, names))
    return _are_whole(names) and mostly_fractions(chain(*rows)) and _is_apart(names, rows)


def _transposed(rows: list[Row]) -> list[Row]:
    return [list(column) for column in zip(*rows, strict=True)]


def _counts_from(start: int, cells: Row) -> bool:
    return cells == [str(start + index) for index in range(len(cells))]


def _are_names(cells: Sequence[str]) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _are_whole(cells: Row) -> bool:
    return all(value >= 0 and not value % 1 for value in _finite(cells))


def _are_years(cells: Row) -> bool:
    return all(cell.isdecimal() and 1900 <= float(cell) < 2100 for cell in cells)


def _is_ordered(cells: Row) -> bool:
    values = _finite(cells)
    return len(set(values)) == len(cells) and sorted(values) in (values, values[::-1])


def _is_narrow(cells: Row) -> bool:
    values = _finite(cells)
    return max(values) < 1.1 * min(values)


def _is_even(cells: Row) -> bool:
    values = _finite(cells)
    steps = {round(b - a, 9) for a, b in pairwise(values)}
    return len(values) > 2 and len(steps) == 1 and 0 not in steps


def _finite(cells: Iterable[str]) -> list[float]:
    values = map(any_number, cells)
    return [value for value in values if value is not None and math.isfinite(value)]
