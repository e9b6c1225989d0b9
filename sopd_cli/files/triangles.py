"""One triangle of a square matrix, saved without its diagonal.

Its empty row and column look like margins, or were left out. Without them, each entry would
belong to another pair.
"""

from pathlib import Path

import numpy as np

from sopd_cli.files.table_layout import Layout, open_text
from sopd_cli.tensors.data import Data


def with_diagonal(data: Data, path: Path, layout: Layout) -> Data:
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
    if not (rows or _has_empty_edges(path, layout, is_lower)):
        return data
    square = np.full((size, size), np.nan)
    (square[1:, :-1] if is_lower else square[:-1, 1:])[:] = data.entries[inside]
    return Data(square, labels={mode: names for mode, names in enumerate((rows, columns)) if names})


def _has_empty_edges(path: Path, layout: Layout, is_lower: bool) -> bool:
    """Whether the first row and the last column are empty, or else the last and the first."""
    empty = (layout.separator or " ") * (layout.width - 1)
    with open_text(path) as file:
        rows = {p: line.rstrip("\n") == empty for p, line in enumerate(file) if line != "\n"}
    if is_lower:
        return rows.get(layout.skip - 1, False) and not any(layout.column(-1))
    return rows[max(rows)] and not any(layout.column(0))
