"""Non-negative CP, against TensorLy's HALS."""

from functools import partial
from unittest import mock

import numpy as np

import sopd_cli
from benchmarks.cp_cases import MARGIN, load_real
from benchmarks.harness import reference_cases
from benchmarks.race import MAX_ITERATIONS, Peer, Race, Trial, race_suite
from benchmarks.residuals import cp_error, result_error


def hals(trial: Trial, seed: int, tensor: np.ndarray, rank: int, init: str) -> None:
    """It has no callback, so each sweep is seen at its first product with the tensor."""
    from tensorly.decomposition import _nn_cp

    product = _nn_cp.unfolding_dot_khatri_rao

    def watched(own, model, mode):
        if mode == 0:
            trial.check(lambda: cp_error(tensor, model[1], model[0]))
        return product(own, model, mode)

    with mock.patch.object(_nn_cp, "unfolding_dot_khatri_rao", watched):
        _nn_cp.non_negative_parafac_hals(
            tensor, rank, MAX_ITERATIONS, init, tol=0, random_state=seed
        )


def planted(spec: str, shape: tuple[int, ...], rank: int, zeros: float, noise: float):
    """Uniform factors with a share of zeros. The target lies just above a refined truth."""
    random = np.random.default_rng(0)
    factors = {
        letter: random.random((size, rank)) * (random.random((size, rank)) >= zeros)
        for letter, size in zip(spec, shape, strict=True)
    }
    white, truth = sopd_cli.generate(spec, shape, rank, noise=1.0)
    white -= truth.to_tensor()
    truth.factors, truth.weights = factors, np.ones(rank)
    tensor = truth.to_tensor()
    tensor += noise * np.linalg.norm(tensor) / np.linalg.norm(white) * white
    refined = sopd_cli.decompose(tensor, rank=rank, symmetry=spec, nonnegative=spec, init=truth)
    return tensor, spec, rank, MARGIN * result_error(tensor, refined)


def amino():
    case = reference_cases()["amino rank 3 non-negative"]
    return load_real(case), case["nonnegative"], case["rank"], case["target"]


def prepare(case) -> Race:
    tensor, letters, rank, target = case()
    tensor = tensor / np.linalg.norm(tensor)

    def error(result) -> float:
        assert min(array.min() for array in (result.weights, *result.factors.values())) >= 0
        return result_error(tensor, result)

    return Race(
        target,
        ours=partial(sopd_cli.decompose, tensor, rank=rank, nonnegative=letters),
        error=error,
        peers=lambda: [
            Peer(
                "TensorLy", init, partial(hals, tensor=tensor, rank=rank, init=init), init != "svd"
            )
            for init in ("svd", "random")
        ],
        aims=True,
    )


PLANTED = (
    ("ijk", (30, 30, 30), 5, 0.3, 0.05),
    ("ijk", (36, 27, 44), 4, 0.2, 0.08),
    ("ijk", (20, 20, 50), 4, 0.5, 0.15),
    ("ijk", (100, 100, 100), 10, 0.0, 0.01),
    ("ijk", (200, 150, 100), 20, 0.5, 0.1),
    ("iik", (80, 80, 120), 8, 0.5, 0.3),
    ("ijkl", (30, 25, 20, 15), 6, 0.3, 0.1),
)


def _name(spec: str, shape: tuple[int, ...], rank: int, zeros: float, noise: float) -> str:
    sizes = "×".join(map(str, shape))
    return f"{spec} {sizes}, rank {rank}, {100 * zeros:g} % zeros, {100 * noise:g} % noise"


SUITE = race_suite(
    {"amino rank 3": amino} | {_name(*case): partial(planted, *case) for case in PLANTED}, prepare
)
