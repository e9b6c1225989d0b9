"""What this job may really use, which on a cluster is less than the machine has."""

import os
import resource
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sopd_cli.errors import MemoryShortage

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_PROCESS = Path("/proc/self")
PROCESS_BYTES = 80_000_000  # Python with NumPy, h5py and BLAS buffers
SLIGHT_BYTES = 40_000_000  # arrays up to this size are held against a limit without the process
WORKING_FACTOR = 1.6  # a fit's peak memory over the size of its tensor


@cache
def memory_limit() -> int:
    """The bytes available to this job: the tightest of all the limits that apply to it."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    settings = cgroup_settings("memory", "memory.max", "memory.limit_in_bytes")
    cgroups = [int(setting) for setting in settings if setting.isdigit()]
    return min(physical, *cgroups, *_process_limits(), *_slurm_limits())


def array_room(limit: int | None = None) -> int:
    """The bytes left for arrays once Python and its libraries have theirs."""
    limit = min(limit or memory_limit(), memory_limit())
    return max(limit - PROCESS_BYTES, limit // 2)


def require_memory(needed: int, what: str, limit: int | None = None) -> None:
    """Refuse arrays that would take the process past what the job has, or the user's `limit`."""
    require_total(needed, PROCESS_BYTES * (needed > SLIGHT_BYTES), what, limit)


def require_total(arrays: int, process: int, what: str, limit: int | None) -> None:
    if (total := arrays + process) > memory_limit():
        shortfall = f"this job has {format_bytes(memory_limit())}; run it with more memory"
    elif limit is not None and total > limit:
        least = -(-total // 1_000_000)  # rounded up, so that it passes this check
        shortfall = f"the limit is {format_bytes(limit)}; raise --max-memory to {least}MB or more"
    else:
        return
    is_noticeable = 200 * process > arrays  # in three digits
    beside = f", and {format_bytes(process)} for Python" if is_noticeable else ""
    raise MemoryShortage(f"{what} needs {format_bytes(arrays)} of memory{beside}, but {shortfall}")


@dataclass
class Budget:
    """The user's limit, and the bytes that an input and the tensors made from it hold of that."""

    limit: int | None = None
    held: int = 0

    @property
    def spare(self) -> int:
        return max(array_room(self.limit) - self.held, 0)

    def require(self, needed: int, what: str) -> None:
        require_memory(self.held + needed, what, self.limit)

    def hold(self, needed: int, what: str, briefly: int = 0) -> None:
        """For arrays that last as long as the fit, and take `briefly` more while they are made."""
        self.require(needed + briefly, what)
        self.held += needed


def blas_threads() -> int:
    """The CPUs that this fit may use, as the size of NumPy's thread pool states them."""
    return max((library["num_threads"] for library in _blas().info()), default=1)


def one_blas_thread() -> AbstractContextManager:
    return _blas().limit(limits=1)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def format_bytes(count: int) -> str:
    units = ("bytes", "kB", "MB", "GB", "TB", "PB", "EB")
    if count >= 1000 ** len(units):
        return "over 1000 EB"
    power = sum(count >= 999.5 * 1000**step for step in range(len(units) - 1))
    return f"{count / 1000**power:.3g} {units[power]}"


def cgroup_settings(controller: str, *file_names: str) -> Iterator[str]:
    """A controller's settings on this process's cgroup and its ancestors, in v1 and v2."""
    for line in _read(OWN_PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            for name in file_names:
                if setting := _read(CGROUP_ROOT / controllers / folder / name):
                    yield setting


def _process_limits() -> Iterator[int]:
    """What `ulimit -v` and `ulimit -d` leave. Both count the libraries already loaded."""
    for kind, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            pages = _read(OWN_PROCESS / "statm").split()
            yield limit - (int(pages[column]) * resource.getpagesize() if pages else 0)


def _slurm_limits() -> Iterator[int]:
    """The allocation, which a cluster without cgroups enforces by watching the job."""

    def variable(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    if mebibytes := variable("MEM_PER_NODE") or variable("MEM_PER_CPU") * variable("CPUS_ON_NODE"):
        yield mebibytes * 2**20


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
