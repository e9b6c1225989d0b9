"""Large sparse networks, and tensors of which little is observed."""

import statistics
import tracemalloc
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse import coo_array

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, median_seconds, timed
from benchmarks.race import MAX_ITERATIONS, Peer, Trial, time_peer
from benchmarks.residuals import result_error
from benchmarks.suites.process import SOPD, peak_bytes
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor

SHAPE, RANK, ACTIVE_SLICES, ENTRIES = (100_000, 100_000, 50), 16, 10, 5_000_000
RECOVERED = 1e-6
PEER_CUTOFF = 20  # times our time


@cache
def network(entries: int) -> tuple[coo_array, list[np.ndarray]]:
    """Communities that are each active in a few slices, and their factors by mode."""
    random = np.random.default_rng(0)
    members = round((entries / RANK / ACTIVE_SLICES) ** 0.5)
    nodes, slices = np.zeros((SHAPE[0], RANK)), np.zeros((SHAPE[2], RANK))
    places, values = [], []
    for r in range(RANK):
        i = random.choice(SHAPE[0], members, replace=False)
        k = random.choice(SHAPE[2], ACTIVE_SLICES, replace=False)
        nodes[i, r], slices[k, r] = random.standard_normal(members), random.standard_normal(len(k))
        places.append([grid.ravel() for grid in np.meshgrid(i, i, k, indexing="ij")])
        values.append(np.einsum("i,j,k", nodes[i, r], nodes[i, r], slices[k, r]).ravel())
    tensor = coo_array((np.concatenate(values), tuple(np.concatenate(places, axis=1))), SHAPE)
    tensor.sum_duplicates()
    return tensor, [nodes, nodes, slices]


def error_under_best_weights(truth: list[np.ndarray], factors: list[np.ndarray]) -> float:
    """From Gram matrices alone, which resolve errors down to about 1e-7."""

    def gram(left: list[np.ndarray], right: list[np.ndarray]) -> np.ndarray:
        return np.prod([one.T @ other for one, other in zip(left, right, strict=True)], axis=0)

    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    overlaps = gram(factors, truth).sum(axis=1)
    explained = overlaps @ np.linalg.lstsq(gram(factors, factors), overlaps)[0]
    return float(np.sqrt(abs(1 - explained / gram(truth, truth).sum())))


def sparse_als(trial: Trial, seed: int, init: str) -> None:
    import pyttb

    tensor, truth = network(ENTRIES)
    sweeps = iter(range(MAX_ITERATIONS + 1))

    class Watched(pyttb.sptensor):
        def mttkrp(self, factors, mode):
            if mode == 0 and next(sweeps):
                trial.check(lambda: error_under_best_weights(truth, factors))
            return super().mttkrp(factors, mode)

    with trial.paused():
        watched = Watched(np.column_stack(tensor.coords), tensor.data[:, None], SHAPE)
        np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global generator)
    pyttb.cp_als(watched, RANK, 0, MAX_ITERATIONS + 1, init=init, printitn=0)


def against_pyttb() -> Row:
    tensor, truth = network(ENTRIES)
    seconds, result = timed(lambda: sopd_cli.decompose(tensor, rank=RANK))
    error = error_under_best_weights(truth, [result.factors[name] for name in result.symmetry])
    assert error <= RECOVERED, error
    peer = Peer("pyttb", "random", partial(sparse_als, init="random"))
    theirs, is_bound = time_peer(peer, RECOVERED, PEER_CUTOFF * seconds)
    mark = "≥ " * is_bound
    return {
        "sopd": format_seconds(seconds),
        "against": f"{mark}{format_seconds(theirs)} for pyttb's `cp_als`",
        "ratio": f"{mark}{theirs / seconds:.1f}",
    }


def memory() -> Row:
    tensor, _ = network(ENTRIES)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "network.tns"
        table = np.column_stack([*(indices + 1 for indices in tensor.coords), tensor.data])
        np.savetxt(path, np.vstack([table, [*SHAPE, 0]]), "%d %d %d %.17g")
        peak = peak_bytes(SOPD, "decompose", path, "-r", RANK, "-o", folder, "-q")
        assert sopd_cli.load(Path(folder) / "network.sopd.h5").relative_error <= RECOVERED
    return {"sopd": f"{peak / 1e9:.2f} GB"}


def passes() -> Row:
    def one_pass(entries: int):
        tensor, (nodes, _, slices) = network(entries)
        opened, symmetry = open_tensor(Data(tensor)), parse_symmetry("iik")
        factors = {"i": nodes.T[None].copy(), "k": slices.T[None].copy()}
        return lambda: opened.contract_but("k", symmetry, factors, {})

    many, few = median_seconds(one_pass(ENTRIES), one_pass(ENTRIES // 10), repeats=9)
    return {
        "sopd": format_seconds(many),
        "against": f"{format_seconds(few)} with a tenth of the entries",
        "ratio": f"{many / few:.1f}",
    }


def scarce(spec: str, size: int, share: float) -> Row:
    """The error is that over all entries, and the memory what the fit allocates at its peak."""
    seconds, recovered = [], 0
    for seed in range(10):
        tensor, _ = sopd_cli.generate(spec, (size,) * 3, 5, seed=seed)
        places = np.nonzero(np.random.default_rng(seed).random(tensor.shape) < share)
        data = Data(coo_array((tensor[places], places), tensor.shape), unlisted_missing=True)
        fit = partial(sopd_cli.decompose, data, rank=5, symmetry=spec)
        took, result = timed(fit)
        seconds.append(took)
        recovered += result_error(tensor, result) <= RECOVERED
    tracemalloc.start()
    fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "sopd": f"{format_seconds(statistics.median(seconds))}, {peak / 1e6:.0f} MB",
        "against": f"{data.entries.nnz:,} entries observed",
        "ratio": f"{recovered} of 10 recovered",
    }


SUITE = Suite(
    {
        "network: time to error 1e-6": against_pyttb,
        "network: peak memory from a .tns file": memory,
        "network: one pass": passes,
        "ijk 150³, 99 % missing": partial(scarce, "ijk", 150, 0.01),
        "iik 150³, 99 % missing": partial(scarce, "iik", 150, 0.01),
        "ijk 300³, 99.6 % missing": partial(scarce, "ijk", 300, 0.004),
    },
    lambda case: {"sopd": "", "against": "", "ratio": ""} | case(),
)
