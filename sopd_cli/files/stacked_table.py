"""Matrices one below the other, with empty lines or comments between them."""

from itertools import groupby, islice
from pathlib import Path

import numpy as np

from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_lines import COMMENTS, filled_lines, open_text
from sopd_cli.tensors.data import Data

MAX_HEIGHT = 10_000  # rows of a block, after which an undivided file is read no further


def block_height(path: Path, skip: int) -> int | None:
    """The rows in each block, if there are several blocks and all are alike."""
    with open_text(path) as file:
        rows = (p for p, line in filled_lines(islice(file, skip, None)) if line[0] not in COMMENTS)
        blocks = groupby(enumerate(rows), lambda row: row[1] - row[0])
        heights = (len(list(islice(block, MAX_HEIGHT))) for _, block in blocks)
        first = next(heights, 0)
        return first if 1 < first < MAX_HEIGHT and set(heights) == {first} else None


def unstacked(data: Data, height: int, options: ReadOptions) -> Data:
    """A stack if the symmetry or bare squares say so, and otherwise the matrix as it is."""
    (rows, width), order = data.entries.shape, options.order
    if rows % height or order not in (None, 3) or (rows == width and not order):
        return data
    found = f"Its rows form {rows // height} blocks of {height}×{width}, which were read as"
    if order or (height == width and options.layout == "auto" and not data.labels):
        data.entries = np.moveaxis(data.entries.reshape(-1, height, width), 0, options.each - 1)
        data.labels = {mode + options.each: names for mode, names in data.labels.items()}
        if not order:
            data.warnings.append(f"{found} a stack. If they are one matrix, give --layout plain.")
    elif options.layout != "plain" and (height == width or not data.labels):
        data.warnings.append(
            f"{found} one matrix. For a stack, give --layout matrix and a --symmetry such as ijk."
        )
    return data
