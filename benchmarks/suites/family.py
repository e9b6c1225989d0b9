"""What Newton's method, CANDELINC and sparse fits promise, beyond time to a target."""

import tracemalloc
from collections.abc import Callable
from time import perf_counter

import numpy as np
from scipy.sparse import coo_array

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, timed
from benchmarks.tucker_cases import gradient_norm, multiply, result_error

GRADIENT = 1e-10


def iterations_to_gradient(tensor: np.ndarray, rank: int, method: str) -> tuple[int, float]:
    """The fewest iterations that leave a gradient norm below `GRADIENT`, and their time."""

    def fit(iterations: int):
        return sopd_cli.tucker(tensor, rank=rank, method=method, tol=0, max_iterations=iterations)

    def arrives(iterations: int) -> bool:
        return gradient_norm(tensor, list(fit(iterations).factors.values())) <= GRADIENT

    short, enough = 0, 16
    while not arrives(enough):
        short, enough = enough, 2 * enough
    while enough - short > max(short // 50, 1):
        middle = (short + enough) // 2
        short, enough = (short, middle) if arrives(middle) else (middle, enough)
    return enough, timed(lambda: fit(enough))[0]


def flat_spectrum(size: int, rank: int) -> Row:
    tensor = np.random.default_rng(size).standard_normal((size,) * 3)
    (newton, ours), (hooi, theirs) = (
        iterations_to_gradient(tensor, rank, m) for m in ("newton", "hooi")
    )
    return {
        "figure": f"{newton} iterations ({format_seconds(ours)})",
        "against": f"hooi: {hooi} ({format_seconds(theirs)})",
        "ratio": f"{hooi / newton:.1f}",
    }


def smooth_function(size: int) -> Row:
    grid = np.arange(size) + 1.0
    tensor = 1 / (grid[:, None, None] + 2 * grid[:, None] + 3 * grid)
    seconds, result = timed(lambda: sopd_cli.tucker(tensor, target_error=1e-10))
    return {
        "figure": f"error {result_error(tensor, result):.2g} ({format_seconds(seconds)})",
        "against": f"ranks {','.join(map(str, result.rank))}",
        "ratio": f"{result.details['compression_ratio']:.0f} compression",
    }


def after_projection(size: int) -> float:
    """The seconds from the end of CANDELINC's pass to its result, for one core in any size."""
    random = np.random.default_rng(0)
    core = np.einsum("ir,jr,kr->ijk", *random.standard_normal((3, 12, 5)))
    core += 0.1 * random.standard_normal(core.shape)
    designs = {name: np.linalg.qr(random.standard_normal((size, 12)))[0] for name in "ijk"}
    tensor = multiply(core, [design.T for design in designs.values()])
    spans = []

    class Clock(sopd_cli.Monitor):
        def report(self, progress) -> None:
            if progress.stage != "project" and not marks:
                marks.append(perf_counter())

    for _ in range(7):
        marks: list[float] = []
        sopd_cli.decompose(tensor, rank=5, basis=designs, monitor=Clock())
        spans.append(perf_counter() - marks[0])
    return float(np.median(spans))


def candelinc() -> Row:
    small, large = after_projection(30), after_projection(300)
    return {
        "figure": f"300³: {format_seconds(large)}",
        "against": f"30³: {format_seconds(small)}",
        "ratio": f"{large / small:.2f}",
    }


def sparse_network(actors: int, slices: int, rank: int, members: int, strays: int) -> coo_array:
    """Groups of `members` actors with all their relations, and weak stray entries anywhere."""
    random = np.random.default_rng(0)
    chosen = random.permutation(actors)[: rank * members]
    groups = np.kron(np.eye(rank), np.ones((members, 1))) * random.uniform(
        0.5, 1.5, (len(chosen), 1)
    )
    relations, scales = random.random((rank, rank)), random.uniform(0.3, 1.7, (slices, rank))
    block = coo_array(
        np.einsum("ip,kp,pq,kq,jq->ijk", groups, scales, relations, scales, groups, optimize=True)
    )
    shape = (actors, actors, slices)
    places = (chosen[block.coords[0]], chosen[block.coords[1]], block.coords[2])
    places = [
        np.append(own, random.integers(size, size=strays))
        for own, size in zip(places, shape, strict=True)
    ]
    return coo_array((np.append(block.data, 0.1 * random.standard_normal(strays)), places), shape)


def sparse_fit(fit: Callable) -> Row:
    tensor, strays = sparse_network(10_000, 50, 5, 20, 500_000), 500_000
    noise = np.linalg.norm(tensor.data[-strays:]) / np.linalg.norm(tensor.data)
    seconds, result = timed(lambda: fit(tensor))
    tracemalloc.start()
    fit(tensor)
    error, peak = result.relative_error, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "figure": f"error {error:.5f}, peak {peak / 1e6:.0f} MB ({format_seconds(seconds)})",
        "against": f"noise {noise:.5f}, one dense slice 800 MB",
        "ratio": f"{peak / 8e8:.2f}",
    }


SPARSE = "sparse 10,000×10,000×50, a million entries"
CASES = {
    "newton to gradient 1e-10, Gaussian 20³ rank 5": lambda: flat_spectrum(20, 5),
    "newton to gradient 1e-10, Gaussian 30³ rank 8": lambda: flat_spectrum(30, 8),
    "--target-error 1e-10, 1/(i + 2j + 3k) on 200³": lambda: smooth_function(200),
    "--basis, after the projection on 12³": candelinc,
    f"dedicom rank 5, {SPARSE}": lambda: sparse_fit(
        lambda tensor: sopd_cli.dedicom(tensor, rank=5)
    ),
    f"tucker rank 5,5,15, {SPARSE}": lambda: sparse_fit(
        lambda tensor: sopd_cli.tucker(tensor, rank=(5, 5, 15))
    ),
}
SUITE = Suite(CASES, lambda measure: measure())
