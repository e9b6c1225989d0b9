"""Long tables: a row for each entry, with its labels first and its value last."""

import math
import re
import unicodedata
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.files.container import check_order, shown
from sopd_cli.files.coordinates import Groups, from_coordinates, tied_modes
from sopd_cli.files.labels import given_labels, is_total
from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_cells import Column, Table, read_columns
from sopd_cli.files.table_layout import Layout
from sopd_cli.files.table_lines import SAMPLE_LINES
from sopd_cli.files.table_numbers import any_number, mostly_fractions
from sopd_cli.files.wide_table import melted
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.labels import as_number

FEW_LABELS = 5
_CHOOSE_COLUMNS = "name the columns to read with --columns, the values last"

# Words that tell the two ends of a pair apart. Without them, the ends' names are equal.
_ENDS = re.compile(
    r"(?<![a-z])(from|to|source|target|src|dst|sender|receiver|recipient|origin|destination|"
    r"ego|alter|head|tail|[abuvij])(?![a-z])|[^a-z]"
)
_QUOTES = str.maketrans("‘’“”–—", "''\"\"--")
VALUES = re.compile("(count|value|weight|amount|freq|frequency|score|rating)s?", re.IGNORECASE)
_TIMES = re.compile("year|month|week|day|date|timestamp|period|wave|layer", re.IGNORECASE)
# Dates that don't begin with their year, and the names of months and days.
_CALENDAR = re.compile(
    r"\d\d?[-./]\d\d?[-./]\d\d.*|\d\d?[-./]\d{4}|"
    r"(\d\d?\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember|day|sday|nesday|rsday|urday)?([\W\d]*)",
    re.IGNORECASE,
)


def values_last(layout: Layout, columns: list[int]) -> list[int]:
    """The values come last, unless the header calls another column by a name for values."""
    named = [i for i in columns if VALUES.fullmatch(layout.name(i)) and layout.is_numeric(i)]
    if not named or named[-1] == columns[-1]:
        return columns
    after = columns[columns.index(named[-1]) + 1 :]
    if all(re.fullmatch(r"L\d", layout.name(i)) for i in after):  # R's `melt` of a list
        return [i for i in columns if i != named[-1]] + named[-1:]
    if named == columns[:1]:
        first, last = layout.column(columns[0]), layout.column(columns[-1])
        is_mode = mostly_fractions(last) and len(set(last)) > len(set(first))  # as a frequency is
        return columns if is_mode and 2 * len(set(last)) > len(last) else columns[1:] + named
    title = layout.title(named[-1])
    raise SopdError(f"has more columns after its values, {title}; {_CHOOSE_COLUMNS}")


def read_wide_table(
    path: Path, layout: Layout, modes: list[int], numbers: list[int], options: ReadOptions
) -> Data:
    check_order(len(modes) + 1, options)
    table = read_columns(path, layout, numbers, modes, options.max_memory)
    table = melted(table, list(map(layout.name, numbers)))
    groups = _groups(table.columns, [*map(layout.name, modes), ""], options)
    return _assembled(table, groups, options)


def read_long_table(path: Path, layout: Layout, columns: list[int], options: ReadOptions) -> Data:
    modes, numbers = (columns, []) if options.count_rows else (columns[:-1], columns[-1:])
    if layout.sample[0][columns[-1]].endswith("}") and not layout.separator:
        raise SopdError(
            "has networkx's dictionaries for values; save it with write_weighted_edgelist, or "
            "with write_edgelist(data=False) and give --count-rows"
        )
    if numbers and not layout.is_numeric(numbers[0]):
        text = next(cell for cell in layout.column(columns[-1]) if any_number(cell) is None)
        raise SopdError(
            f"the values belong in the last column, but it holds {shown(text)}; write plain "
            "numbers, put the values last with --columns, or give --count-rows if there are none"
        )
    check_order(len(modes), options)
    table = read_columns(path, layout, numbers, modes, options.max_memory)
    cells = table.columns
    groups = _groups(cells, list(map(layout.name, modes)), options)
    if options.symmetry is None and not options.columns:
        _refuse_measurements(layout, modes, cells)
        if not any(0 in group for group in groups):
            _refuse_identifiers(layout, modes, cells[0])
    data = _assembled(table, groups, options)
    is_echoed = all(layout.name(i) in c.labels for i, c in zip(modes, cells, strict=True))
    if is_echoed and not VALUES.fullmatch(name := layout.name(columns[-1])):
        data.warnings.append(f"The row that ends in {shown(name)} was read as the header.")
    if numbers and not options.columns and _TIMES.fullmatch(layout.name(numbers[0])):
        data.warnings.append(
            f"The last column, {layout.title(numbers[0])}, was read as the values. "
            "If it is a mode, and each row counts as 1, give --count-rows."
        )
    return data


def _groups(cells: list[Column], names: list[str], options: ReadOptions) -> Groups:
    stated = tied_modes(len(cells), options)
    return stated if options.symmetry else _likely_groups(cells, names, options.each) or stated


