"""The comparison of `sweep` on many drawn problems: those of `rank`, with seeds of their own."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from benchmarks.harness import Row, Suite
from benchmarks.suites import nonnegative
from benchmarks.suites.rank import GROUP, draw_shape, planted
from benchmarks.suites.sweep import SLACK, compare

FEW = 12  # problems, where separate fits take seconds
MISSING = 0.2


def free(first: int) -> Iterator[Row]:
    for question in planted(first):
        yield compare(question.tensor, repeats=1)


def with_gaps(first: int) -> Iterator[Row]:
    for question in islice(planted(first), FEW):
        is_gap = np.random.default_rng(first).random(question.tensor.shape) < MISSING
        yield compare(np.where(is_gap, np.nan, question.tensor), repeats=1)


def bounded(first: int) -> Iterator[Row]:
    for seed in range(first, first + FEW):
        spec, shape, random = draw_shape(seed)
        rank, noise = int(random.integers(2, 16)), float(random.choice([0.01, 0.05, 0.1, 0.2]))
        tensor, *_ = nonnegative.planted(spec, shape, rank, 0.3, noise)
        yield compare(tensor, repeats=1, nonnegative=spec)


def measure(comparisons) -> Row:
    rows = list(comparisons())
    return {
        "ratios": [row["seconds"] / row["separately"] for row in rows],
        "excess": [row["excess"] for row in rows],
    }


def present(row: Row) -> Row:
    ratios, excess = np.array(row["ratios"]), np.array(row["excess"])
    return {
        "case": row["case"],
        "ratio": f"{np.exp(np.log(ratios).mean()):.2f}",
        "sweeps over half": f"{(ratios > 0.5).sum()} of {len(ratios)}",
        "ranks that end lower": f"{(excess < -SLACK).sum()} of {excess.size}",
        "ranks that end higher": f"{(excess > SLACK).sum()}",
        "by at most": f"{100 * excess.max():.2g} %",
    }


CASES = {f"drawn, {n}–{n + GROUP - 1}": partial(free, n) for n in (2000, 2000 + GROUP)} | {
    f"{100 * MISSING:.0f} % missing, 2100–{2100 + FEW - 1}": partial(with_gaps, 2100),
    f"non-negative, 2150–{2150 + FEW - 1}": partial(bounded, 2150),
}
SUITE = Suite(CASES, measure, present)
