"""Measured tensors with gaps, against TensorLy's masked ALS."""

from functools import partial

import numpy as np

import sopd_cli
from benchmarks.cp_cases import load_real
from benchmarks.harness import Row, reference_cases
from benchmarks.race import Peer, Race, Trial, race_suite
from benchmarks.residuals import observed_error

VARIANTS = (("svd", True), ("svd", False), ("random", True), ("random", False))


def masked_als(
    trial: Trial, seed: int, tensor: np.ndarray, rank: int, init: str, linesearch: bool
) -> None:
    from tensorly.decomposition._cp import initialize_cp

    from benchmarks.cp_peers import watched_parafac

    with trial.paused():
        mask = np.isfinite(tensor).astype(float)
        tensor = tensor / np.sqrt(np.nansum(tensor**2))
        filled = np.nan_to_num(tensor)
    start = initialize_cp(filled, rank, init=init, random_state=seed, mask=mask)
    watched_parafac(trial, filled, rank, start, linesearch, partial(observed_error, tensor), mask)


def prepare(case: Row) -> Race:
    return masked_race(load_real(case), case["rank"], case["target"])


def masked_race(tensor: np.ndarray, rank: int, target: float) -> Race:
    return Race(
        target,
        ours=partial(sopd_cli.decompose, tensor, rank=rank),
        seeded=True,
        error=lambda result: observed_error(
            tensor, [result.factors[letter] for letter in result.symmetry], result.weights
        ),
        peers=lambda: [
            Peer(
                "TensorLy",
                init + ", line search" * linesearch,
                partial(masked_als, tensor=tensor, rank=rank, init=init, linesearch=linesearch),
                seeded=init != "svd",
            )
            for init, linesearch in VARIANTS
        ],
    )


SUITE = race_suite(
    {name: case for name, case in reference_cases().items() if "missing" in case}, prepare
)
