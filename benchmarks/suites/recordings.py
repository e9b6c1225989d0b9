"""How separation grows with the length of a recording, and what it recovers beyond its channels.

Memory is the peak of NumPy's allocations during the call, less the sources that it returns.
"""

import tracemalloc
from functools import partial

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, median_seconds
from benchmarks.mixtures import best_cosines, planted, spread_columns

SEEDS = 20


def extra_megabytes(separate) -> float:
    tracemalloc.start()
    sources = separate().arrays["sources"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - sources.nbytes) / 1e6


def growth(channels: int, length: int, **options) -> Row:
    random = np.random.default_rng(channels)
    long, _ = planted(random.standard_normal((channels, channels)), 10 * length, random)
    calls = [partial(sopd_cli.separate, part, **options) for part in (long[:length], long)]
    short_time, long_time = median_seconds(*calls, repeats=3)
    return {
        "time": format_seconds(short_time),
        "at ten times the length": f"{format_seconds(long_time)} ({long_time / short_time:.1f}×)",
        "MB beyond input and output": " → ".join(f"{extra_megabytes(c):.1f}" for c in calls),
    }


def overcomplete() -> Row:
    cosines, seconds = [], []
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        mixing = spread_columns(4, 6, random)
        result = sopd_cli.separate(planted(mixing, 500_000, random)[0], sources=6)
        cosines.append(best_cosines(mixing, result.arrays["mixing"]).min())
        seconds.append(result.seconds)
    return {
        "time": format_seconds(np.mean(seconds)),
        f"worst mixing cosine in {SEEDS} mixtures": f"{min(cosines):.4f}",
    }


SUITE = Suite(
    {
        "8 × 500,000": partial(growth, 8, 500_000),
        "32 × 200,000": partial(growth, 32, 200_000),
        "32 × 200,000, 4 sources": partial(growth, 32, 200_000, sources=4),
        "4 × 500,000, 6 sources": overcomplete,
    },
    measure=lambda experiment: experiment(),
)
