"""Source separation beside scikit-learn's FastICA and Picard, from recording to sources.

Every program runs to its own default tolerance. FastICA gets its faster whitening, and Picard its
orthogonal, extended form, which takes sources of either kurtosis. Times and Amari errors are means
over the seeds. The speed-up is over whichever peer and contrast was fastest.
"""

import time
import warnings
from functools import partial

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, timed
from benchmarks.mixtures import MIXED, amari_error, planted

LONG_RUN = 2.0  # seconds
IDLE = 0.12  # seconds for the threads of NumPy's or SciPy's BLAS to stop spinning


def ours(recording: np.ndarray, seed: int) -> np.ndarray:
    return sopd_cli.separate(recording, seed=seed).arrays["unmixing"]


def fastica(contrast: str, recording: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.decomposition import FastICA

    model = FastICA(fun=contrast, whiten_solver="eigh", random_state=seed)
    model.fit_transform(recording)
    return model.components_


def picard_o(recording: np.ndarray, seed: int) -> np.ndarray:
    from picard import picard

    whitening, rotation, _ = picard(recording.T, ortho=True, extended=True, random_state=seed)
    return rotation @ whitening


PEERS = {
    "FastICA, cube": partial(fastica, "cube"),
    "FastICA, logcosh": partial(fastica, "logcosh"),
    "Picard": picard_o,
}


def typical_run(call) -> tuple[float, np.ndarray]:
    """The median of three times, since short runs are noisy. A long run is made once."""
    times = []
    while len(times) < 3 and sum(times[:1]) < LONG_RUN:
        time.sleep(IDLE)
        seconds, unmixing = timed(call)
        times.append(seconds)
    return float(np.median(times)), unmixing


def measure(case: tuple, peers: dict = PEERS) -> Row:
    channels, length, seeds, kinds = case
    programs = {"sopd": ours} | peers
    figures = {name: [] for name in programs}
    for seed in range(seeds):
        random = np.random.default_rng([seed, channels])
        mixing = random.standard_normal((channels, channels))
        recording, _ = planted(mixing, length, random, kinds)
        for name, program in programs.items():
            with warnings.catch_warnings(action="ignore"):
                if seed == 0:
                    program(recording[:2000, :2], seed)  # loads its code
                seconds, unmixing = typical_run(partial(program, recording, seed))
            figures[name].append((seconds, amari_error(unmixing, mixing)))
    return {name: np.mean(own, axis=0).tolist() for name, own in figures.items()}


def present(row: Row) -> Row:
    cells = {"channels × samples": row["case"]}
    for name in filter(row.get, ("sopd", *PEERS)):
        cells[name] = f"{format_seconds(row[name][0])}; {row[name][1]:.4f}"
    if peers := [row[name][0] for name in PEERS if name in row]:
        cells["speed-up"] = f"{min(peers) / row['sopd'][0]:.1f}×"
        cells["error over cube's"] = f"{row['sopd'][1] / row['FastICA, cube'][1]:.2f}"
    return cells


SUITE = Suite(
    {
        "4 × 10,000": (4, 10_000, 3, MIXED),
        "8 × 20,000": (8, 20_000, 3, MIXED),
        "16 × 50,000": (16, 50_000, 3, MIXED),
        "32 × 100,000": (32, 100_000, 3, MIXED),
        "64 × 200,000": (64, 200_000, 2, MIXED),
        "8 × 20,000, all Laplace": (8, 20_000, 3, ("laplace",)),
        "8 × 20,000, all Student's t₅": (8, 20_000, 3, ("student",)),
        "8 × 20,000, all uniform": (8, 20_000, 3, ("uniform",)),
    },
    measure,
    present,
    measure_ours=partial(measure, peers={}),
)
