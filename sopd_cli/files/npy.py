"""NumPy's `.npy` and `.npz`, read straight into the final array and never unpickled."""

import io
import math
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.files.container import Container, Variable
from sopd_cli.files.pipes import MAGIC_BYTES, Pipe
from sopd_cli.files.sources import ReadOptions
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data

BLOCK_BYTES = 2**20
SORTING_BYTES = 32  # for each entry of a sparse array, beside two copies of its indices
MANY_MEMBERS = 200  # such an archive stays open, or each member as an input would list them all


class NpyFile(Container):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.file = path.open("rb")

    def variable(self, name: str) -> Variable | None:
        self.file.seek(0)
        return None if name else _variable(self.file, self.file.read(MAGIC_BYTES), self.path)

    def close(self) -> None:
        self.file.close()


class NpyPipe(Container):
    def __init__(self, pipe: Pipe) -> None:
        self.only = _variable(pipe.stream, pipe.magic)

    def variable(self, name: str) -> Variable | None:
        return None if name else self.only


class NpzFile(Container):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        status = path.stat()
        version = os.getpid(), status.st_ino, status.st_size, status.st_ctime_ns
        self.archive, self.members = _open_archive(path, version)
        if not self.members:
            raise SopdError(
                "is a zip archive without NumPy arrays, such as a spreadsheet or a PyTorch file; "
                "save it as CSV or .npy"
            )
        if self.members == {"coords", "data", "shape", "fill_value"}:  # `coords` is no tensor
            raise SopdError(
                "is from the package `sparse`; save scipy.sparse.coo_array((x.data, x.coords), "
                "x.shape) with scipy.sparse.save_npz"
            )
        self.is_sparse = {"format", "shape", "data"} <= self.members  # from `sparse.save_npz`

    def names(self) -> list[str]:
        return [""] if self.is_sparse else list(self.members)

    def variable(self, name: str) -> Variable | None:
        if self.is_sparse:
            return None if name else self._sparse()
        return self._member(name) if name in self.members else None

    def close(self) -> None:
        if len(self.members) < MANY_MEMBERS:
            _open_archive.cache_clear()

    def _member(self, name: str) -> Variable:
        member = self.archive.open(f"{name}.npy")
        return _variable(member, member.read(MAGIC_BYTES))

    def _sparse(self) -> Variable:
        """Described by its members' headers, so that planning and refusing load nothing."""
        headers = {name: self._member(name).header for name in self.members}
        stored = sum(header.nbytes for header in headers.values())
        count, order = (math.prod(headers[name].shape or ()) for name in ("data", "shape"))
        sorting = count * (8 * order + SORTING_BYTES)
        require_memory(stored + sorting, "reading this sparse array", self.options.max_memory)
        shape, dtype = self._member("shape").load().entries, headers["data"].dtype
        if dtype.kind == "c":
            return Variable.dense(shape, dtype, self._load_sparse)
        return Variable.sparse(shape, count, self._load_sparse)

    def _load_sparse(self) -> Data:
        from scipy import sparse

        from sopd_cli.files.coordinates import from_scipy

        return from_scipy(sparse.load_npz(self.path), self.options).load()


@lru_cache(maxsize=1)
def _open_archive(path: Path, version: object) -> tuple[Any, set[str]]:
    """A forked process needs its own, since it would share the file's position."""
    import zipfile

    archive = zipfile.ZipFile(path)
    names = archive.namelist()
    return archive, {name.removesuffix(".npy") for name in names if name.endswith(".npy")}


def raw_bytes(array: Array) -> Array:
    """The bytes of an array in C order: a view, if it is stored that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _variable(stream: Any, magic: bytes, path: Path | None = None) -> Variable:
    """The array whose header follows `magic` in a stream, which may be a whole file."""
    major, _ = npy_format.read_magic(io.BytesIO(magic))
    parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = parse(stream)

    def load() -> Data:
        array = np.empty(math.prod(shape), dtype)
        _fill(raw_bytes(array).data, stream)
        return Data(array.reshape(shape, order="F" if fortran_order else "C"))

    def leave() -> Data:
        from sopd_cli.files.in_place import RawArray

        assert path is not None
        return Data(RawArray(path, stream.tell(), shape, dtype, fortran_order))

    return Variable.dense(shape, dtype, load, leave if path else None)


def _fill(buffer: memoryview, stream: Any) -> None:
    """Read by blocks, since a zip member copies whatever it is asked for."""
    done = 0
    while done < len(buffer):
        count = stream.readinto(buffer[done : done + BLOCK_BYTES])
        if not count:
            raise SopdError(
                f"is truncated: it has {done:,} of the {len(buffer):,} bytes that its header "
                "declares; copy or save it again"
            )
        done += count
