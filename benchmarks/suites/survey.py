"""Every job of `survey_jobs`, from Python and as a command, at three sizes."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.sparse import coo_array

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, timed
from benchmarks.suites.process import SOPD, run
from benchmarks.survey_jobs import JOBS, Job

SIZES = ("small", "large", "ten times")
REPEATED_BELOW = 0.1  # seconds
SAME_ERROR = 1 + 1e-4
# A child's peak memory starts at its parent's, so a small process launches the measured one.
LAUNCHER = """import json, resource, subprocess, sys, time
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
seconds = time.perf_counter() - began
if done.returncode not in (0, 3):
    sys.exit(done.stderr)
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))"""
SUFFIXES = {"cumulant": ".npy", "generate": ".npy", "export": ".npy", "plot": ".png"}
PRINTING = ("inspect", "compare")


def launch(*command: object) -> tuple[float, int]:
    """A command's seconds and peak bytes."""
    seconds, peak = json.loads(run(sys.executable, "-S", "-c", LAUNCHER, *command))
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


@cache
def start_up(modules: str) -> float:
    return min(launch(sys.executable, "-c", f"import {modules}")[0] for _ in range(3))


def quickest(call: Callable[[], Any]) -> tuple[float, Any]:
    """One run of a slow call, or the best of three."""
    seconds, value = timed(call)
    if seconds < REPEATED_BELOW:
        seconds = min(seconds, timed(call)[0], timed(call)[0])
    return seconds, value


def reading(load: Callable[[], Any]) -> float:
    """The quicker of two, since the first may wait for fresh pages of memory."""
    return min(timed(load)[0] for _ in range(2))


def write_array(array: Any, folder: Path) -> tuple[Path, float]:
    """The input file, and the seconds in which NumPy reads it."""
    if isinstance(array, coo_array):
        path = folder / "input.tns"
        np.savetxt(path, np.c_[np.transpose(array.coords) + 1, array.data], "%d %d %d %.9g")
        return path, reading(lambda: np.loadtxt(path))
    np.save(path := folder / "input.npy", array)
    return path, reading(lambda: np.load(path))


def as_command(job: Job, folder: Path) -> Row:
    """Its overhead is what any script would spend on starting, reading and writing."""
    name, files, handling = job.words.split()[0], {}, 0.0
    if job.array is not None:
        files["array"], handling = write_array(job.array, folder)
    if job.result is not None:
        files["result"] = folder / "model.h5"
        sopd_cli.save(job.result, files["result"])
    output = folder / f"output{SUFFIXES.get(name, '.h5')}"
    words = [word.format(**files) for word in job.words.split()]
    seconds, peak = launch(SOPD, *words, *([] if name in PRINTING else ["-o", output]))
    if output.exists():
        handling += _rewriting(output)
    modules = "numpy, h5py, click" + ", matplotlib.figure" * (name == "plot")
    return {
        "command": seconds,
        "overhead": start_up(modules) + handling,
        "peak": peak,
        "files": sum(path.stat().st_size for path in folder.iterdir()),
    }


def _rewriting(path: Path) -> float:
    content = path.read_bytes()

    def write() -> None:
        with path.open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())

    path.unlink()
    return timed(write)[0]


def measure(case: tuple[Callable, tuple]) -> Row:
    build, shapes = case
    row: Row = {"shape": "×".join(map(str, shapes[-1]))}
    for size, shape in zip(SIZES, shapes, strict=True):
        job = build(shape)
        if size == SIZES[0]:  # imports and caches
            job.call(), job.yardstick()
        (ours, result), (theirs, error) = quickest(job.call), quickest(job.yardstick)
        is_worse = error is not None and bool(error > SAME_ERROR * result.relative_error)
        is_better = error is not None and bool(SAME_ERROR * error < result.relative_error)
        with TemporaryDirectory() as folder:
            row[size] = as_command(job, Path(folder))
        row[size] |= {"call": ours, "yardstick": theirs, "mark": "†" * is_worse + "‡" * is_better}
    return row | {"against": job.against}


def present(row: Row) -> Row:
    def cell(ours: float, theirs: float, mark: str) -> str:
        return f"{format_seconds(ours)} ({float(f'{ours / theirs:.2g}'):g}{mark})"

    cells = {"case": row["case"], "largest input": row["shape"], "against": row["against"]}
    for size in SIZES:
        own = row[size]
        cells[f"Python, {size}"] = cell(own["call"], own["yardstick"], own["mark"])
    for size in SIZES:
        own = row[size]
        cells[f"command, {size}"] = cell(own["command"], own["yardstick"] + own["overhead"], "")
    return cells | {"peak / files, MB": f"{own['peak'] / 1e6:.0f} / {own['files'] / 1e6:.0f}"}


SUITE = Suite(JOBS, measure, present)
