"""The fourth cumulant of a recording as a tensor that is never formed.

For signals z of covariance Σ, contracting three modes takes two products with the samples:

    C(u, v, w, ·) = E[(u·z)(v·z)(w·z) z] − (uᵀΣv) Σw − (uᵀΣw) Σv − (vᵀΣw) Σu.

That is 4n multiplications and additions per sample and component, where forming C takes n⁴/4 per
sample. Norms have no such formula, so they are estimated: for random u, v and w with entries ±1,
the mean of ‖E(u, v, w, ·)‖² is ‖E‖², for any tensor E. The estimate is good when E is spread over
many directions, as a residual is, and rough when a few components dominate it, as they may in C.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import Array, inner
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.cumulants import covariance, cumulant
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.recording import Recording

PROBES = 32


class SampledCumulant(Tensor):
    sketchable = False

    def __init__(self, recording: Recording, matrix: Array, spread: Array | None = None) -> None:
        """The signals are `matrix` times the channels, and white unless their `spread` is given."""
        self.recording, self.matrix = recording, matrix
        self.spread = np.eye(len(matrix)) if spread is None else spread
        self.shape, self.units = (len(matrix),) * 4, np.ones(1)

    @property
    def work(self) -> int:
        return 2 * self.recording.samples.size

    @cached_property
    def norms(self) -> Array:  # type: ignore[override]
        return np.sqrt(inner(self._probed, self._probed) / PROBES)

    def calibrate(self, rows: Array, weights: Array) -> None:
        """Sharpen the norm, given orthonormal `rows` and their least-squares weights."""
        residual = self.residual_squares([rows * weights, rows, rows, rows])
        self.norms = np.sqrt(inner(weights, weights) + residual)

    def thinned(self, count: int, random: "np.random.Generator") -> "SampledCumulant":
        """The cumulant of `count` samples at most, held in single precision."""
        recording = self.recording
        if recording.count > count or recording.complete is not None:
            present = recording.count if recording.complete is None else recording.complete
            pool = present if isinstance(present, int) else np.flatnonzero(present)
            chosen = random.choice(pool, min(count, recording.count), replace=False, shuffle=False)
            recording = recording.part(np.sort(chosen))
        signals = recording.transformed(self.matrix, np.float32)
        thin = Recording(signals, signals.mean(axis=0, dtype=np.float64).astype(np.float32))
        identity = np.eye(len(self.matrix), dtype=np.float32)
        return SampledCumulant(thin, identity, covariance(thin, identity).astype(np.float64))

    def contract(self, rows: Sequence[Array | None]) -> Array:
        given = [factor for factor in rows if factor is not None]
        if len(given) != 3:
            return self._formed.contract(rows)
        u, v, w = given
        spread_u, spread_v, spread_w = (factor @ self.spread for factor in given)
        pairings = ((u, spread_v, spread_w), (u, spread_w, spread_v), (v, spread_w, spread_u))
        gaussian = sum(np.vecdot(left, right)[..., None] * rest for left, right, rest in pairings)
        return self._moments([u] if u is v is w else given).reshape(u.shape) - gaussian

    def _moments(self, factors: list[Array]) -> Array:
        """E[(u·z)(v·z)(w·z) z] for each row, where a single factor stands for all three."""
        recording = self.recording
        filters = [
            (factor.reshape(-1, len(self.matrix)) @ self.matrix).astype(recording.mean.dtype)
            for factor in factors
        ]
        sums = np.zeros(filters[0].shape)
        for _, block in recording.blocks(len(sums)):
            outputs = [weights @ block.T for weights in filters]
            if len(outputs) == 1:
                outputs *= 3
            products = outputs[0] * outputs[1]
            products *= outputs[2]
            sums += products @ block
        return sums @ self.matrix.T / recording.count

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        """An estimate. All modes have the same slices."""
        u, v, w = (probe @ factor.mT for probe, factor in zip(self._probes, rows, strict=False))
        residual = self._probed - (u * v * w) @ rows[3]
        by_slice = (residual**2).sum(axis=1) / PROBES
        return by_slice.sum(axis=1) if by_mode is None else by_slice

    def project(self, bases: Sequence[Array | None]) -> Array:
        return self._formed.project(bases)

    def swap_squares(self, first: int, second: int) -> Array:
        return np.zeros(1)

    def symmetrized(self, symmetry: Symmetry) -> Tensor:
        return self

    @cached_property
    def _probes(self) -> Array:
        return np.random.default_rng(0).choice([-1.0, 1.0], (3, 1, PROBES, len(self.matrix)))

    @cached_property
    def _probed(self) -> Array:
        return self.contract([*self._probes, None])

    @cached_property
    def _formed(self) -> DenseTensor:
        """For a pass that keeps several modes, whose result is itself of nearly this size."""
        return DenseTensor(cumulant(self.recording, self.matrix, 4)[None])
