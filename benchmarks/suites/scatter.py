"""Planted fluorescence spectra without their scatter, against TensorLy's masked ALS."""

import numpy as np

import sopd_cli
from benchmarks.race import Race, race_suite
from benchmarks.suites.gaps import masked_race

MARGIN = 1.001
# Samples, emissions and excitations; the rank; the noise; the share of further gaps.
PLANTED = [
    ((25, 90, 30), 3, 0.03, 0.0),
    ((80, 140, 45), 5, 0.01, 0.0),
    ((80, 140, 45), 4, 0.05, 0.02),
    ((300, 110, 41), 6, 0.02, 0.0),
]


def bands(wavelengths: np.ndarray, centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
    return np.exp(-(((wavelengths[:, None] - centres) / widths) ** 2) / 2)


def prepare(case: tuple) -> Race:
    (shape, rank, noise, missing), random = case, np.random.default_rng(7)
    emitted, exciting = np.linspace(290, 600, shape[1]), np.linspace(240, 450, shape[2])
    peaks, shifts = random.uniform(330, 500, rank), random.uniform(50, 100, rank)
    truth = sopd_cli.generate("ijk", shape, rank)[1]
    truth.weights = np.ones(rank)
    truth.factors = {
        "i": random.lognormal(0, 0.6, (shape[0], rank)),
        "j": bands(emitted, peaks, random.uniform(20, 45, rank)),
        "k": bands(exciting, peaks - shifts, random.uniform(12, 30, rank))
        + bands(exciting, random.uniform(240, 270, rank), np.full(rank, 15)),
    }
    tensor = truth.to_tensor()
    tensor += noise * np.sqrt(np.mean(tensor**2)) * random.standard_normal(shape)
    tensor[:, (emitted[:, None] < exciting + 15) | (abs(emitted[:, None] - 2 * exciting) < 15)] = (
        np.nan
    )
    tensor[random.random(shape) < missing] = np.nan
    refined = sopd_cli.decompose(tensor, rank=rank, method="lbfgs", init=truth)
    return masked_race(tensor, rank, MARGIN * refined.relative_error)


def name(shape: tuple[int, ...], rank: int, noise: float, missing: float) -> str:
    own = f", {100 * missing:g} % further gaps" * (missing > 0)
    return f"{'×'.join(map(str, shape))}, rank {rank}, {100 * noise:g} % noise{own}"


SUITE = race_suite({name(*case): case for case in PLANTED}, prepare)
