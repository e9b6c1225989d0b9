"""FROSTT's coordinate lists and the Tensor Toolbox's text formats, which share the suffix `.tns`.

The Toolbox's files begin with a keyword, the order and the shape. A `tensor` then lists its entries
by columns, and a `matrix` by rows. An `sptensor` gives its count and goes on as FROSTT does. A
`ktensor` gives its rank, its weights and a `matrix` for each mode.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import MODE_NAMES
from sopd_cli.errors import SopdError
from sopd_cli.files.container import FLOAT, Variable, check_order, shown
from sopd_cli.files.coordinates import from_coordinates, tied_modes
from sopd_cli.files.labels import given_labels
from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_cells import read_columns, text_blocks
from sopd_cli.files.table_layout import Layout
from sopd_cli.files.table_lines import COMMENTS
from sopd_cli.models.result import Result
from sopd_cli.tensors.data import Data

KEYWORDS = ("tensor", "matrix", "sptensor", "ktensor")


def toolbox_variable(path: Path, lines: dict[int, str], options: ReadOptions) -> Variable | None:
    """The tensor in a Tensor Toolbox file, or None if these first lines are not of one."""
    content = [(p, line.split()) for p, line in lines.items() if not line.startswith(COMMENTS)]
    if len(content) < 2 or (keyword := " ".join(content[0][1]).lower()) not in KEYWORDS:
        return None

    def integers(row: int, count: int, meaning: str) -> tuple[int, ...]:
        words = content[row][1] if row < len(content) else []
        if len(words) != count or not all(word.isdecimal() and len(word) < 19 for word in words):
            found = shown(" ".join(words))
            raise SopdError(f"the {keyword}'s header has {found} for its {meaning}; save it again")
        return tuple(map(int, words))

    shape = integers(2, integers(1, 1, "order")[0], "shape")
    if keyword in ("tensor", "matrix"):
        skip = content[2][0] + 1

        def load() -> Data:
            entries = _read_numbers(path, skip, math.prod(shape))
            return Data(entries.reshape(shape, order="F" if keyword == "tensor" else "C"))

        return Variable.dense(shape, FLOAT, load)
    (count,) = integers(3, 1, "count")
    skip = content[3][0] + 1
    if keyword == "ktensor":
        return Variable.dense(shape, FLOAT, lambda: _read_ktensor(path, skip, shape, count))
    layout = Layout(None, len(shape) + 1, skip)
    return Variable.sparse(shape, count, lambda: read_frostt(path, layout, options, shape, count))


def read_frostt(
    path: Path,
    layout: Layout,
    options: ReadOptions,
    shape: tuple[int, ...] | None = None,
    count: int | None = None,
) -> Data:
    """Rows of indices and a value. Indices count from 1, unless one of them is 0."""
    order = layout.width - (not options.count_rows)
    check_order(order, options)
    table, warnings = np.empty((0, layout.width)), []
    if count != 0:
        found = read_columns(path, layout, list(range(layout.width)), [], options.max_memory)
        table, warnings = found.values, found.warnings
        del found
    if count not in (None, len(table)):
        raise SopdError(f"declares {count:,} entries but lists {len(table):,}; save it again")
    coordinates = [whole_numbers(column) for column in table.T[:order]]
    if all(indices.all() for indices in coordinates):
        for indices in coordinates:
            indices -= 1
    groups = tied_modes(order, options)
    if shape is None:
        sizes = [int(indices.max()) + 1 for indices in coordinates]
        for mode, labels in given_labels(order, options).items():
            sizes[mode] = max(sizes[mode], len(labels))
        group_of = {mode: group for group in groups for mode in group}
        shape = tuple(max(sizes[m] for m in group_of.get(mode, [mode])) for mode in range(order))
    values = np.ones(len(table)) if options.count_rows else table[:, -1].copy()
    del table
    return replace(from_coordinates(coordinates, values, shape, groups, options), warnings=warnings)


def whole_numbers(indices: Array) -> Array:
    is_index = (indices >= 0) & (indices < 2**53) & (indices == np.floor(indices))
    if not is_index.all():
        entry = int(is_index.argmin())
        raise SopdError(
            f"entry {entry + 1} has the index {indices[entry]:g}; give whole numbers from 0 or 1"
        )
    return indices.astype(np.int64)


def write_ktensor(weights: Array, factors: Sequence[Array], file: IO[bytes]) -> None:
    def write(*lines: Sequence[object]) -> None:
        file.write("".join(" ".join(map(str, line)) + "\n" for line in lines).encode())

    sizes = [len(factor) for factor in factors]
    write(["ktensor"], [len(factors)], sizes, [len(weights)], weights.tolist())
    for factor in factors:
        write(["matrix"], [2], factor.shape, *factor.tolist())


def _read_ktensor(path: Path, skip: int, shape: tuple[int, ...], rank: int) -> Data:
    numbers = _read_numbers(path, skip, rank + sum(3 + size * rank for size in shape), "matrix")
    letters, factors, start = MODE_NAMES[: len(shape)], {}, rank
    for letter, size in zip(letters, shape, strict=True):
        if numbers[start : start + 3].tolist() != [2, size, rank] or not rank:
            raise SopdError(f"the ktensor lacks its {size}×{rank} matrix; save it again")
        factors[letter] = numbers[start + 3 : start + 3 + size * rank].reshape(size, rank)
        start += 3 + size * rank
    model = Result(
        model="cp",
        symmetry=letters,
        shape=shape,
        factors=factors,
        weights=numbers[:rank],
        relative_error=0.0,
        status="converged",
        norm=math.nan,
    )
    with np.errstate(all="ignore"):  # a fit refuses infinite entries itself
        return Data(model.to_tensor())


def _read_numbers(path: Path, skip: int, count: int, ignored: str = "") -> Array:
    """Exactly `count` numbers, however they are spread over lines."""
    numbers, found = np.empty(count), 0
    for line, text in text_blocks(path, skip):
        words = (text.replace(ignored, " ") if ignored else text).split()
        if found + len(words) <= count:
            try:
                numbers[found : found + len(words)] = np.array(words, float)
            except ValueError as error:
                word = shown(str(error).partition(": ")[2].strip("'"))
                raise SopdError(f"{word}, after line {line - 1}, is not a number") from None
        found += len(words)
    if found != count:
        raise SopdError(f"has {found:,} numbers where its header declares {count:,}; save it again")
    return numbers
