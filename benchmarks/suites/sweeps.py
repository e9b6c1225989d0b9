"""The comparison of `sweep` on many drawn problems: those of `rank`, with seeds of their own."""

import numpy as np

from benchmarks.harness import Row, Suite
from benchmarks.suites.rank import GROUP, planted
from benchmarks.suites.sweep import SLACK, compare


def measure(first: int) -> Row:
    rows = [compare(question.tensor, repeats=1) for question in planted(first)]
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


SUITE = Suite({f"drawn, {n}–{n + GROUP - 1}": n for n in (2000, 2000 + GROUP)}, measure, present)
