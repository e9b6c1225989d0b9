"""Writing a result into an HDF5 file.

A result is some thirty small datasets, and a batch writes thousands of results, so this uses
h5py's low-level calls, which cost a fraction of `create_dataset` and `attrs`.
"""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5ds, h5g, h5p, h5s, h5t

from sopd_cli.algebra.arrays import Array
from sopd_cli.analysis.findings import diagnose
from sopd_cli.files.result_layout import (
    BARE_DIMENSION,
    FORMAT,
    FORMAT_VERSION,
    JSON_ATTRIBUTES,
    TEXT_ATTRIBUTES,
    named_arrays,
)
from sopd_cli.files.strict_json import strict_json
from sopd_cli.models.result import Result
from sopd_cli.version import VERSION

TEXT = h5py.string_dtype()


def write_model(group: h5g.GroupID, result: Result, suffix: str = "") -> None:
    """Fill a group. The names of its axes end in `suffix`, to differ from those above it."""
    for name, value in _attributes(result).items():
        array = np.array(_storable(value), TEXT) if isinstance(value, str) else np.asarray(value)
        stored, in_memory = _types(array.dtype)
        h5a.create(group, name.encode(), stored, _space(array.shape)).write(array, in_memory)

    arrays = list(named_arrays(result))
    scales = _Scales(group, {path.partition("/")[0] for path, _, _ in arrays}, suffix)
    for path, array, axes in arrays:
        scales.attach(_write_array(group, path, array), axes, array.shape)
    for path, array in result.checkpoint.items():
        _write_array(group, f"checkpoint/{path}", np.asarray(array))
    for rank, model in result.ranks.items():
        model = replace(model, source=result.source, source_digest=result.source_digest)
        write_model(h5g.create(group, b"ranks/%d" % rank, _with_parents()), model, f"_of_{rank}")


class _Scales:
    """The dimension scales of one model, each made when an axis first needs it."""

    def __init__(self, group: h5g.GroupID, taken: set[str], suffix: str) -> None:
        self.group, self.taken, self.suffix = group, taken, suffix
        self.scales: dict[str, tuple[int, h5d.DatasetID]] = {}

    def attach(self, dataset: h5d.DatasetID, axes: tuple[str, ...], shape: tuple[int, ...]) -> None:
        used = set(self.taken)  # a scale can't serve two axes of a dataset, nor two sizes
        for position, (axis, size) in enumerate(zip(axes, shape, strict=True)):
            name, repeat = axis + self.suffix, 1
            while name in used or self.scales.get(name, (size,))[0] != size:
                repeat += 1
                name = f"{axis}_{repeat}{self.suffix}"
            used.add(name)
            if name not in self.scales:
                scale = _create(self.group, name, h5t.IEEE_F32LE, (size,))
                h5ds.set_scale(scale, f"{BARE_DIMENSION}{size:10}".encode())
                self.scales[name] = size, scale
            h5ds.attach_scale(dataset, self.scales[name][1], position)


def _attributes(result: Result) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sopd_version": VERSION,
        "shape": result.shape,
        "rank": result.rank,
        "seed": str(result.seed),
        **{name: getattr(result, name) for name in TEXT_ATTRIBUTES},
        **{name: strict_json(getattr(result, name)) for name in JSON_ATTRIBUTES},
        "diagnostics": strict_json(diagnose(result, quickly=True)),  # for other programs
    }


def _write_array(group: h5g.GroupID, path: str, array: Array) -> h5d.DatasetID:
    if array.dtype.kind in "UTO":
        texts = [_storable(text) for text in array.ravel().tolist()]
        array = np.array(texts, TEXT).reshape(array.shape)
    stored, in_memory = _types(array.dtype)
    dataset = _create(group, path, stored, array.shape)
    dataset.write(h5s.ALL, h5s.ALL, np.asarray(array, order="C"), in_memory)
    return dataset


def _storable(text: str) -> bytes:
    """HDF5 text is UTF-8 without NUL, and a file's name need not be."""
    return text.encode(errors="backslashreplace").replace(b"\0", rb"\x00")


def _create(group: h5g.GroupID, path: str, stored: Any, shape: tuple[int, ...]) -> h5d.DatasetID:
    return h5d.create(group, path.encode(), stored, _space(shape), _untimed(), _with_parents())


@cache
def _types(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype)


@lru_cache(256)
def _space(shape: tuple[int, ...]) -> h5s.SpaceID:
    return h5s.create_simple(shape)


@cache
def _untimed() -> h5p.PropDCID:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    return properties


@cache
def _with_parents() -> h5p.PropLCID:
    properties = h5p.create(h5p.LINK_CREATE)
    properties.set_create_intermediate_group(True)
    return properties
