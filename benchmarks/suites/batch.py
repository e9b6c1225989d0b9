"""Many inputs in one command, and many tensors in one input. Our times are whole processes."""

import json
import shutil
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, median_seconds, timed
from benchmarks.race import run_trial
from benchmarks.suites.process import SOPD, measure, peak_bytes, run

EXACT = 1e-10
PEER_FILES = 12
PEER_SECONDS = 0.5  # for one file; a peer that needs longer is let off with this much
PEER_TENSORS = 200
READ_AND_WRITE = """import pathlib, sys, numpy, sopd_cli
data, result, out = map(pathlib.Path, sys.argv[1:])
model = sopd_cli.load(result)
for path in data.iterdir():
    numpy.load(path)
    sopd_cli.save(model, out / path.name)"""


def plant(folder: Path, count: int, shape=(17, 17, 18), rank=17, **recipe) -> Path:
    folder.mkdir()
    for seed in range(count):
        np.save(
            folder / f"{seed}.npy", sopd_cli.generate("iik", shape, rank, seed=seed, **recipe)[0]
        )
    return folder


def decompose(data: Path, *options: object) -> tuple[float, list[dict]]:
    """The time and the JSON lines of one command into an empty folder."""
    out = data.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    accept = "--accept=max_iterations,degenerate"
    seconds, text = timed(
        lambda: run(SOPD, "decompose", data, "-o", f"{out}/", "-q", accept, *options)
    )
    return seconds, [json.loads(line) for line in text.splitlines()]


def row(ours: str, against: str, ratio: float, goal: str) -> Row:
    return {"sopd": ours, "against": against, "ratio": ratio, "goal": goal}


def tensorly_seconds_per_file(data: Path) -> float:
    """A lower bound: its quickest variant, stopped on arrival, with no charge for files."""
    from benchmarks.cp_peers import cp_peers

    times = defaultdict(list)
    for seed in range(PEER_FILES):
        for peer in cp_peers(np.load(data / f"{seed}.npy"), 17, ["TensorLy"]):
            times[peer.variant].append(run_trial(peer, seed, EXACT, PEER_SECONDS).outcome(0.0)[0])
    return min(map(statistics.mean, times.values()))


def against_tensorly(folder: Path) -> Row:
    seconds, lines = decompose(plant(folder / "data", 1000), "-r", 17)
    solved = sum(line["relative_error"] <= EXACT for line in lines)
    peer = 1000 * tensorly_seconds_per_file(folder / "data")
    against = f"≥ {format_seconds(peer)} for TensorLy, from {PEER_FILES} files"
    return row(f"{format_seconds(seconds)}; {solved} reach 1e-10", against, peer / seconds, "≥ 10")


def against_files(folder: Path) -> Row:
    data = plant(folder / "data", 1000)
    seconds, lines = decompose(data, "-r", 17)
    (copies := folder / "copies").mkdir()
    floor, _ = timed(
        lambda: run(sys.executable, "-c", READ_AND_WRITE, data, lines[0]["output"], copies)
    )
    against = f"{format_seconds(floor)} for one process to read them and write results"
    return row(format_seconds(seconds), against, seconds / floor, "≤ 2")


def two_jobs(inputs: int, folder: Path) -> Row:
    data = plant(folder / "data", inputs, (60, 60, 60), 20, noise=0.3)
    options = ["-r", 20, "-m", "als", "--tol", 0, "--threads", 1, "--max-iterations"]
    trial = decompose(data, *options, 50, "-j", 1)[1]
    iterations = round(50 / min(line["seconds"] for line in trial))  # a second's worth
    commands = (partial(decompose, data, *options, iterations, "-j", jobs) for jobs in (1, 2))
    one, two = median_seconds(*commands, repeats=3)
    return row(format_seconds(two), f"{format_seconds(one)} with one job", one / two, "≥ 1.7")


def ten_times_the_inputs(folder: Path) -> Row:
    few, many = (
        decompose(plant(folder / str(count), count, (8, 8, 10), 3), "-r", 3)[0] / count
        for count in (1000, 10_000)
    )
    return row(
        f"{format_seconds(many)} each", f"{format_seconds(few)} with 1000", many / few, "≤ 1.2"
    )


def each_against_tensorly(symmetry: str, shape: tuple[int, ...], rank: int, folder: Path) -> Row:
    from tensorly import cp_to_tensor
    from tensorly.decomposition import parafac

    stack, truth = sopd_cli.generate(symmetry, shape, rank, noise=0.05, count=100_000)
    np.save(folder / "many.npy", stack)
    seconds, (line,) = decompose(folder / "many.npy", "--each", "-r", rank)
    ours = np.mean(sopd_cli.load(line["output"]).relative_error <= truth.relative_error)
    sample = stack[:PEER_TENSORS]
    peer, models = timed(lambda: [parafac(tensor, rank, random_state=0) for tensor in sample])
    errors = [
        np.linalg.norm(tensor - cp_to_tensor(model)) / np.linalg.norm(tensor)
        for tensor, model in zip(sample, models, strict=True)
    ]
    theirs = np.mean(errors <= truth.relative_error[:PEER_TENSORS])
    seconds, peer = seconds / len(stack), peer / PEER_TENSORS
    return row(
        f"{format_seconds(seconds)} each; {ours:.2%} reach the noise",
        f"{format_seconds(peer)} for TensorLy; {theirs:.1%} of {PEER_TENSORS}",
        peer / seconds,
        "≥ 30",
    )


def each_memory(folder: Path) -> Row:
    def beyond_files(count: int) -> int:
        many, fit = folder / f"{count}.npy", folder / f"{count}.h5"
        np.save(many, sopd_cli.generate("iik", (8, 8, 10), 3, noise=0.05, count=count)[0])
        accept = "--accept=max_iterations,degenerate"
        peak = peak_bytes(SOPD, "decompose", many, "--each", "-r", 3, "-o", fit, "-q", accept)
        return peak - many.stat().st_size - fit.stat().st_size

    few, many = beyond_files(10_000), beyond_files(100_000)
    return row(f"{many / 1e6:.0f} MB", f"{few / 1e6:.0f} MB with 10,000", many / few, "about 1")


SUITE = Suite(
    {
        "1000 files of 17×17×18 at rank 17, speed-up": against_tensorly,
        "the same files, over the floor": against_files,
        "two jobs on four one-second fits, speed-up": partial(two_jobs, 4),
        "two jobs on twelve, speed-up": partial(two_jobs, 12),
        "10,000 files, time per file": ten_times_the_inputs,
        "--each, 100,000 of 8×8×10 at rank 3": partial(each_against_tensorly, "iik", (8, 8, 10), 3),
        "--each, 100,000 of 3×3×3×3 at rank 2": partial(each_against_tensorly, "iiii", (3,) * 4, 2),
        "--each, memory beyond input and output": each_memory,
    },
    measure,
)
