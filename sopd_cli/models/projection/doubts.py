"""Scores that a slice's gaps leave undetermined.

Let N be a slice's normal matrix over its observed entries, and s the root mean square of a
component's fitted scores. Under noise of variance v, a score has the squared standard error
v (N⁻¹)ᵣᵣ. The noise is the slice's own residual, at the scale of a usual slice, and at least the
fit's σ². A component that the gaps hide still has a small part in N, from the noise in the fitted
factors: about σ² p / (K s²), for K fitted slices and the p observed rows of the other factors.
So a score is undetermined if

    s² / (N⁻¹)ᵣᵣ  <  4 v + 3 σ² p / K,

which without the last term is a standard error above s / 2. The gaps must also have doubled that
error, or the component is merely weak. Such scores get the ridge v / s², which takes the smallest
of the values that fit equally well.

DEDICOM is linearised at the scales s. That overstates the noise fourfold, so the rule holds for the
squares of its scales.
"""

import numpy as np

from sopd_cli.algebra import pivoting, rowwise
from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.models.problem import Problem
from sopd_cli.models.projection.scores import is_bounded, normal_matrices
from sopd_cli.models.result import Result

NOISE_MARGIN, FACTOR_MARGIN, INFLATED = 4.0, 3.0, 4.0
ROUNDING = 1e-10  # of a complete slice's N


def settled(
    problem: Problem, fitted: Result, free: str, scores: Array, residuals: Array
) -> tuple[Array, Array]:
    """The scores, and which of them are undetermined. `residuals` are relative, by slice."""
    usual = np.nan_to_num(fitted.scores(free))
    usual = usual / (np.abs(usual).max() or 1)
    sizes = np.sqrt(np.mean(usual**2, axis=0))
    usual, sizes = usual / (sizes + TINY), sizes + (sizes == 0)
    normals, complete = normal_matrices(problem, fitted, free, sizes * usual.any(axis=0))
    counts = problem.given.observed_by_slice(problem.symmetry.modes[free])
    entries, rank = problem.given.size / len(counts), len(sizes)

    moments, unexplained = usual.T @ usual / len(usual), fitted.relative_error**2
    fit_noise = np.vdot(complete, moments) / entries * unexplained / max(1 - unexplained, ROUNDING)
    energies = np.einsum("krs,rs->k", normals, moments) + counts * fit_noise
    noise = np.nan_to_num(residuals) ** 2 * energies / np.maximum(counts - rank, 1)
    noise = np.maximum(noise, fit_noise)[:, None]
    rows = sum(len(own) for letter, own in fitted.factors.items() if letter != free)
    spurious = fit_noise * rows * counts[:, None] / entries / len(usual)

    floor = ROUNDING * np.where(complete.diagonal() > 0, complete.diagonal(), 1)
    known, at_best = (_precisions(own + np.diag(floor / 100)) for own in (normals, complete))
    is_open = known < NOISE_MARGIN * noise + FACTOR_MARGIN * spurious + floor
    is_open &= (INFLATED * known < at_best) & np.isfinite(scores)
    if (slices := is_open.any(axis=1)).any():
        ridges = (is_open * noise + floor)[slices]
        normals = np.broadcast_to(normals, (len(scores), rank, rank))[slices]
        units = np.abs(scores[slices]).max(axis=1, keepdims=True) * sizes + TINY
        scores = scores.copy()
        solve = pivoting.nonnegative_solve if is_bounded(fitted, free) else rowwise.solve
        targets = np.matvec(normals, scores[slices] / units)
        ridged = normals + ridges[..., None] * np.eye(rank)
        scores[slices] = solve(ridged.transpose(1, 2, 0)[None], targets.T[None])[0].T * units
    return scores, is_open


def _precisions(normals: Array) -> Array:
    """1 / (N⁻¹)ᵣᵣ."""
    return 1 / np.abs(np.linalg.inv(normals).diagonal(0, -2, -1))
