"""MATLAB files, in MATLAB's own order of axes.

A field of a struct is named `STRUCT/FIELD`. Cells, and a field across an array of structs, are one
stack. The Tensor Toolbox's objects are structs with a class name, which `struct()` drops: a
`tensor` has the fields `data` and `size`, and an `sptensor` has `subs`, `vals` and `size`.
"""

import math
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.files.container import Container, Variable
from sopd_cli.files.coordinates import from_coordinates, from_scipy, tied_modes
from sopd_cli.files.external import GuardedFile
from sopd_cli.files.hdf5 import entry_type, read_dataset
from sopd_cli.files.matlab_cells import Contents, stacks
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


class _MatlabFile(Container):
    """Looks into a variable only when it is asked for, since cells and structs take time."""

    listing: dict[str, Any]

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.contents = cache(self._contents)

    def names(self) -> list[str]:
        return [name + path for name in self.listing for path in self.contents(name)]

    def variable(self, name: str) -> Variable | None:
        top = name.partition("/")[0]
        return self.contents(top).get(name.removeprefix(top)) if top in self.listing else None

    def close(self) -> None:
        self.contents.cache_clear()

    def _contents(self, name: str) -> Contents:
        raise NotImplementedError


class Matlab5File(_MatlabFile):
    """Versions 5 to 7. Only a plain array states its shape; the rest must be loaded to be seen."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from scipy.io import whosmat

        super().__init__(path, options)
        self.listing = {}
        for place, (name, shape, kind) in enumerate(whosmat(str(path), appendmat=False)):
            self.listing.setdefault(name, (shape, kind, place))

    def _contents(self, name: str) -> Contents:
        shape, kind, _ = self.listing[name]
        may_be_sparse = kind == "logical" and len(shape) == 2  # the listing doesn't say
        if kind in CLASSES and not may_be_sparse:
            return {"": Variable.dense(shape, CLASSES[kind], lambda: self._plain(name, kind))}
        if kind in ("sparse", "logical", "cell", "struct", "object"):
            return _loaded(self._load(name), self.options)
        return {"": Variable.unreadable("U" if kind == "char" else "O")}

    def _load(self, name: str) -> Any:
        from scipy.io import loadmat

        check_variable(self.path, place=self.listing[name][2])
        return loadmat(str(self.path), appendmat=False, variable_names=[name], spmatrix=False)[name]

    def _plain(self, name: str, kind: str) -> Data:
        """The listing doesn't tell complex arrays, and whole doubles are stored as integers."""
        array = self._load(name)
        check_entries(array)
        return Data(array.astype(CLASSES[kind], copy=False))


def _loaded(value: Any, options: ReadOptions) -> Contents:
    if hasattr(value, "tocoo"):
        return {"": from_scipy(value, options)}
    kind = getattr(value, "classname", "")
    if type(value) is not np.ndarray and not kind:  # a string, a table or a function
        return {"": Variable.unreadable()}
    if not value.dtype.hasobject:
        return {"": _in_memory(value)}
    if value.dtype.names and value.size == 1:
        fields = {name: _loaded(value[name].item(), options) for name in value.dtype.names}
        return _struct(kind, fields, options)
    cells = value.ravel("F")
    return stacks(cells[:, None] if value.dtype.names else cells, value.shape, _loaded, options)


class Matlab73File(_MatlabFile):
    """Version 7.3, which is HDF5 with the axes reversed. Cells are references."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.file = GuardedFile(path, options.allow_external)
        self.listing = dict.fromkeys(name for name in self.file.root if not name.startswith("#"))

    def close(self) -> None:
        super().close()
        self.file.close()

    def _contents(self, name: str) -> Contents:
        return self._inside(self.file.find(name), self.options, name)

    def _inside(self, node: Any, options: ReadOptions, path: str | None = None) -> Contents:
        """A cell has no `path`, and so can't be streamed."""
        kind = text_attribute(node.attrs, "MATLAB_class")
        if "MATLAB_sparse" in node.attrs:
            return {"": self._sparse(node, options)}
        if isinstance(node, h5py.Group):
            fields = {
                name: self._inside(self.file.find(name, node), options, path and f"{path}/{name}")
                for name in node
            }
            return _struct(kind, fields, options)
        if "MATLAB_empty" in node.attrs:
            return {"": _in_memory(np.empty((0, 0)))}
        if h5py.check_ref_dtype(node.dtype):
            cells = map(node.file.__getitem__, self._array(node).ravel("F"))
            return stacks(cells, node.shape[::-1], self._inside, options)
        if kind not in CLASSES:
            return {"": Variable.unreadable("U" if kind == "char" else "O")}
        dtype = np.dtype(bool) if kind == "logical" else entry_type(node)
        chunks = node.chunks and node.chunks[::-1]

        def load() -> Data:
            return Data(self._array(node).astype(dtype, copy=False), chunks=chunks)

        def leave() -> Data:
            from sopd_cli.files.in_place import in_dataset

            return Data(in_dataset(self.file, str(path), None, is_reversed=True))

        can_stay = path and kind != "logical"
        return {"": Variable.dense(node.shape[::-1], dtype, load, leave if can_stay else None)}

    def _array(self, dataset: h5py.Dataset | None) -> Array:
        if dataset is None:  # as the entries of a sparse matrix of zeros are
            return np.empty(0)
        return read_dataset(self.file, dataset, self.options.max_memory).T

    def _sparse(self, group: h5py.Group, options: ReadOptions) -> Variable:
        from scipy.sparse import csc_array

        parts = (self.file.find(name, group) for name in ("data", "ir", "jc"))
        values, rows, starts = (self._array(part).ravel() for part in parts)
        if values.dtype.names:
            return Variable.unreadable("complex")
        shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
        matrix = csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape)
        return from_scipy(matrix, options)


def _struct(kind: str, fields: dict[str, Contents], options: ReadOptions) -> Contents:
    arrays = {name: own[""] for name, own in fields.items() if "" in own}
    if {"subs", "vals", "size"} <= arrays.keys():
        return {"": _sptensor(arrays["subs"], arrays["vals"], _sizes(arrays["size"]), options)}
    if kind == "tensor":
        return {"": _tensor(arrays["data"], _sizes(arrays["size"]))}
    if kind in ("ktensor", "ttensor") or {"lambda", "u"} == fields.keys():  # factors are no stack
        return {"": Variable.unreadable()}
    return {f"/{name}{path}": found for name, own in fields.items() for path, found in own.items()}


def _in_memory(array: Array) -> Variable:
    return Variable.dense(array.shape, array.dtype, lambda: Data(array))


def _sizes(size: Variable) -> tuple[int, ...]:
    return tuple(whole_numbers(size.load().entries.ravel().astype(float)).tolist())


def _tensor(data: Variable, shape: tuple[int, ...]) -> Variable:
    """MATLAB drops trailing modes of size 1, which a `tensor` keeps."""
    return Variable.dense(
        shape, data.header.dtype, lambda: Data(data.load().entries.reshape(shape, order="F"))
    )


def _sptensor(
    subs: Variable, vals: Variable, shape: tuple[int, ...], options: ReadOptions
) -> Variable:
    count = math.prod(vals.header.shape or ())

    def load() -> Data:
        subscripts = subs.load().entries.reshape(count, len(shape)).astype(float)
        coordinates = [whole_numbers(column) - 1 for column in subscripts.T]
        groups = tied_modes(len(shape), options)
        return from_coordinates(coordinates, vals.load().entries.ravel(), shape, groups, options)

    return Variable.sparse(shape, count, load) if vals.is_real else vals
