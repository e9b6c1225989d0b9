"""Which sources the statistic can't tell apart, judged against its sampling noise.

The kurtosis of N Gaussian samples with autocorrelation ρ has the variance 24 Σρ⁴/N, and a search
over n dimensions finds one some 1.5√n deviations out. One Gaussian source among as many as there
are signals is fixed by the others, but two can be mixed at will.

A covariance of two sources has the variance Σρᵣρₛ/N (Bartlett). Two sources whose slices differ
by no more than that can be mixed at will too.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.models.separation.channels import listing

STRETCH = 8192  # samples from which autocorrelations are taken
LONGEST_LAG = 256
MILD = 0.6  # a larger kurtosis isn't put down to a Gaussian source that varies slowly


def near_gaussian(sources: Array, kurtoses: Array, count: int, size: int) -> Array:
    """The places of such sources among `count` samples of `size` white signals."""
    # The logarithm evens out the kurtosis' skewed distribution, and keeps its slope at zero.
    scores = 3 * np.abs(np.log1p(kurtoses / 3)) / np.sqrt(24 / count)
    is_mild = np.abs(kurtoses) < MILD
    if is_mild.any():
        scores[is_mild] /= np.sqrt((_autocorrelations(sources[:STRETCH, is_mild]) ** 4).sum(axis=0))
    places = np.flatnonzero(scores < 2 + 1.5 * np.sqrt(size))
    return places if len(places) > 1 or len(kurtoses) != size else places[:0]


def alike(sources: Array, profiles: Array, count: float) -> Array:
    """The places of sources with another's profile. Each slice is a mean of `count` samples."""
    correlations = _autocorrelations(sources[:STRETCH])
    noise = np.maximum(correlations.T @ correlations, 1) / count
    products = profiles.T @ profiles
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    np.fill_diagonal(distances, np.inf)
    # A difference of two variances has four times the variance of a covariance.
    limit = 4 * noise * (np.sqrt(len(profiles)) + 3) ** 2
    return np.flatnonzero((distances < limit).any(axis=1))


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


def _autocorrelations(signals: Array) -> Array:
    """At lags of both signs, one column per signal."""
    longest = min(LONGEST_LAG, len(signals) // 8 + 1)
    spectra = np.fft.rfft(np.nan_to_num(signals), 2 * STRETCH, axis=0)
    sums = np.fft.irfft(np.abs(spectra) ** 2, axis=0)[np.arange(-longest, longest + 1)]
    sums[longest] += TINY
    return sums / sums[longest]
