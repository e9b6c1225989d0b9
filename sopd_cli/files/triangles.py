"""One triangle of a square matrix, saved without its diagonal.

Its empty row and column look like margins, or were left out. Without them, each entry would
belong to another pair.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.files.table_layout import Layout
from sopd_cli.tensors.data import Data


def is_diagonal_or_triangle(gaps: Array) -> bool:
    """Whether the gaps are just those of a square, which may have a margin on its right."""
    size = len(gaps)
    if not 2 < size <= gaps.shape[1] or not gaps[:, size:].all():
        return False
    halves = [np.tri(size, k=offset, dtype=bool) for offset in (0, -1)]
    patterns = np.eye(size, dtype=bool), *halves, *(half.T for half in halves)
    return any(np.array_equal(gaps[:, :size], pattern) for pattern in patterns)


def with_diagonal(data: Data, layout: Layout) -> Data:
    """The whole square, if the names or the empty edges show that `data` is such a triangle."""
    if max(data.entries.shape) > min(data.entries.shape) + 1:
        return data
    is_filled = ~np.isnan(data.entries)
    inside = np.ix_(is_filled.any(axis=1), is_filled.any(axis=0))
    core = is_filled[inside]
    size, is_lower = len(core) + 1, not np.triu(core, 1).any()
    is_triangle = core.shape[1] == size - 1 > 1 and (is_lower or not np.tril(core, -1).any())
    if not is_triangle or is_filled.shape == (size, size):
        return data
    rows, columns = data.labels.get(0), data.labels.get(1)
    if rows and columns:
        early, late = (columns, rows) if is_lower else (rows, columns)
        rows = columns = [early[0], *late[1 - size :]]
        if rows[: len(early)] != early:
            return data
    if len(rows or columns or range(min(size, layout.width))) != size:
        return data
    empty_row, empty_column = (0, -1) if is_lower else (len(is_filled), 0)
    if not rows and (empty_row not in data.notes["empty_rows"] or any(layout.column(empty_column))):
        return data
    square = np.full((size, size), np.nan)
    (square[1:, :-1] if is_lower else square[:-1, 1:])[:] = data.entries[inside]
    return Data(square, labels={mode: names for mode, names in enumerate((rows, columns)) if names})
