"""What the whole command costs: its start-up time, and its memory on a large tensor."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import ROOT, Row, Suite, format_seconds, median_seconds

SOPD = Path(sys.executable).with_name("sopd")
IMPORTS = "import numpy, h5py, click, rich.progress"
# A child's peak starts at its parent's, so a small process launches the one that is measured.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def run(*command: object) -> str:
    """Run a command as users would, with bytecode cached, and return its output."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": ""}
    words = list(map(str, command))
    return subprocess.run(
        words, check=True, stdout=subprocess.PIPE, env=environment
    ).stdout.decode()


def peak_bytes(*command: object) -> int:
    """The most resident memory that a command holds."""
    return int(run(sys.executable, "-c", PEAK, *command)) * (
        1 if sys.platform == "darwin" else 1024
    )


def start_up(folder: Path) -> Row:
    sample = ROOT / "sample_data" / "example1.npy"
    ours, floor = median_seconds(
        lambda: run(SOPD, "decompose", sample, "-r", 17, "-o", folder / "fit.h5", "--force"),
        lambda: run(sys.executable, "-c", IMPORTS),
        repeats=15,
    )
    return {
        "sopd decompose": format_seconds(ours),
        "against": f"{format_seconds(floor)} for `{IMPORTS}`",
        "ratio": ours / floor,
    }


def memory(folder: Path) -> Row:
    path = folder / "large.npy"
    run(SOPD, "generate", "-s", "iik", "--shape=500,500,500", "-r", 20, "--noise", 0.1, "-o", path)
    peak, size = peak_bytes(SOPD, "decompose", path, "-r", 20, "-o", folder), path.stat().st_size
    return {
        "sopd decompose": f"{peak / 1e9:.2f} GB",
        "against": f"{size / 1e9:.2f} GB of tensor",
        "ratio": peak / size,
    }


def measure(case) -> Row:
    with TemporaryDirectory() as folder:
        return case(Path(folder))


SUITE = Suite(
    {"time, 17×17×18 at rank 17": start_up, "peak memory, 500×500×500 at rank 20": memory}, measure
)
