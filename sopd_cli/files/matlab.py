"""MATLAB files, in MATLAB's own order of axes. A field of a struct is named `STRUCT/FIELD`.

The Tensor Toolbox's objects are structs with a class name: a `tensor` has the fields `data` and
`size`, and an `sptensor` has `subs`, `vals` and `size`.
"""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.files.container import Container, Variable
from sopd_cli.files.coordinates import from_coordinates, from_scipy, tied_modes
from sopd_cli.files.hdf5 import Hdf5File, entry_type
from sopd_cli.files.matlab_tags import check_variable
from sopd_cli.files.packing import text_attribute
from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.tns import whole_numbers
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries

CLASSES = {
    "double": "float64",
    "single": "float32",
    "logical": "bool",
    **{name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
type Fields = Callable[[str], Array]


class Matlab5File(Container):
    """Versions 5 to 7. Only a plain array states its shape; the rest must be loaded to be seen."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from scipy.io import whosmat

        super().__init__(path, options)
        self.listing: dict[str, Any] = {}
        for place, (name, shape, kind) in enumerate(whosmat(str(path), appendmat=False)):
            self.listing.setdefault(name, (shape, kind, place))
        self.contents = cache(lambda name: dict(self._contents(name)))

    def names(self) -> list[str]:
        return [path for name in self.listing for path in self.contents(name)]

    def variable(self, name: str) -> Variable | None:
        top = name.partition("/")[0]
        return self.contents(top).get(name) if top in self.listing else None

    def close(self) -> None:
        self.contents.cache_clear()

    def _contents(self, name: str) -> Iterator[tuple[str, Variable]]:
        shape, kind, _ = self.listing[name]
        may_be_sparse = kind == "logical" and len(shape) == 2  # the listing doesn't say
        if kind in CLASSES and not may_be_sparse:
            yield name, Variable.dense(shape, CLASSES[kind], lambda: self._plain(name, kind))
        elif kind in ("sparse", "logical") or (kind in ("struct", "object") and shape == (1, 1)):
            yield from self._loaded(name, self._load(name))
        else:
            yield name, Variable.unreadable("U" if kind == "char" else "O")

    def _load(self, name: str) -> Any:
        from scipy.io import loadmat

        check_variable(self.path, place=self.listing[name][2])
        return loadmat(str(self.path), appendmat=False, variable_names=[name], spmatrix=False)[name]

    def _plain(self, name: str, kind: str) -> Data:
        """The listing doesn't tell complex arrays, and whole doubles are stored as integers."""
        array = self._load(name)
        check_entries(array)
        return Data(array.astype(CLASSES[kind], copy=False))

    def _loaded(self, name: str, value: Any) -> Iterator[tuple[str, Variable]]:
        if hasattr(value, "tocoo"):
            yield name, from_scipy(value, self.options)
        elif not value.dtype.names or value.size != 1:
            yield name, _in_memory(value)
        elif getattr(value, "classname", "") in TOOLBOX:
            yield name, TOOLBOX[value.classname](lambda field: value[field].item(), self.options)
        else:
            for field in value.dtype.names:
                yield from self._loaded(f"{name}/{field}", value[field].item())


class Matlab73File(Hdf5File):
    """Version 7.3, which is HDF5 with the axes reversed."""

    def names(self) -> list[str]:
        names = [name for name in super().names() if not name.startswith("#")]
        return [name for name in names if not self._is_array(name.rpartition("/")[0])]

    def variable(self, name: str) -> Variable | None:
        node = self.file.find(name)
        if node is None:
            return None
        kind = text_attribute(node.attrs, "MATLAB_class")
        if isinstance(node, h5py.Group):
            return self._group(name, node, kind) if self._is_array(name) else None
        if kind not in CLASSES:
            return Variable.unreadable("U" if kind == "char" else "O")
        shape = (0, 0) if "MATLAB_empty" in node.attrs else node.shape[::-1]
        dtype = np.dtype(bool) if kind == "logical" else entry_type(node)
        chunks = node.chunks and node.chunks[::-1]
        return Variable.dense(
            shape,
            dtype,
            lambda: Data(self._array(name).astype(dtype, copy=False), chunks=chunks),
            None if kind == "logical" else lambda: Data(self.in_place(name, None, True)),
        )

    def _is_array(self, name: str) -> bool:
        attributes = self.file.find(name).attrs
        is_toolbox = text_attribute(attributes, "MATLAB_class") in TOOLBOX
        return is_toolbox or "MATLAB_sparse" in attributes

    def _array(self, name: str) -> Array:
        node = self.file.find(name)
        if node is None or "MATLAB_empty" in node.attrs:
            return np.empty((0, 0))
        if entry_type(node).kind == "c":
            return np.empty((0, 0), complex)
        return self.entries(name).T

    def _group(self, name: str, group: h5py.Group, kind: str) -> Variable:
        def field(field_name: str) -> Array:
            return self._array(f"{name}/{field_name}")

        if kind == "tensor" and (data := self.variable(f"{name}/data")):
            shape = _toolbox_shape(field)
            return Variable.dense(shape, data.header.dtype, lambda: _reshaped(data.load(), shape))
        if kind in TOOLBOX:
            return TOOLBOX[kind](field, self.options)
        from scipy.sparse import csc_array

        values, rows, starts = (field(part).ravel() for part in ("data", "ir", "jc"))
        if values.dtype.kind == "c":
            return Variable.unreadable("complex")
        shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
        matrix = csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape)
        return from_scipy(matrix, self.options)


def _in_memory(array: Array) -> Variable:
    return Variable.dense(array.shape, array.dtype, lambda: Data(array))


def _toolbox_shape(field: Fields) -> tuple[int, ...]:
    return tuple(whole_numbers(field("size").ravel().astype(float)).tolist())


def _reshaped(data: Data, shape: tuple[int, ...]) -> Data:
    """MATLAB drops trailing modes of size 1, which a `tensor` keeps."""
    return Data(data.entries.reshape(shape, order="F"))


def _tensor(field: Fields, options: ReadOptions) -> Variable:
    return _in_memory(_reshaped(Data(field("data")), _toolbox_shape(field)).entries)


def _sptensor(field: Fields, options: ReadOptions) -> Variable:
    shape, values = _toolbox_shape(field), field("vals").ravel()

    def load() -> Data:
        subscripts = field("subs").reshape(len(values), len(shape)).astype(float)
        coordinates = [whole_numbers(column) - 1 for column in subscripts.T]
        groups = tied_modes(len(shape), options)
        return from_coordinates(coordinates, values, shape, groups, options)

    if values.dtype.kind == "c":
        return Variable.unreadable("complex")
    return Variable.sparse(shape, len(values), load)


TOOLBOX = {"tensor": _tensor, "sptensor": _sptensor}
