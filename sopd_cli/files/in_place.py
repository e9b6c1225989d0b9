"""Arrays that stay in their `.npy` or HDF5 file, because they are larger than memory."""

import os
import zlib
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Shape
from sopd_cli.errors import SopdError
from sopd_cli.tensors.boxes import Box, cut, extents, whole
from sopd_cli.tensors.stored import StoredArray

if TYPE_CHECKING:
    from sopd_cli.files.packing import Packing

# gzip's limit is about 1000. A file that declares far more than it holds would be read for hours.
MAX_COMPRESSION = 2000
GZIP, SHUFFLE = 1, 2  # HDF5's numbers for these filters


class FileArray(StoredArray):
    """Entries in one or more files, none of which may change while the array is in use."""

    def watch(self, paths: Iterable[Path]) -> None:
        self.stamps = {path: _stamp(path) for path in map(Path.absolute, paths)}
        self.path = next(iter(self.stamps))
        self.stored_bytes = sum(size for size, _ in self.stamps.values())

    def check(self) -> None:
        for path, stamp in self.stamps.items():
            try:
                is_same = _stamp(path) == stamp
            except OSError as error:
                raise SopdError(f"{path} can't be read ({error.strerror})") from error
            if not is_same:
                raise SopdError(f"{path} changed during the fit; run it again once it is complete")


class RawArray(FileArray):
    """Entries one after another from some offset: `.npy`, and HDF5 without chunks."""

    def __init__(self, path: Path, offset: int, shape: Shape, dtype: Any, is_fortran: bool) -> None:
        super().__init__(shape, dtype, is_fortran)
        self.offset = offset
        self.watch([path])
        if self.stored_bytes < offset + self.nbytes:
            raise SopdError(
                f"is truncated: it has {self.stored_bytes - offset:,} of the {self.nbytes:,} bytes "
                "that its header declares; copy or save it again"
            )

    def read(self, box: Box, buffer: Array) -> Array:
        self.check()
        offsets, length = self._runs(box)
        with self.path.open("rb", buffering=0) as file:
            for number, offset in enumerate(offsets):
                rest = buffer.data[number * length : (number + 1) * length]
                while rest:  # a read may stop short
                    count = os.preadv(file.fileno(), [rest], offset + length - len(rest))
                    if not count:
                        raise SopdError(f"{self.path} shrank during the fit; run it again")
                    rest = rest[count:]
        return self.shaped(buffer, box)

    def _runs(self, box: Box) -> tuple[Iterable[int], int]:
        """Where each stretch of the file that lies in the box begins, and their length in bytes."""
        flip = -1 if self.is_fortran else 1
        box, shape = box[::flip], self.shape[::flip]
        sizes = extents(box)
        last = max((mode for mode in range(self.ndim) if sizes[mode] < shape[mode]), default=0)
        strides = [self.dtype.itemsize * prod(shape[mode + 1 :]) for mode in range(last + 1)]
        steps = [
            range(span.start * stride, span.stop * stride, stride)
            for span, stride in zip(box, strides, strict=False)
        ]
        first = self.offset + steps[-1].start
        return map(sum, product([first], *steps[:-1])), sizes[last] * strides[last]


class DatasetArray(FileArray):
    """An HDF5 dataset that needs the library: chunked, compressed, packed or virtual."""

    def __init__(self, file: Any, name: str, packing: Packing | None, is_reversed: bool) -> None:
        """`file` is a `GuardedFile`, which this array opens again wherever it is read."""
        dataset = file.checked(file.find(name))
        self.flip = -1 if is_reversed else 1
        chunks = dataset.chunks and dataset.chunks[:: self.flip]
        dtype = dataset.dtype if packing is None else packing.dtype
        super().__init__(dataset.shape[:: self.flip], dtype, is_reversed, chunks)
        self.name, self.packing, self.allow_external = name, packing, file.allow_external
        self.inflates = _is_as_numpy(dataset) and _filters(dataset) in ([GZIP], [SHUFFLE, GZIP])
        folder = Path(dataset.file.filename).parent
        self.watch([*file.files, *(folder / part[0] for part in dataset.external or ())])
        if dataset.nbytes > MAX_COMPRESSION * self.stored_bytes + 10**9:
            raise SopdError(
                f"declares {dataset.nbytes:,} bytes but holds {self.stored_bytes:,}, and needs "
                "more memory than this job has; if it is that empty, save it as a .tns list"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        from sopd_cli.files.external import GuardedFile

        file = GuardedFile(self.path, self.allow_external)
        return file, file.checked(file.find(self.name))

    def read(self, box: Box, buffer: Array) -> Array:
        self.check()
        dataset, box = self._opened[1], box[:: self.flip]
        entries = buffer[: prod(extents(box)) * dataset.dtype.itemsize].view(dataset.dtype)
        entries = entries.reshape(extents(box))
        try:
            if not (self.inflates and _inflate(dataset, box, entries)):
                dataset.read_direct(entries, box)
        except (OSError, zlib.error) as error:
            self.check()
            raise SopdError(f"{self.path} is damaged ({error}); copy or save it again") from error
        if self.packing is not None:
            entries = self.packing.unpack(entries)
        return entries.T if self.is_fortran else entries


def in_dataset(file: Any, name: str, packing: Packing | None, is_reversed: bool) -> FileArray:
    """Where a dataset is plain bytes, threads read it without waiting for the library's lock."""
    dataset = file.find(name)
    offset = dataset.id.get_offset()
    is_plain = packing is None or (packing.is_plain and packing.dtype == dataset.dtype)
    if offset is None or not is_plain or not _is_as_numpy(dataset):
        return DatasetArray(file, name, packing, is_reversed)
    shape = dataset.shape[:: -1 if is_reversed else 1]
    return RawArray(Path(dataset.file.filename), offset, shape, dataset.dtype, is_reversed)


def _inflate(dataset: Any, box: Box, entries: Array) -> bool:
    """Decompress whole chunks here, in parallel, since the library does so under one lock.

    Returns false for a box that the library must read, such as one with an unwritten chunk.
    """
    chunks, dtype = dataset.chunks, dataset.dtype
    if any(span.start % size for span, size in zip(box, chunks, strict=True)):
        return False
    planes = dtype.itemsize if dataset.shuffle else 1
    for chunk, place in zip(cut(box, chunks), cut(whole(entries.shape), chunks), strict=True):
        try:
            skipped, packed = dataset.id.read_direct_chunk(tuple(span.start for span in chunk))
        except RuntimeError:
            return False
        size = prod(chunks) * dtype.itemsize
        raw = b"" if skipped else zlib.decompressobj().decompress(packed, size + 1)
        if len(raw) != size:
            return False
        values = np.frombuffer(raw, np.uint8).reshape(planes, -1).T.ravel().view(dtype)
        entries[place] = values.reshape(chunks)[whole(extents(chunk))]
    return True


def _filters(dataset: Any) -> list[int]:
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]


def _is_as_numpy(dataset: Any) -> bool:
    """Whether the stored bytes need no conversion, as those of a 12-bit integer would."""
    from h5py import h5t

    return dataset.id.get_type() == h5t.py_create(dataset.dtype)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
