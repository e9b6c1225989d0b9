"""The fourth cumulant of a recording as a tensor that is never formed.

For signals z of covariance Σ, contracting three modes takes two products with the samples:

    C(u, v, w, ·) = E[(u·z)(v·z)(w·z) z] − (uᵀΣv) Σw − (uᵀΣw) Σv − (vᵀΣw) Σu.

That is 4n multiplications and additions per sample and component, where forming C takes n⁴/4 per
sample. Norms have no such formula, so they are estimated: for random u, v and w with entries ±1,
the mean of ‖E(u, v, w, ·)‖² is ‖E‖², for any tensor E. The estimate is good when E is spread over
many directions, as a residual is, and rough when a few components dominate it, as they may in C.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import Array, inner
from sopd_cli.algebra.namespaces import namespace
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.cumulants import covariance, cumulant
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.recording import Recording

PROBES = 46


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

    def in_single_precision(self) -> SampledCumulant:
        """The same tensor to six digits, with passes twice as fast, on a copy of the signals."""
        signals = self.recording.transformed(self.matrix, np.float32)
        return SampledCumulant(signals, np.eye(len(self.matrix), dtype=np.float32), self.spread)

    def thinned(self, count: int, random: np.random.Generator) -> SampledCumulant:
        """The cumulant of `count` random samples, which are no longer quite white."""
        length = len(self.recording.samples)
        if count >= self.recording.count:
            return self
        chosen = random.choice(length, count * length // self.recording.count, replace=False)
        part = SampledCumulant(self.recording.part(np.sort(chosen)), self.matrix)
        part = part.in_single_precision()
        part.spread = covariance(part.recording, part.matrix).astype(np.float64)
        return part

    def contract(self, rows: Sequence[Array | None]) -> Array:
        given = [factor for factor in rows if factor is not None]
        if len(given) != 3:
            return self._formed.contract(rows)
        u, v, w = (factor.reshape(-1, len(self.matrix)) for factor in given)
        if given[0] is given[1] is given[2]:
            return self._contract(u, (0, 0, 0)).reshape(given[0].shape)
        starts = (0, len(u), 2 * len(u))
        return self._contract(np.concatenate([u, v, w]), starts).reshape(given[0].shape)

    def _contract(self, rows: Array, starts: tuple[int, int, int]) -> Array:
        """With u, v and w as runs of rows from the given starts, so they can share one product."""
        count, recording = len(rows) - starts[2], self.recording
        first, second, third = (slice(start, start + count) for start in starts)
        filters = (rows @ self.matrix).astype(recording.mean.dtype)
        sums = self._moments(filters, (first, second, third))
        result, spread = sums @ self.matrix.T / recording.count, rows @ self.spread
        for u, v, w in ((first, second, third), (second, third, first), (third, first, second)):
            result -= np.vecdot(rows[u], spread[v])[:, None] * spread[w]
        return result

    def _moments(self, filters: Array, runs: tuple[slice, ...]) -> Array:
        blocks = (block for _, block in self.recording.blocks(len(filters)))
        return third_moments(filters, runs, blocks)

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        """An estimate. All modes have the same slices."""
        u, v, w = (self._probes[mode : mode + PROBES] @ rows[mode].mT for mode in range(3))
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
        """Any three rows in a run are one probe."""
        return np.random.default_rng(0).choice([-1.0, 1.0], (PROBES + 2, len(self.matrix)))

    @cached_property
    def _probed(self) -> Array:
        return self._contract(self._probes, (0, 1, 2))[None]

    @cached_property
    def _formed(self) -> DenseTensor:
        """For a pass that keeps several modes, whose result is itself of nearly this size."""
        return DenseTensor(cumulant(self.recording, self.matrix, 4)[None])


def third_moments(filters: Array, runs: tuple[slice, ...], blocks: Iterable[Array]) -> Array:
    """Σ (u·x)(v·x)(w·x) x over blocks of samples x, for three runs of the filters' rows."""
    first, second, third = runs
    sums = namespace(filters).zeros(filters[first].shape)
    for block in blocks:
        outputs = filters @ block.T
        products = outputs[first] * outputs[second]
        products *= outputs[third]
        sums += products @ block
    return sums
