"""Planted and real CP problems, and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, reference_cases, shared_data
from benchmarks.race import Race, race_suite
from benchmarks.residuals import result_error

EXACT = 1e-10
MARGIN = 1.0001


@dataclass(frozen=True)
class Planted:
    """The arguments of `sopd_cli.generate`, and the rank to fit where it isn't the true one."""

    symmetry: str
    shape: tuple[int, ...]
    rank: int
    noise: float = 0.0
    collinearity: float = 0.0
    weights: str = "normal"
    spread: float = 1.0
    seed: int = 0
    fitted_rank: int | None = None
    definite: bool = False  # a stack of sample covariances, for which see `covariances`

    def __str__(self) -> str:
        facts = {
            f"{self.symmetry} {'×'.join(map(str, self.shape))}": True,
            f"rank {self.rank}": True,
            f"fitted at {self.fitted_rank}": self.fitted_rank,
            f"{100 * self.noise:g} % noise" if self.noise else "exact": True,
            f"cosines {self.collinearity:g}": self.collinearity,
            self.weights: self.weights != "normal",
            f"spread {self.spread:g}": self.spread != 1,
            "positive definite": self.definite,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)

    def generate(self):
        """The tensor and its true model."""
        tensor, truth = sopd_cli.generate(
            self.symmetry,
            self.shape,
            self.rank,
            noise=0.0 if self.definite else self.noise,
            collinearity=self.collinearity,
            weights=self.weights,
            spread=self.spread,
            seed=self.seed,
        )
        return self.covariances(truth) if self.definite else (tensor, truth)

    def covariances(self, truth):
        """Slices A·Sₖ·Aᵀ, where Sₖ is the covariance of sources from rank / noise² samples."""
        random = np.random.default_rng([3, self.seed])
        powers = random.uniform(0.1, 1, truth.factors["k"].shape) * np.abs(truth.weights)
        samples = round(self.rank / self.noise**2)
        slices = []
        for power in powers:
            mixing = truth.factors["i"] * np.sqrt(power)
            sources = random.standard_normal((self.rank, samples))
            slices.append(mixing @ (sources @ sources.T / samples) @ mixing.T)
        weights = np.linalg.norm(powers, axis=0)
        factors = truth.factors | {"k": powers / weights}
        return np.stack(slices, axis=-1), replace(truth, factors=factors, weights=weights)

    def target(self, tensor: np.ndarray, truth) -> float:
        """Just above the error of a refinement from the planted factors.

        A fit at a lower rank is held to a refinement of the heaviest components. One at a higher
        rank is held to the true rank's error, since what lies below that is fitted noise.
        """
        rank = min(self.rank, self.fitted_rank or self.rank)
        if not self.noise and rank == self.rank:
            return EXACT
        kept = np.argsort(-np.abs(truth.weights))[:rank]
        factors = {letter: factor[:, kept] for letter, factor in truth.factors.items()}
        start = replace(truth, factors=factors, weights=truth.weights[kept])
        refined = sopd_cli.decompose(
            tensor, rank=rank, symmetry=self.symmetry, init=start, method="gauss-newton"
        )
        return MARGIN * result_error(tensor, refined) + EXACT


def cp_race(tensor: np.ndarray, rank: int, target: float, **peer_options) -> Race:
    """Our side is the default call, which also has to measure the symmetry."""

    def peers():
        from benchmarks.cp_peers import cp_peers

        return cp_peers(tensor, rank, **peer_options)

    return Race(
        target,
        ours=partial(sopd_cli.decompose, tensor, rank=rank),
        error=lambda result: result_error(tensor, result),
        peers=peers,
        aims=True,
    )


def planted_suite(cases: Sequence[Planted], **peer_options) -> Suite:
    def prepare(case: Planted) -> Race:
        tensor, truth = case.generate()
        rank = case.fitted_rank or case.rank
        return cp_race(tensor, rank, case.target(tensor, truth), **peer_options)

    return race_suite({str(case): case for case in cases}, prepare)


def real_cases() -> dict[str, Row]:
    """The complete, unconstrained CP cases of the reference data."""
    return {
        name: case
        for name, case in reference_cases().items()
        if case["model"] == "cp" and not {"missing", "nonnegative"} & set(case)
    }


def load_real(case: Row) -> np.ndarray:
    return np.ascontiguousarray(np.load(shared_data() / case["file"]), dtype=float)
