"""The card: a pass against a bare product, fits against the same machine's CPUs, and TensorLy."""

import sys
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Skipped, Suite, format_seconds, median_seconds, timed
from benchmarks.race import MAX_ITERATIONS, Peer, Trial, time_peer
from benchmarks.suites.process import run
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import UsageError
from sopd_cli.tensors.device import find_card

SIZE = 1000
LARGE = {"symmetry": "iik", "shape": (SIZE,) * 3, "rank": 100, "noise": 0.1, "collinearity": 0.5}
OVERCOMPLETE = {"symmetry": "iiii", "shape": (80,) * 4, "rank": 1500, "weights": "signed"}
PEER_SECONDS = 8.0  # for one start of one variant
MARGIN = 1e-4  # within which an error counts as the same

try:
    CARD = find_card()
except UsageError as error:
    raise Skipped(str(error)) from None


@cache
def large() -> np.ndarray:
    return sopd_cli.generate(**LARGE)[0]


def row(ours: float, against: str, theirs: float, note: str = "", mark: str = "") -> Row:
    return {
        "on the card": format_seconds(ours),
        "against": against,
        "its time": mark + format_seconds(theirs),
        "ratio": f"{mark}{theirs / ours:.2f}",
        "note": note,
        "card": CARD.name,
    }


def one_pass(rank: int) -> Row:
    """The slower letter, with its factors' way up and down, against the faster bare product."""
    xp, symmetry = CARD.xp, parse_symmetry("iik")
    entries = xp.random.random((1, SIZE, SIZE, SIZE))
    tensor, random = CARD.tensor(entries, False), np.random.default_rng(0)
    factors = {letter: random.random((1, rank, SIZE)) for letter in "ik"}
    matrix, rows = entries.reshape(SIZE, -1), xp.random.random((rank, SIZE))

    def finished(call):
        return lambda: (call(), xp.cuda.Device().synchronize())

    passes = [
        partial(lambda name: tensor.contract_but(name, symmetry, factors, {}), n) for n in "ik"
    ]
    bare = [lambda: rows @ matrix, lambda: matrix.T @ rows.T]
    seconds = median_seconds(*map(finished, passes + bare), repeats=15)
    return row(max(seconds[:2]), "bare matmul", min(seconds[2:]))


def against_cpus(tensor: np.ndarray, rank: int, repeats: int = 3) -> Row:
    """From an array in main memory, so the upload counts. CUDA's own start doesn't."""
    results = {}

    def fit(device: str) -> None:
        results[device] = sopd_cli.decompose(tensor, rank=rank, device=device)

    (ours,) = median_seconds(lambda: fit("cuda"), repeats=3)
    theirs = min(timed(lambda: fit("cpu"))[0] for _ in range(repeats))
    here, there = results["cpu"].relative_error, results["cuda"].relative_error
    note = (
        f"errors {there:.0e}, {here:.0e}"
        if here < 1e-8
        else f"errors differ by {abs(there / here - 1):.0e}"
    )
    return row(ours, "the CPUs", theirs, note)


def tensorly(backend: str, init: str, linesearch: bool, trial: Trial, seed: int) -> None:
    import tensorly as tl
    from tensorly.decomposition import parafac
    from tensorly.decomposition._cp import initialize_cp

    with tl.backend_context(backend):
        place = {"dtype": tl.float64} | ({"device": "cuda"} if backend == "pytorch" else {})
        tensor, rank = tl.tensor(large(), **place), LARGE["rank"]
        if init == "normal":
            draws = np.random.default_rng(seed).standard_normal((3, SIZE, rank))
            start = (None, [tl.tensor(factor, **place) for factor in draws])
        else:
            start = initialize_cp(tensor, rank, init="svd", svd=init, random_state=seed)
        float(start[1][0][0, 0])  # waits for the card
        started = [trial.elapsed()]

        def callback(_model, error) -> None:
            error = float(error)
            if started:  # it rebuilds the start's tensor only because there is a callback
                trial.discount(trial.elapsed() - started.pop())
            else:
                trial.check(lambda: error)

        options = {"tol": 0, "return_errors": True, "linesearch": linesearch, "callback": callback}
        parafac(tensor, rank, MAX_ITERATIONS, init=start, **options)


def against_tensorly() -> Row:
    """Its fastest backend and start. One that never arrives counts for the time that it spent."""
    fit = partial(sopd_cli.decompose, large(), rank=LARGE["rank"], device="cuda")
    (ours,), target = median_seconds(fit, repeats=3), fit().relative_error * (1 + MARGIN)
    timings = {}
    for backend in ("cupy", "pytorch")[: 1 + bool(find_spec("torch"))]:
        for init, linesearch in (
            ("randomized_svd", True),
            ("randomized_svd", False),
            ("normal", True),
        ):
            name = f"TensorLy on {backend}, {init}{', line search' * linesearch}"
            peer = Peer("TensorLy", name, partial(tensorly, backend, init, linesearch))
            CARD.xp.get_default_memory_pool().free_all_blocks()
            timings[name] = time_peer(peer, target, PEER_SECONDS)
            print(name, timings[name], file=sys.stderr)
    best = min(timings, key=lambda name: timings[name][::-1])
    return row(ours, best, timings[best].seconds, mark="≥ " * timings[best].lower_bound)


def command() -> Row:
    """With everything that a process pays once: imports, CUDA's start, and reading the file."""
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "large.npy", large())
        words = (sys.executable, "-m", "sopd_cli", "decompose", path, "-r", 100, "-o", folder)
        ours, theirs = median_seconds(
            *(partial(run, *words, "--force", "--device", name) for name in ("cuda", "cpu")),
            repeats=1,
        )
    return row(ours, "the CPUs", theirs)


def small(size: int) -> Row:
    return against_cpus(sopd_cli.generate("iik", (size,) * 3, 20, noise=0.1)[0], 20)


SUITE = Suite(
    {
        **{f"pass over 8 GB, rank {rank}": partial(one_pass, rank) for rank in (5, 20, 100)},
        "fit, iik 1000³, rank 100": lambda: against_cpus(large(), LARGE["rank"], repeats=2),
        "the same, against TensorLy": against_tensorly,
        "the same, whole command": command,
        "fit, iiii 80⁴, rank 1500": lambda: against_cpus(
            sopd_cli.generate(**OVERCOMPLETE)[0], OVERCOMPLETE["rank"], repeats=1
        ),
        **{f"fit, iik {n}³, rank 20": partial(small, n) for n in (50, 100, 200, 300, 500)},
    },
    lambda case: case(),
    present=lambda row: {name: cell for name, cell in row.items() if name != "card"},
    summarise=lambda rows: f"Card: {', '.join(sorted({row['card'] for row in rows}))}.",
)
