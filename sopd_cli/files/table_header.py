"""Telling a row of names from a row of data, even where the names are numbers."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.table_numbers import any_number, mostly_fractions, mostly_numbers

SAMPLE_COLUMNS = 200

type Row = list[str]


def is_header(row: Row, below: list[Row]) -> bool:
    row, *below = (cells[:SAMPLE_COLUMNS] for cells in (row, *below))
    if any_number(row[-1]) is None:  # tables that were strung together repeat their header
        below = [other for other in below if other != row] or below
    columns = list(zip(*below, strict=True))
    if not columns:
        return all(any_number(cell) is None for cell in row)
    numeric = [index for index, column in enumerate(columns) if mostly_numbers(column)]
    if any(row[i] in columns[i] for i in set(range(len(row))).difference(numeric) if row[i]):
        return False  # a name doesn't come back as a label
    words = sum(any_number(row[index]) is None for index in numeric)
    if 2 * words >= len(numeric) or _heads_a_series(row, columns):
        return True
    if len(row) > 2 and _are_names(row[1:]):  # numbers, such as wavelengths, years or identifiers
        if not row[0] and 0 in numeric:
            return _are_names(columns[0]) and _frames_a_matrix(row, below)
        if 0 not in numeric and row[0]:
            return _are_names(columns[0]) and _differs_from_data(row, below)
        if not row[0]:
            return _are_names(columns[0])
        if any_number(row[0]) is None:
            are_whole = all(map(str.isdecimal, [*row[1:], *columns[0]]))
            return _are_names(columns[0]) if are_whole else is_axis(row[1:]) and is_axis(columns[0])
    is_whole_axis = len(row) > 2 and all(map(str.isdecimal, row)) and is_axis(row)
    if is_whole_axis and all(map(mostly_fractions, columns)):
        return True
    counts_columns = len(row) > 1 and row == [str(index) for index in range(len(row))]
    is_no_data = len(row) > 5 and columns[0][:3] != ("1", "2", "3")  # as distances on a line are
    return counts_columns and (is_no_data or not any(cell.isdigit() for cell in below[0]))


def is_axis(cells: Iterable[str]) -> bool:
    values = [math.nan if (value := any_number(cell)) is None else value for cell in cells]
    steps = [after - before for before, after in pairwise(values)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _heads_a_series(row: Row, columns: Sequence[Sequence[str]]) -> bool:
    """pandas calls unnamed values 0, as in `,,0` and `from,to,0`."""
    if len(row) < 2 or row[-1] != "0" or any(any_number(c) is not None for c in row[:-1] if c):
        return False
    if len(row) == 2:
        return not row[0] and _are_names(columns[0])
    return all(map(all, columns[:-1])) and 2 * len(set(columns[-2])) <= len(columns[-2])


def _frames_a_matrix(row: Row, below: list[Row]) -> bool:
    """Whether the numbers beside and below an empty corner are names. It could also be a gap."""
    names, first = row[1:], [other[0] for other in below]
    cells = [cell for other in below for cell in other[1:]]
    are_whole = all(map(str.isdecimal, names))
    is_even = _is_even(_finite(names))
    if are_whole and (is_even or mostly_fractions(cells)):
        return True
    are_axes = is_axis(names) and is_axis(first)
    are_apart = are_whole and min(_finite(names), default=0) > max(_finite(cells), default=0)
    if any(other[index] for index, other in enumerate(below[: len(names)], 1)):
        are_names = are_axes or are_apart or (are_whole and names == first)
        is_unclear = are_whole and all(cells)
    else:  # the diagonal is empty, and the corner may be part of it
        are_names = are_axes and (is_even or are_apart)
        is_unclear = are_axes or are_apart
    if is_unclear and not are_names:
        raise SopdError(
            "its first row could be data or the columns' names; write a word in its empty first "
            "cell if they are names, or else NA"
        )
    return are_names


def _differs_from_data(row: Row, below: list[Row]) -> bool:
    """Whether a word and distinct numbers are a header, above named rows."""
    if len({re.sub("[0-9]+", "0", other[0]) for other in (row, *below)}) == 1:
        return False  # s1 above s2 and s3
    cells = [cell for other in below for cell in other[1:]]
    are_whole = all(map(str.isdecimal, row[1:]))
    if not is_axis(row[1:]):
        return are_whole and len(row) > 4 and mostly_fractions(cells)
    names, entries = _finite(row[1:]) or [math.nan], _finite(cells) or [math.inf]
    is_even = _is_even(names)
    if are_whole:
        is_within = min(entries) <= min(names) and max(names) <= max(entries)
        are_names, is_unclear = True, is_within and not (is_even or any(x % 1 for x in entries))
    else:
        is_apart = min(names) > max(entries) or max(names) < min(entries)
        are_names = len(names) > 3 and (is_even or is_apart)
        is_unclear = len(names) == 3 and is_even
    if is_unclear:
        raise SopdError(
            f"its first row, {shown(row[0])}, could be data or the columns' names; empty its first "
            "cell if they are names, or else put a row of names above it"
        )
    return are_names


def _are_names(cells: Sequence[str]) -> bool:
    return all(cells) and len(set(cells)) == len(cells)


def _is_even(values: list[float]) -> bool:
    return (
        len(values) > 2
        and len({round(after - before, 9) for before, after in pairwise(values)}) == 1
    )


def _finite(cells: Iterable[str]) -> list[float]:
    values = map(any_number, cells)
    return [value for value in values if value is not None and math.isfinite(value)]
