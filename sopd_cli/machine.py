"""What this job may really use, which on a cluster is less than the machine has."""

import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from sopd_cli.errors import MemoryShortage

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_PROCESS = Path("/proc/self")
PROCESS_BYTES = 80_000_000  # Python with NumPy, h5py and BLAS buffers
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
    """Refuse to allocate more than the job has, or than the user's own `limit`."""
    if needed > memory_limit():
        shortfall = f"this job has {format_bytes(memory_limit())}; run it with more memory"
    elif limit is not None and needed > limit:
        shortfall = f"the limit is {format_bytes(limit)}; raise --max-memory"
    else:
        return
    raise MemoryShortage(f"{what} needs {format_bytes(needed)} of memory, but {shortfall}")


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
