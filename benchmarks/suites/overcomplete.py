"""Exact tensors of a rank far above their size, timed in units of one large matrix product."""

import numpy as np

import sopd_cli
from benchmarks.cp_cases import EXACT, Planted
from benchmarks.harness import Row, Suite, format_seconds, median_seconds
from benchmarks.residuals import result_error

GOALS = {  # in matrix products; None where solving it is the goal
    Planted("iiii", (20,) * 4, 120, weights="signed"): 0.15,
    Planted("iiii", (30,) * 4, 300, weights="signed"): 1.0,
    Planted("iiii", (40,) * 4, 400, weights="signed"): 1.6,
    Planted("iiii", (45,) * 4, 800, weights="signed"): None,
    Planted("iiiiii", (11,) * 6, 250, weights="signed"): None,
}


def measure(case: Planted) -> Row:
    tensor, _ = case.generate()
    left, right = np.random.default_rng(0).standard_normal((2, 3000, 3000))
    results = []
    ours, product = median_seconds(
        lambda: results.append(sopd_cli.decompose(tensor, rank=case.rank)),
        lambda: left @ right,
        repeats=3 if GOALS[case] else 1,
    )
    error = result_error(tensor, results[-1])
    return {
        "error": error,
        "sopd": format_seconds(ours),
        "3000×3000 matmul": format_seconds(product),
        "ratio": ours / product if error <= EXACT else "not solved",
        "goal": f"≤ {GOALS[case]}" if GOALS[case] else "solved",
    }


SUITE = Suite({str(case): case for case in GOALS}, measure)
