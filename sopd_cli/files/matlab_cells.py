"""MATLAB's cells, and a field across an array of structs, as a stack along new last modes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.files.container import Variable
from sopd_cli.files.coordinates import from_scipy
from sopd_cli.files.sources import ReadOptions
from sopd_cli.tensors.data import Data

FIRST_CELLS = 100  # if these hold no array, the rest are names or events too, and slow to open

type Contents = dict[str, Variable]  # by the path below a value: "" for itself, or "/field"


def stacks(
    cells: Iterable[Any],
    grid: tuple[int, ...],
    look_into: Callable[[Any, ReadOptions], Contents],
    options: ReadOptions,
) -> Contents:
    """What lies at one path in every cell makes one stack. `cells` lists `grid` by columns."""
    plain = ReadOptions(max_memory=options.max_memory)  # the others describe the whole stack
    members: list[Contents] = []
    has_arrays = False
    for cell in cells:
        members.append(own := look_into(cell, plain))
        has_arrays = has_arrays or any(map(_is_array, own.values()))
        if not has_arrays and len(members) > FIRST_CELLS:
            return {"": Variable.unreadable()}
    grid = tuple(size for size in grid if size != 1)
    paths = {path for own in members for path in own} or {""}
    absent = Variable.unreadable()
    return {
        path: _stack([own.get(path, absent) for own in members], grid, options) for path in paths
    }


def _is_array(found: Variable) -> bool:
    return found.order > 0 and found.header.shape != (1, 1)


def _stack(parts: list[Variable], grid: tuple[int, ...], options: ReadOptions) -> Variable:
    first = next(filter(_is_array, parts), None)
    if first is None:
        return Variable.unreadable()
    own = first.header.shape or ()
    shape = (*((math.prod(own),) if first.order == 1 else own), *grid)

    def load() -> Data:
        for place, part in enumerate(parts):
            if part.header.shape != own or not part.is_real:
                raise SopdError(
                    f"its elements differ: number {place + 1} is {part}, and another is {first}; "
                    "remove it, or pad them all to one size with NaN"
                )
        if stack.listed:
            return _from_sparse(parts, shape, options)
        entries = np.empty((*own, len(parts)), stack.header.dtype, order="F")
        for place, part in enumerate(parts):
            array = part.load().entries
            entries[..., place] = array.toarray() if hasattr(array, "toarray") else array
        return Data(entries.reshape(shape, order="F"))

    if all(part.listed for part in parts):
        count = sum(part.header.nbytes for part in parts) // (8 * len(own) + 8)
        stack = Variable.sparse(shape, count, load)
    else:
        dtype = np.result_type(*{part.header.dtype for part in parts if part.order})
        stack = Variable.dense(shape, dtype, load)
    return replace(stack, stacked_modes=len(shape) - first.order)


def _from_sparse(parts: list[Variable], shape: tuple[int, ...], options: ReadOptions) -> Data:
    from scipy import sparse

    columns = [sparse.coo_array(part.load().entries).reshape((-1, 1), order="F") for part in parts]
    return from_scipy(sparse.hstack(columns).reshape(shape, order="F"), options).load()
