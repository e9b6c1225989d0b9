"""How often `--rank auto` finds the planted rank, and what it makes of noise and real data."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, shared_data, timed
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.tensors.dense import symmetrize

SPECS = ("iik", "iiii", "ijk")
GROUP = 50


class Question(NamedTuple):
    name: str
    tensor: np.ndarray
    rank: int | None  # None where the right answer is that no rank is clear


def draw_shape(seed: int) -> tuple[str, tuple[int, ...], np.random.Generator]:
    random, spec = np.random.default_rng([3, seed]), SPECS[seed % 3]
    sizes = {letter: int(random.integers(12, 31)) for letter in dict.fromkeys(spec)}
    return spec, tuple(sizes[letter] for letter in spec), random


def planted(first: int) -> Iterator[Question]:
    """Sizes 12 to 30, ranks 2 to 15 and noise up to 20 %. One in five has a rank above a size."""
    for seed in range(first, first + GROUP):
        spec, shape, random = draw_shape(seed)
        rank, noise = int(random.integers(2, 16)), float(random.choice([0, 0.01, 0.05, 0.1, 0.2]))
        if seed % 5 == 0:
            rank = int(random.integers(13, 16))
            shape = tuple(12 if name == "i" else n for name, n in zip(spec, shape, strict=True))
        weights = str(random.choice(["normal", "signed"]))
        tensor, _ = sopd_cli.generate(spec, shape, rank, noise=noise, weights=weights, seed=seed)
        yield Question(f"seed {seed}, {spec} {shape}, noise {noise}", tensor, rank)


def pure_noise() -> Iterator[Question]:
    for seed in range(30):
        spec, shape, random = draw_shape(seed)
        tensor = symmetrize(random.standard_normal((1, *shape)), parse_symmetry(spec))[0]
        yield Question(f"seed {seed}, {spec} {shape}", tensor, None)


def real(name: str, rank: int) -> Iterator[Question]:
    yield Question(name, np.load(shared_data() / f"{name}.npy"), rank)


def measure(questions) -> Row:
    times, clear, misses = [], 0, []
    for name, tensor, rank in questions():
        seconds, result = timed(partial(sopd_cli.decompose, tensor, rank="auto"))
        times.append(seconds)
        clear += result.details["rank_is_clear"]
        says_none = result.details["rank_reason"].startswith("No clear rank")
        if not (says_none if rank is None else result.rank == rank):
            misses.append(f"{name}: {result.rank} for {rank}")
    return {"times": times, "clear": clear, "misses": misses}


def present(row: Row) -> Row:
    count = len(row["times"])
    return {
        "case": row["case"],
        "right": f"{count - len(row['misses'])} of {count}",
        "called clear": row["clear"],
        "median time": format_seconds(np.median(row["times"])),
        "longest": format_seconds(max(row["times"])),
    }


def summarise(rows: list[Row]) -> str:
    misses = "".join(f"\n- {miss}" for row in rows for miss in row["misses"])
    return misses and f"The misses:\n{misses}"


CASES = {f"planted, {n}–{n + GROUP - 1}": partial(planted, n) for n in range(0, 200, GROUP)}
CASES["pure noise"] = pure_noise
CASES["amino, rank 3"] = partial(real, "amino", 3)
CASES["helm_scalar_products, rank 2"] = partial(real, "helm_scalar_products", 2)
SUITE = Suite(CASES, measure, present, summarise)
