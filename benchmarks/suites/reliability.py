"""How often default settings reach the target, over many problems and seeds."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import sopd_cli
from benchmarks.cp_cases import Planted, load_real, real_cases
from benchmarks.harness import Row, Skipped, Suite, format_seconds, timed
from benchmarks.residuals import result_error

PATTERNS = (
    "iik", "ijj", "iji", "ijk", "iii", "iikk", "ijij", "ijji", "ijil", "iiik", "iiii", "iiiii",
    "iikkm", "iiiiii",
)  # fmt: skip
MAX_ENTRIES = 50e6 / 8
DRAWN, FRESH, GROUP = 200, 1000, 25


class Attempt(NamedTuple):
    name: str
    tensor: np.ndarray
    rank: int
    target: float
    seed: int = 0


def planted_attempt(case: Planted) -> Attempt:
    tensor, truth = case.generate()
    return Attempt(f"seed {case.seed}: {case}", tensor, case.rank, case.target(tensor, truth))


def exact_attempts(spec: str) -> Iterator[Attempt]:
    for seed in range(100):
        random = np.random.default_rng([1, seed])
        sizes = {letter: int(random.integers(6, 13)) for letter in dict.fromkeys(spec)}
        shape = tuple(sizes[letter] for letter in spec)
        weights = ("normal", "signed")[seed % 2]
        yield planted_attempt(Planted(spec, shape, min(shape), weights=weights, seed=seed))


def draw(seed: int) -> Planted:
    """Any pattern, with sizes from 10 up to 50 MB, and each kind of difficulty drawn on its own."""
    random = np.random.default_rng([2, seed])

    def log_uniform(low: float, high: float) -> float:
        return low * (high / low) ** random.random()

    spec = str(random.choice(PATTERNS))
    largest = MAX_ENTRIES ** (1 / len(spec))
    sizes = {letter: int(log_uniform(10, largest)) for letter in dict.fromkeys(spec)}
    smallest = min(sizes.values())
    rank = round(log_uniform(2, min(1.5 * smallest, 50)))
    noise = float(f"{log_uniform(1e-3, 0.5):.1g}") * (random.random() > 0.2)
    cosines = float(random.choice([0, 0, 0, 0.5, 0.7, 0.9, 0.99])) * (rank <= smallest)
    spread = float(random.choice([1, 1, 1, 10, 100, 1e4]))
    weights = str(random.choice(["positive", "signed"] + ["normal"] * (spread == 1)))
    shape = tuple(sizes[letter] for letter in spec)
    return Planted(spec, shape, rank, noise, cosines, weights, spread, seed)


def drawn_attempts(first: int) -> Iterator[Attempt]:
    return (planted_attempt(draw(seed)) for seed in range(first, first + GROUP))


def real_attempts(case: Row) -> Iterator[Attempt]:
    tensor = load_real(case)
    return (Attempt(f"seed {n}", tensor, case["rank"], case["target"], n) for n in range(10))


def measure(attempts) -> Row:
    times, misses = [], []
    for name, tensor, rank, target, seed in attempts():
        seconds, result = timed(partial(sopd_cli.decompose, tensor, rank=rank, seed=seed))
        times.append(seconds)
        if not (error := result_error(tensor, result)) <= target:
            misses.append(f"{name} ({error:.6g} for {target:.6g})")
    return {"reached": len(times) - len(misses), "times": times, "misses": misses}


def present(row: Row) -> Row:
    return {
        "case": row["case"],
        "reached": f"{row['reached']} of {len(row['times'])}",
        "median time": format_seconds(np.median(row["times"])),
        "longest": format_seconds(max(row["times"])),
    }


def summarise(rows: list[Row]) -> str:
    totals = {}
    for row in rows:
        kind = row["case"].partition(",")[0]
        totals[kind] = np.add(totals.get(kind, 0), (row["reached"], len(row["times"])))
    counts = "; ".join(f"{kind}, **{hits} of {tries}**" for kind, (hits, tries) in totals.items())
    misses = "".join(f"\n- {row['case']}, {miss}" for row in rows for miss in row["misses"])
    return f"In all: {counts}." + (
        f" The misses, with error and target:\n{misses}" if misses else ""
    )


CASES = {f"exact, {spec}": partial(exact_attempts, spec) for spec in PATTERNS}
CASES |= {f"drawn, {n}–{n + GROUP - 1}": partial(drawn_attempts, n) for n in range(0, DRAWN, GROUP)}
for n in range(FRESH, FRESH + DRAWN, GROUP):  # never used for tuning
    CASES[f"fresh, {n}–{n + GROUP - 1}"] = partial(drawn_attempts, n)
try:
    CASES |= {f"real, {name}": partial(real_attempts, case) for name, case in real_cases().items()}
except Skipped as reason:
    warnings.warn(f"the real cases are left out: {reason}", stacklevel=1)
SUITE = Suite(CASES, measure, present, summarise)
