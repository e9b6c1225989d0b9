"""One row of evidence for each rank that was fitted."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sopd_cli.analysis.ranks.bounds import Freedom
from sopd_cli.analysis.residuals import EXACT_FIT
from sopd_cli.models.result import Result
from sopd_cli.status import Status


class Evidence(NamedTuple):
    rank: int
    error: float
    gain: float | None  # what its last component explains, over what one could explain of noise
    consistency: float | None
    held_out: float | None
    agreed: int
    starts: int
    status: str

    @property
    def is_degenerate(self) -> bool:
        return self.status == Status.DEGENERATE

    @property
    def is_noise(self) -> bool:
        return self.gain is not None and self.gain <= 1


def gather(
    models: dict[int, Result], freedom: Freedom, held_out: dict[int, float]
) -> list[Evidence]:
    rows = []
    below, error_below = 0, 1.0
    for rank, model in sorted(models.items()):
        error = model.relative_error
        is_known = bool(below) or rank == 1
        rows.append(
            Evidence(
                rank,
                error,
                _gain(rank - below, error_below, error, freedom, rank) if is_known else None,
                model.details.get("core_consistency"),
                held_out.get(rank),
                model.details["starts_at_best"],
                len(model.starts["status"]),
                model.status,
            )
        )
        below, error_below = rank, min(_without_ridge(model), error_below)
    return rows


def _without_ridge(model: Result) -> float:
    """The error less what a ridge λ adds, which a spare component lowers by splitting another.

    Shrinking the weights w adds λ²·wᵀ(Γ + λ)⁻¹w to its square, and the factors about as much again.
    """
    if not (ridge := model.options.get("ridge")) or not model.norm:
        return model.relative_error
    assert model.weights is not None
    weights = model.weights / model.norm
    factors = [np.nan_to_num(model.factors[letter]) for letter in model.symmetry]
    gram = np.prod([factor.T @ factor for factor in factors], axis=0)
    added = 2 * ridge**2 * weights @ np.linalg.solve(gram + ridge * np.eye(len(gram)), weights)
    return sqrt(max(model.relative_error**2 - added, 0))


def _gain(added: int, before: float, after: float, freedom: Freedom, rank: int) -> float | None:
    """An F statistic over its critical value, which few degrees of freedom raise."""
    if (left := freedom.left_by(rank)) < 1:
        return None
    variance = max(after, EXACT_FIT) ** 2 / left
    critical = freedom.chance_gain() * (1 + sqrt(2 / left))
    return max(before**2 - after**2, 0) / added / variance / critical
