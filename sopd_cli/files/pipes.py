"""Inputs that can be read only once: stdin, named pipes and process substitutions.

Their first bytes are kept, so the format can be asked for more than once. A `.npy` array then
flows straight into memory; the other formats need to seek, so they are spooled to a file.
"""

import atexit
import sys
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from sopd_cli.errors import SopdError
from sopd_cli.files.sources import STREAM

if TYPE_CHECKING:
    from sopd_cli.files.container import Container

GZIP = b"\x1f\x8b"
MAGIC_BYTES = 8
SPOOL_PREFIX = "sopd-pipe-"


class Pipe:
    def __init__(self, stream: BinaryIO) -> None:
        if stream.isatty():
            raise SopdError("this is a terminal; pipe the data in, or name a file")
        self.stream = stream
        self.magic = stream.read(MAGIC_BYTES)
        self.container: Container | None = None  # a reader that has consumed the header

    @cached_property
    def spool(self) -> IO[bytes]:
        import shutil
        import tempfile

        suffix = ".gz" if self.magic.startswith(GZIP) else ""  # SciPy goes by the name
        file = tempfile.NamedTemporaryFile(suffix=suffix, prefix=SPOOL_PREFIX)  # noqa: SIM115  (until exit)
        atexit.register(file.close)  # any later, its finaliser can print a traceback
        file.write(self.magic)
        shutil.copyfileobj(self.stream, file)
        file.flush()
        return file


_OPEN: dict[object, Pipe] = {}


def find_pipe(path: str) -> Pipe | None:
    """The pipe that `path` names, or None for an ordinary file."""
    if path != STREAM and not Path(path).is_fifo():
        return None
    key = sys.stdin if path == STREAM else path
    if key is None:
        raise SopdError("stdin is closed; pipe the data in, or name a file")
    if key not in _OPEN:
        _OPEN[key] = Pipe(sys.stdin.buffer if path == STREAM else Path(path).open("rb"))  # noqa: SIM115
    return _OPEN[key]


def seekable_path(path: str) -> Path:
    """A file with the content of `path`."""
    pipe = find_pipe(path)
    return Path(pipe.spool.name if pipe else path)


def first_bytes(path: str) -> bytes:
    if pipe := find_pipe(path):
        return pipe.magic
    with Path(path).open("rb", buffering=0) as file:
        return file.read(MAGIC_BYTES)
