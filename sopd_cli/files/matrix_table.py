"""Tables that are a matrix, with or without names for its rows and columns."""

import re
from pathlib import Path

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.labels import is_total
from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_cells import read_columns
from sopd_cli.files.table_layout import Layout
from sopd_cli.files.table_numbers import any_number
from sopd_cli.files.triangles import with_diagonal
from sopd_cli.tensors.data import Data

_IDENTIFIER = re.compile(r"(.*[ _.])?(id|key)|index|subject|participant|sample", re.IGNORECASE)


def read_matrix_table(path: Path, layout: Layout, columns: list[int], options: ReadOptions) -> Data:
    has_row_names = len(columns) > 1 and names_the_rows(layout, columns[0])
    named, columns = (columns[:1], columns[1:]) if has_row_names else ([], columns)
    spare = set() if options.columns else set(_blank_columns(layout, columns, has_row_names))
    columns = sorted({*columns, *spare}) if spare else columns
    table = read_columns(path, layout, columns, named, options.max_memory)
    values = table.values
    if empty := [n for n, i in enumerate(columns) if i in spare and np.isnan(values[:, n]).all()]:
        values, columns = np.delete(values, empty, axis=1), np.delete(columns, empty).tolist()
    data = Data(values, notes={"empty_rows": table.empty_rows})
    for names in table.columns:
        data.labels[0] = [names.labels[code] for code in names.codes.tolist()]
    if layout.header:
        data.labels[1] = [layout.header[index] for index in columns]
    if has_row_names:
        _refuse_totals([labels[-1] for labels in data.labels.values()])
    data = with_diagonal(data, layout)
    data.warnings += table.warnings
    return _aligned(_without_notes(data)) if len(data.labels) == 2 else data


def names_the_rows(layout: Layout, first: int) -> bool:
    corner = layout.name(first)
    is_word = is_headed_by_numbers(layout) and any_number(corner) is None
    return is_word or not layout.is_numeric(first) or bool(layout.header and not corner)


def is_headed_by_numbers(layout: Layout) -> bool:
    """As a matrix over wavelengths or years is, and a long table never."""
    names = [name for name in (layout.header or [])[layout.filled_columns()[0] + 1 :] if name]
    is_series = names == ["0"] and layout.width > 2  # pandas' `,,0`
    return bool(names) and not is_series and None not in map(any_number, names)


def begins_with_identifiers(data: Data, by_name: bool = False) -> bool:
    """Whether the first column is named so, or alone has rising whole numbers or even steps."""
    height, width = data.entries.shape
    if 0 in data.labels or width < 2:
        return False
    leading = data.entries[:, :2]
    are_whole = (np.floor(leading) == leading).all(axis=0)
    if 1 in data.labels and _IDENTIFIER.fullmatch(data.labels[1][0]):
        return bool(are_whole[0]) and len(np.unique(leading[:, 0])) == height
    with np.errstate(all="ignore"):
        steps = np.diff(leading, axis=0)
        are_even = (abs(steps / steps[:1] - 1) < 0.25).all(axis=0)
    rising = are_whole & (steps > 0).all(axis=0)
    is_oblong = 3 < height != width  # a square may hold distances
    return [True, False] in (rising.tolist(), are_even.tolist()) and is_oblong and not by_name


def is_unfolded(data: Data) -> bool:
    """Whether the columns are named as those of matrices side by side: `a.s1, b.s1, a.s2, b.s2`."""
    rows = data.labels.get(0, [])
    stems = [name.rpartition(".")[0] or name for name in data.labels.get(1, [])]
    copies = len(stems) // max(len(rows), 1)
    return len(rows) > 1 and copies > 1 and sorted(stems) == sorted(rows * copies)


def _blank_columns(layout: Layout, columns: list[int], has_row_names: bool) -> list[int]:
    """Margins and spacers, as far as the first rows tell. Values may yet come further down."""
    if layout.header:
        return [index for index in columns if layout.is_blank(index)]
    return [*range(0 if has_row_names else columns[0]), *range(columns[-1] + 1, layout.width)]


def _refuse_totals(last_labels: list[str]) -> None:
    for label in last_labels:
        if is_total(label) or last_labels == ["All", "All"]:  # pandas' margins
            raise SopdError(f"ends with {shown(label)}, which is no data; remove or rename it")


def _without_notes(data: Data) -> Data:
    """A spreadsheet pads a note below a square matrix to a row of gaps."""
    rows, size = data.labels[0], len(data.labels[1])
    if set(rows[:size]) == set(data.labels[1]) and np.isnan(data.entries[size:]).all():
        data.entries, data.labels[0] = data.entries[:size], rows[:size]
    return data


def _aligned(data: Data) -> Data:
    """A labelled matrix. Where rows and columns have the same names, they get the same order."""
    rows, columns = data.labels[0], data.labels[1]
    wanted = [name.casefold() for name in rows]
    positions = {name.casefold(): position for position, name in enumerate(columns)}
    if rows != columns and len(rows) == len(columns) and sorted(wanted) == sorted(positions):
        data.entries = data.entries[:, [positions[name] for name in wanted]]
        data.labels[1] = rows
    return data
