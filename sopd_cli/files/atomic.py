"""Outputs that appear whole or not at all.

A writer fills a temporary sibling, syncs it and then gives it the output's name. It holds a lock
on the temporary meanwhile, so one that nobody has locked was left by a writer that died.
"""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sopd_cli.errors import SopdError
from sopd_cli.files.sources import STDOUT

type Destination = str | os.PathLike[str]

TEMPORARY = ".sopd-*.tmp"
ABANDONED_AFTER = 3600  # seconds without a write, on a file system that has no locks


class OutputExists(SopdError):
    def __init__(self, destination: Destination) -> None:
        super().__init__(
            f"{destination} already exists; name another output, or replace it "
            "(replace=True in Python, --force in a command)"
        )

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return SopdError, self.args


@contextmanager
def open_output(
    destination: Destination, replace: bool = False, seekable: bool = False
) -> Iterator[BinaryIO]:
    """A binary file that becomes `destination` if the block succeeds. `-` is stdout.

    With `seekable`, what goes to a pipe or a device is spooled first.
    """
    with _reporting(destination):
        if not is_stream(destination):
            path = Path(destination).resolve()
            with _temporary(path.parent) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                _publish(Path(file.name), path, destination, replace)
        elif seekable:
            import shutil
            import tempfile

            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                with _open_stream(destination) as stream:
                    shutil.copyfileobj(spool, stream)
        else:
            with _open_stream(destination) as stream:
                yield stream


def check_writable(destination: Destination) -> None:
    """Find out now, and not after the work, whether a file's folder takes it."""
    with _reporting(destination), _temporary(Path(destination).resolve().parent):
        pass


def remove_stale(folder: Destination) -> None:
    """Delete the temporaries that killed writers left in a folder."""
    for path in Path(folder).glob(TEMPORARY):
        with suppress(OSError), path.open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            except OSError:
                if time.time() - path.stat().st_mtime < ABANDONED_AFTER:
                    continue
            path.unlink()


def is_stream(destination: Destination) -> bool:
    """Whether an output is stdout, a device or a pipe, which is written to and never replaced."""
    path = Path(destination)
    return destination in STDOUT or path.is_char_device() or path.is_fifo()


@contextmanager
def _open_stream(destination: Destination) -> Iterator[BinaryIO]:
    if destination in STDOUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with Path(destination).open("wb") as stream:
            yield stream


@contextmanager
def _temporary(folder: Path) -> Iterator[BinaryIO]:
    while True:
        path = folder / TEMPORARY.replace("*", os.urandom(8).hex())
        try:
            with path.open("x+b") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # `remove_stale` may have taken it just before the lock
                    yield file
                    return
        finally:
            with suppress(OSError):
                path.unlink()


def _publish(temporary: Path, path: Path, destination: Destination, replace: bool) -> None:
    if not replace:
        with suppress(OSError):  # the name is taken, or the file system has no hard links
            os.link(temporary, path)
            return
        if path.exists():
            raise OutputExists(destination)
    temporary.replace(path)


@contextmanager
def _reporting(destination: Destination) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else error
        remedy = "check that its folder exists, is writable and has space"
        if destination in STDOUT:
            destination, remedy = "stdout", "redirect it elsewhere, or name a file with -o"
        raise SopdError(f"{destination}: can't be written ({cause}); {remedy}") from error
