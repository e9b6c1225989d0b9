"""Which sources the statistic can't tell apart, judged against its sampling noise.

The kurtosis of N Gaussian samples with autocorrelation ρ has the variance 24 Σρ⁴/N, and a search
over n dimensions finds one some 1.5√n deviations out. A first stretch gives ρ at short lags.
Samples spread over the recording give it at long ones, where drift makes Σρ⁴ a fixed share of N,
so that even a large kurtosis may be chance. That of a source which repeats itself is not.

One Gaussian source is fixed by the others, but it can be mixed at will with a second, or with a
discarded direction. Turned by θ, two unit amplitude spectra overlap by about sin 2θ or more, so
two that hardly overlap are not mixed.

A covariance of two sources has the variance Σρᵣρₛ/N (Bartlett). Two sources whose slices differ
by no more than that can be mixed at will too, even if only one of them was kept. With Dₖ the slices
among the discarded directions, the u most like a source of profile p minimises Σ‖(Dₖ − pₖI)u‖².
"""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, unit_rows
from sopd_cli.models.separation.channels import listing
from sopd_cli.tensors.recording import Recording

STRETCH = 8192  # samples from which autocorrelations at short lags are taken
LONGEST_LAG = 256
SPREAD = 1024  # samples at most, from all over the recording, for the long lags
REPEATS = 0.7  # of its autocorrelation, which drift doesn't keep for a quarter of the recording
FAINT = 0.4  # an autocorrelation that is too near its noise to take a share of
OVERLAP = 0.4  # sin 2θ for sources that correlate 0.98 with the true ones


class White(NamedTuple):
    """The white signals, of which only two samplings of a bounded size are looked at."""

    recording: Recording
    whitening: Array

    @property
    def step(self) -> int:
        return -(-len(self.recording.samples) // SPREAD)

    def stretch(self, filters: Array) -> Array:
        return filters @ self.whitening @ self.recording.centred(slice(STRETCH)).T

    def spread(self, filters: Array) -> Array:
        return filters @ self.whitening @ self.recording.centred(slice(0, None, self.step)).T


def near_gaussian(white: White, filters: Array, kurtoses: Array) -> Array:
    """The places of such sources. Each is a row of `filters` times the white signals."""
    rank, size = filters.shape
    # The logarithm evens out the kurtosis' skewed distribution, which ends at −2.
    scales = np.where(kurtoses < 0, 2, 3)
    evened = scales * np.log(np.maximum(1 + kurtoses / scales, TINY))
    # The Σρ⁴ that would make each kurtosis chance.
    needed = evened**2 * white.recording.count / 24 / (2 + 1.5 * np.sqrt(size)) ** 2
    spread = white.spread(filters)
    far = _autocorrelations(spread, spread.shape[1] // 2)
    far_sums = 2 * white.step * np.square(far[:, 1:] ** 2).sum(axis=1)
    # Lags below the step add no more than the step, so most sources need no closer look.
    places = np.flatnonzero(needed < np.where(_repeats(far), 1, far_sums + white.step))
    if len(places) < (2 if rank == size else 1):
        return places[:0]
    stretch = white.stretch(filters[places])
    near_sums = 2 * np.square(_near(stretch) ** 2).sum(axis=1) - 1
    is_gaussian = needed[places] < np.maximum(near_sums, far_sums[places])
    places, stretch = places[is_gaussian], stretch[is_gaussian]
    if rank > size:
        return places
    # The spread tells slow sources apart, and the stretch those that the spread aliases alike.
    overlaps = np.minimum(_overlaps(spread[places], spread[places]), _overlaps(stretch, stretch))
    np.fill_diagonal(overlaps, 0)
    if rank < size:
        rest = white.spread(_discarded(filters))
        steps = np.diff(rest)
        by_pace = np.linalg.eigh(steps @ steps.T)[1].T @ rest  # sets drift apart from noise
        overlaps = np.hstack([overlaps, _overlaps(spread[places], by_pace)])
    return places[(overlaps > OVERLAP).any(axis=1)]


def alike(white: White, filters: Array, profiles: Array, slices: Array, windows: int) -> Array:
    """The places of sources whose row of `profiles` is another's, or a discarded direction's."""
    rank, size = filters.shape
    if rank < size:
        rivals = _rivals(_discarded(filters), profiles, slices)
        filters = np.vstack([filters, rivals])
        profiles = np.vstack([profiles, np.vecdot(rivals @ slices, rivals).T])
    near = _near(white.stretch(filters))
    sums = np.maximum(2 * near @ near.T - 1, 1)
    if windows > 1 and white.step > 1:
        # Drift gives each window another power by chance. The 1 taken off allows for noise in ρ.
        spread = white.spread(filters)
        far = _autocorrelations(spread, spread.shape[1] // windows // 2)[:, 1:]
        sums = np.maximum(sums, white.step * (2 * far @ far.T - 1))
    products = profiles @ profiles.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    np.fill_diagonal(distances, np.inf)
    # A difference of two variances has four times the variance of a covariance.
    limit = 4 * sums * windows / white.recording.count * (np.sqrt(len(slices)) + 3) ** 2
    return np.flatnonzero((distances < limit)[:rank].any(axis=1))


def warning(statistic: str, places: Array) -> str:
    cause, others = {
        "cumulant": ("Too close to Gaussian", "--lags or --windows"),
        "lags": ("Too alike in spectrum", "--windows, or neither option"),
        "windows": ("Too alike in power over time", "--lags, or neither option"),
    }[statistic]
    return (
        f"{cause} to be separated, and so perhaps still mixed: source {listing(places + 1)}. "
        f"Give a longer recording or fewer --sources, or try {others}."
    )


def _discarded(filters: Array) -> Array:
    return np.linalg.qr(filters.T, mode="complete")[0].T[len(filters) :]


def _rivals(rest: Array, profiles: Array, slices: Array) -> Array:
    """For each profile, the unit combination of the rows of `rest` that is most like it."""
    within = rest @ slices @ rest.T
    squares = np.tensordot(within, within, ((0, 1), (0, 1)))
    misfits = (squares - 2 * np.tensordot(profile, within, 1) for profile in profiles)
    return np.array([np.linalg.eigh(misfit)[1][:, 0] @ rest for misfit in misfits])


def _repeats(far: Array) -> Array:
    """From autocorrelations up to half of the length. Noise lowers them all alike."""
    half = far.shape[1] - 1
    lags = np.arange(half // 2, half)
    returns = (far[:, lags] / (1 - lags / (2 * half))).max(axis=1)
    return returns > REPEATS * far[:, 1:].max(axis=1, initial=FAINT)


def _near(stretch: Array) -> Array:
    return _autocorrelations(stretch, min(LONGEST_LAG, stretch.shape[1] // 8 + 1))


def _autocorrelations(signals: Array, longest: int) -> Array:
    """From lag 0, a row for each row."""
    sums = np.fft.irfft(_amplitudes(signals, longest) ** 2)[:, : longest + 1]
    sums[:, 0] += TINY
    return sums / sums[:, :1]


def _overlaps(first: Array, second: Array) -> Array:
    """Cosines between amplitude spectra. A gap counts as flat."""
    return unit_rows(_amplitudes(first) + 1e-9) @ unit_rows(_amplitudes(second) + 1e-9).T


def _amplitudes(signals: Array, padding: int = 0) -> Array:
    length = -(-(signals.shape[1] + padding) // 512) * 512  # has small factors
    return np.abs(np.fft.rfft(signals, length))
