"""The CPUs that the job really has, and their division into workers and BLAS threads.

Workers come first: separate fits scale almost perfectly, whereas threads speed up only the large
products within one. This module imports no NumPy, which sizes its thread pool once, on import.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from sopd_cli.machine import cgroup_settings

THREAD_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
)


@dataclass(frozen=True)
class Cpus:
    """What the job has and what the user asked for."""

    available: int
    jobs: int | None = None
    threads: int | None = None
    thread_cap: int | None = None  # from the environment; it yields to `threads`

    def workers(self, inputs: int) -> int:
        return max(1, min(inputs, self.jobs or self.available // (self.threads or 1)))

    def threads_among(self, side_by_side: int) -> int:
        """The BLAS threads of each fit when so many run at once."""
        share = max(1, self.available // side_by_side)
        return self.threads or min(share, self.thread_cap or share)


def find_cpus(jobs: int | None = None, threads: int | None = None) -> Cpus:
    caps = [count for name in THREAD_VARIABLES if (count := _count_in(name))]
    return Cpus(available_cpus(), jobs, threads, caps[0] if caps else None)


def available_cpus() -> int:
    """The least of the CPU affinity, the cgroup quotas and Slurm's allocation."""
    limits = [os.process_cpu_count() or 1, _count_in("SLURM_CPUS_PER_TASK"), *_cgroup_quotas()]
    return min(limit for limit in limits if limit)


def _cgroup_quotas() -> Iterator[int]:
    """In whole CPUs. Version 2 keeps a quota and its period in one file, and version 1 in two."""
    settings = cgroup_settings("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    words = " ".join(settings).split()
    for quota, period in zip(words[::2], words[1::2], strict=False):
        if quota.isdecimal():
            yield math.ceil(int(quota) / int(period))


def preset_threads(count: int | None = None) -> None:
    """Size the thread pool of every BLAS library that loads from now on, by default to all CPUs."""
    count = count or find_cpus().threads_among(1)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))


@lru_cache(maxsize=1)  # finding the libraries takes longer than a small fit
def use_threads(count: int) -> None:
    """Size the thread pools that are running too."""
    from threadpoolctl import threadpool_limits

    preset_threads(count)
    threadpool_limits(count)


def _count_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
