"""HDF5, and netCDF-4, which is HDF5 with conventions for gaps, packing and coordinates."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.files.container import Container, Variable
from sopd_cli.files.external import GuardedFile
from sopd_cli.files.labels import coordinate_labels
from sopd_cli.files.packing import Packing, default_fill, text_attribute
from sopd_cli.files.result_layout import BARE_DIMENSION, FORMAT
from sopd_cli.files.sources import ReadOptions
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data


class Hdf5File(Container):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.file = GuardedFile(path, options.allow_external)

    def names(self) -> list[str]:
        return self.file.names()

    def choose(self, name: str | None) -> Variable:
        if name is None and text_attribute(self.file.root.attrs, "format") == FORMAT:
            raise SopdError(
                "is a result, not a tensor; `sopd export RESULT tensor` rebuilds its tensor"
            )
        return super().choose(name)

    def variable(self, name: str) -> Variable | None:
        dataset = self.file.find(name)
        if not isinstance(dataset, h5py.Dataset):
            return None
        shape, stored = dataset.shape or (), entry_type(dataset)
        if stored.kind not in "iuf":
            return Variable.dense(shape, stored, lambda: Data(self.entries(name)))
        packing, whole, chunks = packing_of(dataset), _with_unwritten(dataset), dataset.chunks
        dtype = packing.dtype if whole == shape else np.result_type(packing.dtype, "f4")

        def load() -> Data:
            entries = packing.unpack(self.entries(name))
            if whole != shape:
                written, entries = entries, np.full(whole, np.nan, dtype)
                entries[tuple(map(slice, shape))] = written
            data = Data(entries, labels=self._labels(name, whole), chunks=chunks)
            if entries.dtype == np.int32 and entries.min(initial=0) == -(2**31):
                data.warnings.append(
                    "Entries of -2147483648 were read as numbers. "
                    "If they are R's NA, save the array there as double."
                )
            return data

        def leave() -> Data:
            from sopd_cli.files.in_place import in_dataset

            entries = in_dataset(self.file, name, packing, is_reversed=False)
            return Data(entries, labels=self._labels(name, whole))

        return Variable.dense(whole, dtype, load, leave if whole == shape else None)

    def close(self) -> None:
        self.file.close()

    def entries(self, name: str) -> Any:
        return read_dataset(self.file, self.file.find(name), self.options.max_memory)

    def _labels(self, name: str, sizes: tuple[int, ...]) -> dict[int, list[str]]:
        """The coordinates that dimension scales give to the modes."""
        dataset, labels = self.file.find(name), {}
        if "DIMENSION_LIST" not in dataset.attrs:
            return {}
        for mode, references in enumerate(dataset.attrs["DIMENSION_LIST"]):
            for scale in (dataset.file[reference] for reference in references[:1]):
                is_bare = text_attribute(scale.attrs, "NAME").startswith(BARE_DIMENSION)
                shape = scale.shape[:1] if scale.ndim == 2 and scale.dtype == "S1" else scale.shape
                if not is_bare and shape == (sizes[mode],):
                    labels[mode] = coordinate_labels(read_dataset(self.file, scale), scale.attrs)
        return labels


def entry_type(dataset: h5py.Dataset) -> np.dtype[Any]:
    """The dtype, with each program's way of storing text and complex numbers recognised."""
    dtype = dataset.dtype
    if h5py.check_string_dtype(dtype):
        return np.dtype(str)
    if dtype.names in (("real", "imag"), ("re", "im"), ("r", "i"), ("re_", "im_")):
        return np.dtype(complex)
    return dtype


def read_dataset(file: GuardedFile, dataset: h5py.Dataset, max_memory: int | None = None) -> Any:
    require_memory(dataset.nbytes, "a dataset", max_memory)
    return file.checked(dataset)[()]


def packing_of(dataset: h5py.Dataset) -> Packing:
    return Packing(dataset.attrs, dataset.dtype, _implied_fill(dataset))


def _with_unwritten(dataset: h5py.Dataset) -> tuple[int, ...]:
    """The shape in netCDF's eyes: an unlimited dimension is as long as its longest variable."""
    shape, file = list(dataset.shape or ()), dataset.file
    if None in (dataset.maxshape or ()):
        for mode, references in enumerate(dataset.attrs.get("DIMENSION_LIST", ())):
            for scale in (file[reference] for reference in references[:1]):
                if dataset.maxshape[mode] is None and "_Netcdf4Dimid" in scale.attrs:
                    users = scale.attrs.get("REFERENCE_LIST", ())
                    sizes = (file[user].shape[axis] for user, axis in users)
                    shape[mode] = max(shape[mode], len(scale), *sizes)
    return tuple(shape)


def _implied_fill(dataset: h5py.Dataset) -> Any:
    """The value that marks a gap without an attribute saying so: R's NA, or netCDF's default."""
    dtype = dataset.dtype
    if dtype.kind == "i" and "rhdf5-NA.OK" in dataset.attrs:
        is_logical = text_attribute(dataset.attrs, "storage.mode") == "logical"
        return np.iinfo(dtype).min if is_logical or dtype.itemsize >= 4 else None
    if levels := h5py.check_enum_dtype(dtype):  # hdf5r's logical values
        return levels.get("NA")
    if "DIMENSION_LIST" in dataset.attrs and dataset.fillvalue == default_fill(dtype):
        return dataset.fillvalue
    return None
