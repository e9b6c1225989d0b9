"""Statistics of the signals z = M (x − mean) as dense tensors, summed over blocks of samples.

Up to order 3 a cumulant is the central moment. With Σ the covariance of z, the fourth is

    Cᵢⱼₖₗ = E[zᵢzⱼzₖzₗ] − ΣᵢⱼΣₖₗ − ΣᵢₖΣⱼₗ − ΣᵢₗΣⱼₖ,

and its moment is the Gram matrix of the products zᵢzⱼ with i ≤ j. Means divide by the number of
samples, so these are the cumulants of the recording itself.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.packing import pair_indices
from sopd_cli.machine import require_memory
from sopd_cli.tensors.recording import Recording

WORKING_COPIES = 2.5  # of a tensor, while it is unpacked


def cumulant(recording: Recording, matrix: Array, order: int, limit: int | None = None) -> Array:
    """`limit` is the memory allowed."""
    size = len(matrix)
    _require_room(size**order, f"the order-{order} cumulant of {size} channels", limit)
    if order == 2:
        return covariance(recording, matrix)
    firsts, seconds, places = pair_indices(size)
    if order == 3:
        terms = (pairs @ signals.T for signals, pairs in _pair_products(recording, matrix))
        return sum(terms, np.zeros((len(firsts), size)))[places] / recording.count
    moments, sums = np.zeros((len(firsts),) * 2), np.zeros((size, size))
    for signals, pairs in _pair_products(recording, matrix):
        moments += pairs @ pairs.T
        sums += signals @ signals.T
    moments /= recording.count
    first, second = (sums / recording.count)[firsts], (sums / recording.count)[seconds]
    means = sums[firsts, seconds] / recording.count
    moments -= np.outer(means, means)
    moments -= first[:, firsts] * second[:, seconds]
    moments -= first[:, seconds] * second[:, firsts]
    return moments[places].take(places, axis=2)


def covariance(recording: Recording, matrix: Array) -> Array:
    blocks = (block @ matrix.T for _, block in recording.blocks())
    return sum(signals.T @ signals for signals in blocks) / max(recording.count, 1)  # type: ignore[return-value]


def windowed_covariances(
    recording: Recording, matrix: Array, windows: int, limit: int | None = None
) -> Array:
    """One slice for each of equally long stretches, all about the mean of the whole."""
    _require_room(len(matrix) ** 2 * windows, f"{windows} covariance matrices", limit)
    slices = []
    for start, stop in pairwise(window_edges(len(recording.samples), windows)):
        if recording.on_block is not None:
            recording.on_block(start)
        slices.append(covariance(recording.part(slice(start, stop)), matrix))
    return np.stack(slices, axis=-1)


def window_edges(length: int, windows: int) -> Array:
    return np.linspace(0, length, windows + 1).astype(int)


def lagged_covariances(
    recording: Recording, matrix: Array, lags: Sequence[int], limit: int | None = None
) -> Array:
    """For each lag τ, the symmetric part of E[z(t) z(t + τ)ᵀ]."""
    _require_room(len(matrix) ** 2 * len(lags), f"{len(lags)} covariance matrices", limit)
    sums, longest = np.zeros((len(lags), len(matrix), len(matrix))), max(lags)
    for span, block in recording.blocks():
        signals = recording.centred(slice(span.start, span.stop + longest)) @ matrix.T
        for total, lag in zip(sums, lags, strict=True):
            later = signals[lag : lag + len(block)]
            total += signals[: len(later)].T @ later
    pairs = np.array([_pair_count(recording, lag) for lag in lags])
    return np.ascontiguousarray((sums + sums.mT).T / (2 * np.maximum(pairs, 1)))


def kurtoses(recording: Recording, matrix: Array) -> Array:
    """The excess kurtosis of each signal, whose variance must be one."""
    moments = np.zeros(len(matrix))
    for _, block in recording.blocks():
        squares = (matrix @ block.T) ** 2
        moments += np.vecdot(squares, squares)
    return moments / recording.count - 3


def _pair_products(recording: Recording, matrix: Array) -> Iterator[tuple[Array, Array]]:
    """Blocks of the signals and of their products, one row each, in the order of `pair_indices`."""
    size = len(matrix)
    count = size * (size + 1) // 2
    for _, block in recording.blocks(count // 4):
        signals = matrix @ block.T
        pairs, done = np.empty((count, len(block))), 0
        for first in range(size):
            np.multiply(signals[first:], signals[first], out=pairs[done : done + size - first])
            done += size - first
        yield signals, pairs


def _pair_count(recording: Recording, lag: int) -> int:
    complete, length = recording.complete, len(recording.samples) - lag
    return length if complete is None else int((complete[:length] & complete[lag:]).sum())


def _require_room(entries: int, what: str, limit: int | None) -> None:
    require_memory(int(8 * WORKING_COPIES * entries), what, limit)
