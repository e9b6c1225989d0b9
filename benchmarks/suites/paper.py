"""Section 6 of Li, Navasca and Glenn's paper on symmetric outer product decomposition.

As there, factors are Gaussian and a run ends when ‖T − model‖² < 1e-10. A seed gives every method
the same start.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import sopd_cli
from benchmarks.harness import OUT, ROOT, Row, Suite, format_seconds, timed
from benchmarks.residuals import result_error

SQUARED_ERROR = 1e-10
LIMITS = {"pcls": 2000, "pcls-power": 2000, "als": 20_000}  # of iterations, by method
SIZES, SIZE_STARTS, SIZE_LIMIT = range(10, 100, 10), 3, 1000


class Run(NamedTuple):
    solved: bool
    iterations: int
    seconds: float
    squared_errors: np.ndarray


type Runs = dict[str, list[Run]]  # by method, then by start


def run_methods(spec: str, shape: tuple[int, ...], rank: int, starts: int, limit=np.inf) -> Runs:
    tensor, _ = sopd_cli.generate(spec, shape, rank)
    norm = np.linalg.norm(tensor)
    target = SQUARED_ERROR**0.5 / norm
    fit = partial(sopd_cli.decompose, tensor, rank=rank, symmetry=spec, tol=0, target_error=target)

    def run(method: str, seed: int) -> Run:
        most = min(LIMITS[method], limit)
        seconds, result = timed(lambda: fit(method=method, seed=seed, max_iterations=most))
        history = (result.convergence["relative_error"] * norm) ** 2
        return Run(result_error(tensor, result) <= target, result.iterations, seconds, history)

    for method in LIMITS:
        fit(method=method, max_iterations=1)  # loads the method's code
    return {method: [run(method, seed) for seed in range(starts)] for method in LIMITS}


def describe(runs: Runs) -> Row:
    """Means over all starts, where one that fails counts with all its iterations."""
    return {
        method: f"{sum(run.solved for run in own)} of {len(own)} solved; "
        f"{np.mean([run.iterations for run in own]):.1f} iterations; "
        f"{format_seconds(np.mean([run.seconds for run in own]))}"
        for method, own in runs.items()
    }


def panels(count: int) -> list[Axes]:
    return list(Figure((5 * count, 3.4), layout="constrained").subplots(1, count, squeeze=False)[0])


def save(axes: Axes, number: str) -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    axes.legend()
    axes.figure.savefig(OUT / f"paper-{number}.png", dpi=110)


def plot_convergence(runs: Runs, number: str) -> None:
    """The starts on which ALS takes its median and its greatest number of iterations."""
    order = np.argsort([run.iterations for run in runs["als"]], kind="stable")
    chosen = {"A typical start for ALS": order[len(order) // 2], "Its worst start": order[-1]}
    for axes, (title, start) in zip(panels(2), chosen.items(), strict=True):
        for method, own in runs.items():
            errors = own[start].squared_errors
            axes.loglog(np.arange(1, len(errors) + 1), errors, label=method)
        axes.set(title=title, xlabel="iteration", ylabel="‖T − model‖²")
        axes.set_ylim(bottom=SQUARED_ERROR / 10)
    save(axes, number)


def convergence(number: str, reported: str, *problem) -> Row:
    runs = run_methods(*problem)
    plot_convergence(runs, number)
    return {"the paper": reported} | describe(runs)


def scaling() -> Row:
    by_size = [run_methods("iik", (size,) * 3, size, SIZE_STARTS, SIZE_LIMIT) for size in SIZES]
    (axes,) = panels(1)
    for method in LIMITS:
        means = np.array([np.mean([run.seconds for run in runs[method]]) for runs in by_size])
        solved = np.array([all(run.solved for run in runs[method]) for runs in by_size])
        (line,) = axes.semilogy(SIZES, means, "o-", markerfacecolor="white", label=method)
        axes.plot(np.array(SIZES)[solved], means[solved], "o", color=line.get_color())
    axes.set(xlabel="size and rank", ylabel="mean seconds", title="Hollow: some start fell short")
    save(axes, "6.2")
    return {"the paper": "ALS's time grows faster"} | describe(by_size[-1])


def cumulant() -> Row:
    tensor = np.load(ROOT / "sample_data" / "example3_cumulant.npy")
    row = {"the paper": "PCLS unmixes, ALS doesn't"}
    for method in (*LIMITS, "auto"):
        weights = sopd_cli.decompose(tensor, rank=2, method=method).weights
        row[method] = "weights " + ", ".join(f"{weight:.6f}" for weight in weights)
    return row


def separation() -> Row:
    """Figure 6.5. Each method unmixes the recording by decomposing its cumulant."""
    mixed = np.loadtxt(ROOT / "sample_data" / "example3_signals.csv", delimiter=",", skiprows=1)
    times = (np.arange(len(mixed)) + 0.5) * 8 * np.pi / len(mixed)
    true = np.stack([2**0.5 * np.sin(times), np.sign(np.sin(2 * times))], axis=1)
    row, shown = {"the paper": "PCLS unmixes, ALS doesn't"}, {"sources": true, "mixed": mixed}
    for method in (*LIMITS, "auto"):
        found = sopd_cli.separate(mixed, method=method).arrays["sources"]
        correlations = np.corrcoef(true.T, found.T)[:2, 2:]
        nearest = np.abs(correlations).argmax(axis=1)
        matched = correlations[[0, 1], nearest]
        row[method] = f"correlations {abs(matched[0]):.6f}, {abs(matched[1]):.6f}"
        if method in ("pcls", "als"):
            shown[f"by {method}"] = found[:, nearest] * np.sign(matched)
    figure = Figure((10, 6), layout="constrained")
    grid = figure.subplots(len(shown), 2, sharex=True, sharey=True)
    for pair, (title, signals) in zip(grid, shown.items(), strict=True):
        pair[0].set_ylabel(title)
        for axes, signal in zip(pair, signals.T, strict=True):
            axes.plot(times, signal)
    figure.supxlabel("t")
    OUT.mkdir(parents=True, exist_ok=True)
    figure.savefig(OUT / "paper-6.5.png", dpi=110)
    return row


TABLE = "PCLS: 258.7 iterations, 6.14 s. ALS: 3445.0 iterations, 17.15 s"
SUITE = Suite(
    {
        "Table 6.1, Figure 6.1: 17×17×18, rank 17": partial(
            convergence, "6.1", TABLE, "iik", (17, 17, 18), 17, 50
        ),
        "Figure 6.2, at 90×90×90, rank 90": scaling,
        "Figure 6.3: 10⁴, rank 10": partial(
            convergence, "6.3", "ALS swamps, PCLS doesn't", "iiii", (10,) * 4, 10, 10
        ),
        "Figure 6.4: 15⁴, rank 10": partial(
            convergence, "6.4", "PCLS: 4.28 s. ALS: 27.21 s", "iiii", (15,) * 4, 10, 10
        ),
        "Section 6.3: the 2×2×2×2 cumulant": cumulant,
        "Figure 6.5: a sine and a square wave": separation,
    },
    measure=lambda experiment: experiment(),
)
