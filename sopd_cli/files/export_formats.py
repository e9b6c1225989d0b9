"""Writing an export in each format."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.files.arrays import write_array, write_hdf5, write_matlab
from sopd_cli.files.atomic import Destination, open_output
from sopd_cli.files.exports import Export
from sopd_cli.files.strict_json import strict_json
from sopd_cli.files.tables import text_cell, write_rows
from sopd_cli.machine import require_memory

BLOCK_CELLS = 2**16
JSON_BYTES = 100  # for each number, as an object and as text


def _write_csv(export: Export, destination: Destination, replace: bool) -> None:
    """A matrix as it stands, and anything larger as a long table, which `read` takes back."""
    axes, shape = _common_axes(export), next(iter(export.arrays.values())).shape
    is_wide = len(export.arrays) == 1 and len(shape) > 1
    is_wide = is_wide and (len(shape) == 2 or axes[-1].startswith("component"))
    if is_wide:
        (array,) = export.arrays.values()
        numbered = [f"{_name(axes[-1])}_{n + 1}" for n in range(shape[-1])]
        names = _labels(export, axes[-1]) or numbered
        axes, shape = axes[:-1], shape[:-1]
        columns = list(array.reshape(prod(shape), -1).T)
    else:
        names, columns = list(export.arrays), [array.ravel() for array in export.arrays.values()]
    # One axis needs no column to count its rows.
    keys = {
        position: np.array(list(map(text_cell, labels)) or range(1, size + 1), object)
        for position, (axis, size) in enumerate(zip(axes, shape, strict=True))
        if (labels := _labels(export, axis)) or len(axes) > 1
    }
    header = [_heading(axes, position) for position in keys]
    with open_output(destination, replace) as file:
        write_rows([list(map(text_cell, header + names))], file)
        step = max(1, BLOCK_CELLS // len(columns))
        for start in range(0, prod(shape), step):
            rows = np.arange(start, min(start + step, prod(shape)))
            indices = np.unravel_index(rows, shape or (1,))
            cells = [list(map(str, key[indices[position]])) for position, key in keys.items()]
            cells += [_cells(column[start : start + step]) for column in columns]
            write_rows(zip(*cells, strict=True), file)


def _write_json(export: Export, destination: Destination, replace: bool) -> None:
    require_memory(JSON_BYTES * sum(array.size for array in export.arrays.values()), "this JSON")
    first, *others = export.arrays.values()
    content = _nested(export.arrays) if others else first
    with open_output(destination, replace) as file:
        file.write(strict_json(content).encode() + b"\n")


def _write_npy(export: Export, destination: Destination, replace: bool) -> None:
    """A table's columns become the fields of one array."""
    _common_axes(export)
    arrays = [np.array(a.tolist(), str) if a.dtype == object else a for a in export.arrays.values()]
    fields = [(name, array.dtype) for name, array in zip(export.arrays, arrays, strict=True)]
    array = arrays[0] if len(arrays) == 1 else np.rec.fromarrays(arrays, fields)
    write_array(array, destination, replace=replace, format="npy")


def _write_matlab(export: Export, destination: Destination, replace: bool) -> None:
    """Text goes as a cell array. A whole model also gets `U`, its factors in the order of modes."""
    arrays = {
        path: array.astype(object) if array.dtype.kind == "U" and array.ndim else array
        for path, array in export.arrays.items()
    }
    result = export.result
    if export.axes is not None:
        variables = {path.replace("/", "_"): array for path, array in arrays.items()}
    else:
        variables = _nested(arrays)
        if set(result.symmetry) == result.factors.keys():
            variables["U"] = np.empty(len(result.symmetry), object)
            for mode, letter in enumerate(result.symmetry):
                variables["U"][mode] = result.factors[letter]
    write_matlab(variables, destination, replace)


def _write_ktensor(export: Export, destination: Destination, replace: bool) -> None:
    from sopd_cli.files.tns import write_ktensor

    result = export.result
    if export.axes is not None:
        raise SopdError("the ktensor format holds a whole model; export `ktensor` or `model`")
    if result.weights is None or result.each or set(result.symmetry) != result.factors.keys():
        raise SopdError("a ktensor is one CP model, which this is not; export `model` as .mat")
    with open_output(destination, replace) as file:
        write_ktensor(result.weights, [result.factors[letter] for letter in result.symmetry], file)


def _write_wav(export: Export, destination: Destination, replace: bool) -> None:
    from sopd_cli.files.wav import write_wav

    rate = export.result.details.get("sample_rate")
    if list(export.arrays) != ["sources"]:
        raise SopdError("WAV holds the sources of a separation; export `sources`, or change format")
    if rate is None:
        raise SopdError("the recording didn't state its sample rate; give it as --sample-rate HZ")
    write_wav(export.arrays["sources"], rate, destination, replace)


def _write_hdf5(export: Export, destination: Destination, replace: bool) -> None:
    if list(export.arrays) == ["tensor"]:
        write_array(export.arrays["tensor"], destination, replace=replace, format="h5")
    else:
        write_hdf5(export.arrays, destination, replace)


WRITERS: dict[str, Callable[[Export, Destination, bool], None]] = {
    "csv": _write_csv,
    "json": _write_json,
    "npy": _write_npy,
    "mat": _write_matlab,
    "h5": _write_hdf5,
    "ktensor": _write_ktensor,
    "wav": _write_wav,
}


def _common_axes(export: Export) -> tuple[str, ...]:
    if export.axes is None:
        raise SopdError("a whole model needs json, mat, h5 or ktensor; give one as --format")
    return export.axes


def _name(axis: str) -> str:
    return axis.removeprefix("mode_")


def _heading(axes: tuple[str, ...], position: int) -> str:
    """An axis that recurs is numbered from its second use: i, i_2."""
    name, earlier = _name(axes[position]), axes[:position].count(axes[position])
    return f"{name}_{earlier + 1}" if earlier else name


def _labels(export: Export, axis: str) -> list[str]:
    return export.result.labels.get(_name(axis), [])


def _cells(values: Array) -> list[str]:
    """Numbers have the fewest digits that read back exactly."""
    return list(map(text_cell if values.dtype.kind in "UO" else str, values.tolist()))


def _nested(arrays: dict[str, Array]) -> dict[str, Any]:
    """`factors/i` as `["factors"]["i"]`."""
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *folders, name = path.split("/")
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[name] = array
    return tree
