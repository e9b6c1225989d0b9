"""Result format 1: which array goes where, and what its axes are called."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.models.result import SCALARS, Result

FORMAT = "sopd"
FORMAT_VERSION = 1

# Fields of `Result` that are stored under their own names.
SOURCE_ATTRIBUTES = ("source", "source_digest")  # the same for every model in a file
TEXT_ATTRIBUTES = ("model", "symmetry", "method", *SOURCE_ATTRIBUTES)
JSON_ATTRIBUTES = {"options": dict, "details": dict, "warnings": list, "axes": dict}
TABLES = {"convergence": "step", "starts": "start"}  # and the name of each one's axis
COLUMNS = ("iteration", "stage", "relative_error", "iterations", "seconds", "status")

# The NAME by which netCDF readers know a dimension scale that has no coordinates.
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def named_arrays(result: Result) -> Iterator[tuple[str, Array, tuple[str, ...]]]:
    """The path, the entries and the axis names of each array of one model."""

    def entry(path: str, values: Any, *axes: str) -> tuple[str, Array, tuple[str, ...]]:
        array = np.asarray(values)
        if result.each and array.ndim == len(axes) + 1:
            axes = ("member", *axes)
        if array.ndim != len(axes):
            axes = tuple(f"{path.replace('/', '_')}_{axis}" for axis in range(array.ndim))
        return path, array, tuple(f"mode_{axis}" if len(axis) == 1 else axis for axis in axes)

    if result.weights is not None:
        yield entry("weights", result.weights, "component")
    for letter, factor in result.factors.items():
        columns = f"component_{letter}" if "core" in result.arrays else "component"
        yield entry(f"factors/{letter}", factor, letter, columns)
    for name in SCALARS:
        yield entry(name, getattr(result, name))
    for table, axis in TABLES.items():
        for column, values in getattr(result, table).items():
            yield entry(f"{table}/{column}", values, axis)
    for letter, labels in result.labels.items():
        yield entry(f"labels/{letter}", np.array(labels, object), letter)
    for path, values in result.arrays.items():
        yield entry(path, values, *result.axes.get(path, ()))
