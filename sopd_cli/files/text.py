"""Text inputs: telling a `.tns` file, a long table and a plain matrix apart."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from sopd_cli.errors import SopdError
from sopd_cli.files.container import FLOAT, Container, Header, Variable
from sopd_cli.files.long_table import VALUES, read_long_table, read_wide_table, values_last
from sopd_cli.files.matrix_market import BANNER, market_variable
from sopd_cli.files.matrix_table import (
    begins_with_identifiers,
    is_headed_by_numbers,
    is_unfolded,
    names_the_rows,
    read_matrix_table,
)
from sopd_cli.files.sources import DEFAULTS, MATRIX_LAYOUTS, ReadOptions
from sopd_cli.files.stacked_table import block_height, unstacked
from sopd_cli.files.table_header import NO_OPTION
from sopd_cli.files.table_layout import Layout, find_layout, pick_columns
from sopd_cli.files.table_lines import COMMENTS, first_lines, open_text
from sopd_cli.files.table_numbers import any_number
from sopd_cli.files.tns import read_frostt, toolbox_variable
from sopd_cli.files.wide_table import count_label_columns
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import MAX_ORDER

BYTES_PER_CHARACTER = 6  # while a list of short numbers is parsed and sorted
COMPRESSION = 4


class TextFile(Container):
    is_text = True

    def variable(self, name: str) -> Variable | None:
        if name:
            return None
        options, lines = self.options, first_lines(self.path)
        if lines.get(0, "").startswith("# Created by Octave"):
            _require_one_matrix(self.path)
        if BANNER.match(lines.get(0, "")):
            self.is_text = False
            return market_variable(self.path, options)
        if variable := toolbox_variable(self.path, lines, options):
            self.is_text = False
            return variable
        if self.path.name.lower().endswith((".tns", ".tns.gz")) and not options.columns:
            rows = [line.split() for line in lines.values() if not line.startswith(COMMENTS)]
            is_plain = bool(rows) and None not in map(any_number, rows[0])
            layout = Layout(None, len(rows[0]), 0) if is_plain else find_layout(lines, "long")
            if options.layout not in MATRIX_LAYOUTS:
                return self._sized(partial(read_frostt, self.path, layout, options), listed=True)

        stated = NO_OPTION if self.expects_matrix else options.layout
        if stated == "auto" and (
            options.count_rows or options.mirror or options.unlisted == "missing"
        ):
            stated = "long"
        lists_entries = stated == "auto" and len(options.symmetry or "") > 2
        layout = find_layout(lines, "long" if lists_entries else stated)
        if options.columns:
            columns = pick_columns(options.columns, layout.header or [], layout.width)
        else:
            columns = layout.filled_columns()
        own = columns[1:] if _numbers_the_rows(layout, columns[0]) else columns
        has_values = any(VALUES.fullmatch(layout.name(i)) for i in columns)
        may_be_wide = stated in ("auto", "long") and not has_values
        if may_be_wide and (count := count_label_columns(layout, own, options)):
            load = partial(read_wide_table, self.path, layout, own[:count], own[count:], options)
            return self._sized(load, listed=True)
        if not (self._is_long(layout, columns) if stated == "auto" else stated == "long"):
            return self._sized(partial(self._read_matrix, layout, columns), listed=False)
        is_bare = layout.separator is None and not layout.header and not options.columns
        if is_bare and all(map(layout.is_numeric, columns)):
            return self._sized(partial(read_frostt, self.path, layout, options), listed=True)
        if not options.columns:
            columns = own if options.count_rows else values_last(layout, own)
        return self._sized(partial(self._read_long, layout, columns, stated), listed=True)

    def _sized(self, load: Callable[[], Data], listed: bool) -> Variable:
        characters = self.path.stat().st_size * (COMPRESSION if self.path.suffix == ".gz" else 1)
        return Variable(Header(None, FLOAT, BYTES_PER_CHARACTER * characters), load, listed)

    def _is_long(self, layout: Layout, columns: list[int]) -> bool:
        options = self.options
        if len(columns) > MAX_ORDER + 2:
            return False
        if not all(map(layout.is_numeric, columns[1:])):
            return True
        if is_headed_by_numbers(layout):
            is_unnamed = layout.header == list(map(str, range(layout.width)))  # by pandas
            is_listed = len(options.symmetry or "") > 2 or layout.fills_a_grid(columns[:-1])
            bare = replace(layout, header=None)
            return is_unnamed and is_listed and _lists_entries(bare, columns, options)
        if not names_the_rows(layout, columns[0]):
            is_open = options.order == 3 and not layout.fills_a_grid(columns[:-1])
            if is_open and block_height(self.path, layout.skip) == len(columns):
                return len(columns) == 4 and _lists_entries(layout, columns, DEFAULTS)
            return _lists_entries(layout, columns, options)
        names = layout.column(columns[0])
        is_square = set(names) <= set(layout.header or ())  # whose names may repeat
        if not is_square and len(set(names)) < len(names):
            return True
        is_numbered = _numbers_the_rows(layout, columns[0])
        return is_numbered and _lists_entries(layout, columns[1:], options)

    def _read_long(self, layout: Layout, columns: list[int], stated: str) -> Data:
        options = self.options
        data = read_long_table(self.path, layout, columns, options)
        is_guessed = stated == "auto" and not (options.symmetry or options.columns)
        are_counts = all(cell.isdecimal() for i in columns for cell in layout.column(i))
        is_evident = VALUES.fullmatch(layout.name(columns[-1])) or layout.fills_a_grid(columns[:-1])
        if is_guessed and are_counts and not is_evident:
            data.warnings.append(
                "These whole numbers were read as coordinates, with a value in the last column. "
                "If they are a matrix, give --layout matrix."
            )
        return data

    def _read_matrix(self, layout: Layout, columns: list[int]) -> Data:
        data = read_matrix_table(self.path, layout, columns, self.options)
        may_be_stack = not (self.expects_matrix or 0 in data.labels)
        if may_be_stack and (height := block_height(self.path, layout.skip)):
            data = unstacked(data, height, self.options)
        if self.options.columns or data.entries.ndim > 2:
            return data
        is_guessed = self.options.layout in ("auto", "matrix") and not layout.header
        first_row = data.entries[0].tolist()
        counts = len(first_row) > 2 and first_row == [*range(1, len(first_row) + 1)]
        if is_guessed and counts and not self.expects_matrix:
            data.warnings.append(
                "The first row counts from 1, and was read as data. "
                "If it numbers the columns, give --layout headed."
            )
        if is_unfolded(data):
            data.warnings.append(
                "The columns look like several matrices side by side, and were read as one. "
                "For a tensor, save a long table, as R's melt or pandas' stack makes it."
            )
        # A recording's times and a design's trend rise too, and --columns reaches no design.
        if begins_with_identifiers(data, by_name=self.expects_matrix):
            remedy = "give --layout framed" if layout.header else "leave it out with --columns 2-"
            data.notes["first_column"] = doubt = (
                "The first column looks like identifiers or an axis, and was read as data. "
                f"If it names the rows, {'clear its name' if self.expects_matrix else remedy}."
            )
            data.warnings.append(doubt)
        return data


def _numbers_the_rows(layout: Layout, first: int) -> bool:
    """Whether a column is the unnamed index that R and pandas write."""
    cells = layout.column(first)
    is_unnamed = [bool(name) for name in (layout.header or [])[first : first + 2]] == [False, True]
    # It begins anew where tables were strung together, whereas a mode would stay the same.
    return is_unnamed and all(map(str.isdecimal, cells)) and all(a != b for a, b in pairwise(cells))


def _lists_entries(layout: Layout, columns: list[int], options: ReadOptions) -> bool:
    """Whether a table of nothing but numbers is a long table rather than a matrix."""
    order = options.order or 0
    if len(columns) < 3 or order > 2:
        return len(columns) > 2
    is_too_wide = order == 2 and len(columns) > 3 and not VALUES.fullmatch(layout.name(columns[-1]))
    if is_too_wide or len(layout.sample) == len(columns):
        return False
    values = [list(map(any_number, layout.column(index))) for index in columns]
    is_whole = [all(v is not None and v >= 0 and v.is_integer() for v in own) for own in values]
    if layout.header:
        is_mode = [is_whole[n] or 2 * len(set(own)) <= len(own) for n, own in enumerate(values)]
        if len(set(is_mode[:-1])) == 1:
            return is_mode[0]
    elif not all(is_whole):
        return all(is_whole[:-1])
    raise SopdError(
        "could be a matrix, or a list of coordinates with a value in its last column; "
        "give --layout matrix or --layout long"
    )


def _require_one_matrix(path: Path) -> None:
    """Octave describes its variables in comments, and only a lone matrix is a table too."""
    with open_text(path) as file:
        facts = [line.strip() for line in file if line.startswith(("# type:", "# ndims:"))]
    if facts != ["# type: matrix"]:
        raise SopdError("holds more than a matrix in Octave's text format; use `save -v7` there")
