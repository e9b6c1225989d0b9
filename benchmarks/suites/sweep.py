"""One sweep over ranks 1 to 10 against ten separate fits, in time and in error."""

from functools import partial

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, median_seconds, shared_data
from benchmarks.residuals import result_error

RANKS = range(1, 11)
SLACK = 1e-4  # relative, as for any target
EXACT = 1e-10  # below which errors count as equal


def planted(spec: str, shape: tuple[int, ...], rank: int, noise: float, **more) -> np.ndarray:
    return sopd_cli.generate(spec, shape, rank, noise=noise, **more)[0]


def real(name: str) -> np.ndarray:
    return np.load(shared_data() / f"{name}.npy")


def measure(make) -> Row:
    return compare(make(), repeats=5)


def compare(tensor: np.ndarray, repeats: int, **options) -> Row:
    def sweep() -> list[sopd_cli.Result]:
        models = sopd_cli.decompose(tensor, rank=RANKS, **options).ranks
        return [models[rank] for rank in RANKS]

    def separate() -> list[sopd_cli.Result]:
        return [sopd_cli.decompose(tensor, rank=rank, **options) for rank in RANKS]

    seconds, separately = median_seconds(sweep, separate, repeats=repeats)
    ours, theirs = (
        np.array([result_error(tensor, fit) for fit in fits()]) for fits in (sweep, separate)
    )
    return {
        "seconds": seconds,
        "separately": separately,
        "excess": (np.maximum(ours, EXACT) / np.maximum(theirs, EXACT) - 1).tolist(),
    }


def present(row: Row) -> Row:
    excess = dict(zip(RANKS, row["excess"], strict=True))
    higher = [f"{rank} (+{100 * by:.2g} %)" for rank, by in excess.items() if by > SLACK]
    return {
        "case": row["case"],
        "sweep": format_seconds(row["seconds"]),
        "ten fits": format_seconds(row["separately"]),
        "ratio": f"{row['seconds'] / row['separately']:.2f}",
        "ranks that end lower": sum(by < -SLACK for by in excess.values()),
        "ranks that end higher": ", ".join(higher) or "none",
    }


def summarise(rows: list[Row]) -> str:
    ratio = np.exp(np.mean([np.log(row["seconds"] / row["separately"]) for row in rows]))
    excess = np.array([row["excess"] for row in rows])
    return (
        f"The sweep takes **{ratio:.2f}** of the time (geometric mean). Of {excess.size} ranks it "
        f"ends lower at {(excess < -SLACK).sum()} and higher at **{(excess > SLACK).sum()}**."
    )


CASES = {
    "iik 30×30×30, rank 5, 10 % noise": partial(planted, "iik", (30, 30, 30), 5, 0.1),
    "iik 30×30×30, rank 10, 10 % noise": partial(planted, "iik", (30, 30, 30), 10, 0.1),
    "iik 17×17×18, rank 17, exact": partial(planted, "iik", (17, 17, 18), 17, 0),
    "iik 20×20×20, rank 6, exact": partial(planted, "iik", (20, 20, 20), 6, 0),
    "iik 60×60×200, rank 8, 20 % noise": partial(planted, "iik", (60, 60, 200), 8, 0.2),
    "iik 200×200×100, rank 12, 10 % noise": partial(planted, "iik", (200, 200, 100), 12, 0.1),
    "iiii 15⁴, rank 7, 5 % noise": partial(planted, "iiii", (15,) * 4, 7, 0.05, weights="signed"),
    "ijk 25×30×35, rank 6, 10 % noise": partial(planted, "ijk", (25, 30, 35), 6, 0.1),
    "iik 80×80×90, rank 30, 10 % noise": partial(planted, "iik", (80, 80, 90), 30, 0.1),
    "ijk 100×100×100, rank 5, 10 % noise": partial(planted, "ijk", (100, 100, 100), 5, 0.1),
}
for name in (
    "amino", "helm_scalar_products", "kinship_terms", "erp_covariances", "girls", "tv_ratings",
    "foetal_ecg_cumulant",
):  # fmt: skip
    CASES[name] = partial(real, name)
SUITE = Suite(CASES, measure, present, summarise)