def _assembled(table: Table, groups: Groups, options: ReadOptions) -> Data:
    cells = table.columns
    labels = given_labels(len(cells), options)
    alone = [[mode] for mode in range(len(cells)) if not any(mode in group for group in groups)]
    coordinates: list[Any] = [None] * len(cells)
    for group in groups + alone:
        given = next((labels[mode] for mode in group if mode in labels), None)
        shared = given or _ordered([label for mode in group for label in cells[mode].labels])
        positions = {label: position for position, label in enumerate(shared)}
        if len(positions) < len(shared):
            raise SopdError("--labels names a label twice; list each once")
        for mode in group:
            if unknown := [label for label in cells[mode].labels if label not in positions]:
                raise SopdError(f"has the label {shown(unknown[0])}; add it to the --labels file")
            renumbered = np.array([positions[label] for label in cells[mode].labels], np.int32)
            coordinates[mode], labels[mode] = renumbered[cells[mode].codes], shared
    shape = tuple(len(labels[mode]) for mode in range(len(cells)))
    weights = np.ones(len(table.values)) if options.count_rows else table.values[:, 0]
    data = from_coordinates(coordinates, weights, shape, groups, options, labels)
    data.warnings += table.warnings
    if totals := [label for column in cells for label in column.labels if is_total(label)]:
        data.warnings.append(f"Rows labelled {shown(totals[0])} were read as data like the others.")
    return data


def _refuse_measurements(layout: Layout, modes: list[int], cells: list[Column]) -> None:
    """Values that were taken for labels would give a vast tensor that is all but empty."""
    for index, column in zip(modes, cells, strict=True):
        if len(column.labels) <= max(len(column.codes) / 2, FEW_LABELS):
            continue
        numbers = [any_number(label) for label in column.labels[:SAMPLE_LINES]]
        if None not in numbers and any(number and number % 1 > 0 for number in numbers):
            raise SopdError(
                f"column {layout.title(index)} holds values, as the last does; if such columns "
                "are a mode, give a --symmetry with a letter for it, or else " + _CHOOSE_COLUMNS
            )


def _refuse_identifiers(layout: Layout, modes: list[int], first: Column) -> None:
    """A mode of the rows' own numbers would have one entry in each slice."""
    if len(modes) > 2 and len(first.labels) == len(first.codes) > FEW_LABELS:
        raise SopdError(
            f"column {layout.title(modes[0])} has another label in every row, as an identifier "
            f"does; {_CHOOSE_COLUMNS}, and add --layout matrix for a matrix"
        )


def _likely_groups(cells: list[Column], names: list[str], each: bool) -> Groups:
    """The columns that draw on one set of labels, where no spec says so.

    Two do if they are named as the ends of a pair and overlap, or if half the labels of one occur
    in the other. Numbers overlap by accident (user 3, month 3), so for them only names count.
    Where the rows fill a whole array, `i` and `j` name no pair.
    """
    sets = [set(column.labels) for column in cells]
    is_array = math.prod(map(len, sets)) == len(cells[0].codes)
    stems = [_ENDS.sub("", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()) for name in names]
    group_of = {mode: [mode] for mode in range(each, len(cells))}
    for first, second in combinations(group_of, 2):
        common = sets[first] & sets[second]
        namesakes = [
            mode for mode, stem in enumerate(stems) if names[mode] and stem == stems[first]
        ]
        is_pair = namesakes == [first, second]
        if all(as_number(label) is not None for label in common):
            is_shared = is_pair and bool(common) and not (is_array and names[first] == "i")
        else:
            smaller = min(len(sets[first]), len(sets[second]))
            is_shared = is_pair or 2 * len(common) >= smaller
        if is_shared and group_of[second] == [second]:
            group_of[first].append(second)
            group_of[second] = group_of[first]
    return [group for mode, group in group_of.items() if len(group) > 1 and group[0] == mode]


def _ordered(met: list[str]) -> list[str]:
    """Numbers by value and text as in a dictionary, so that the order of rows has no effect.

    Dates such as 01/02/2024 keep the order in which they were met, the only clue to their meaning.
    """
    labels = list(dict.fromkeys(met))
    numbers = {label: as_number(label) for label in labels}
    is_numeric = None not in numbers.values()
    keys: dict[str, Any] = numbers if is_numeric else {text: _natural(text) for text in labels}
    ordered = sorted(labels, key=keys.__getitem__)
    if len(set(keys.values())) < len(labels):
        twins = next(sorted(pair) for pair in pairwise(ordered) if keys[pair[0]] == keys[pair[1]])
        raise SopdError(
            f"has the labels {shown(twins[0])} and {shown(twins[1])}, which may be one; "
            "spell them alike, or list all labels with --labels to keep them apart"
        )
    return labels if not is_numeric and all(map(_CALENDAR.fullmatch, labels)) else ordered


def _natural(label: str) -> tuple[str, str]:
    """Puts `s2` before `s10`. Labels that differ only as typing does get the same key."""
    folded = unicodedata.normalize("NFKC", label).casefold().translate(_QUOTES).removesuffix(".")
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), folded), folded
