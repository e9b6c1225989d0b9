"""Wide tables: several columns of labels, and then columns of values that are one more mode."""

import numpy as np

from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_cells import Column, Table
from sopd_cli.files.table_layout import Layout


def count_label_columns(layout: Layout, columns: list[int], options: ReadOptions) -> int | None:
    """How many columns of labels a wide table has, or None for any other table.

    The symmetry may say so. Otherwise the last of them is unnamed, as pandas leaves an index, or
    its labels head the values, as in square matrices one below the other.
    """
    names = [layout.name(index) for index in columns]
    leading = [n for n, index in enumerate(columns) if not (names[n] and layout.is_numeric(index))]
    if names[-1].isdecimal():  # as pandas numbers columns, after the names of its index
        leading += [n for n, name in enumerate(names) if not name.isdecimal()]
    count = least = max(leading, default=0) + 1
    if options.order:
        count = options.order - 1
    is_named_once = len(set(names[count:])) == len(names) - count
    if options.count_rows or not is_named_once or not max(least, 2) <= count <= len(columns) - 2:
        return None
    last = layout.column(columns[count - 1])
    rows, heads = ({cell.casefold() for cell in own} for own in (last, names[count:]))
    is_free = options.layout == "auto" and not options.columns  # which put the values last
    is_marked = is_free and (not names[count - 1] or rows <= heads or heads <= rows)
    is_stated = options.symmetry and count < len(columns) - 2  # or else a long table fits it too
    is_wide = (is_marked or is_stated) and all(last) and layout.fills_a_grid(columns[:count])
    return count if is_wide else None


def melted(table: Table, names: list[str]) -> Table:
    """With a row for each value, and the `names` of their columns as the last labels."""
    height, width = table.values.shape
    columns = [Column(own.codes.repeat(width), own.labels) for own in table.columns]
    columns.append(Column(np.tile(np.arange(width, dtype=np.int32), height), names))
    return Table(table.values.reshape(-1, 1), columns, [], table.warnings)
