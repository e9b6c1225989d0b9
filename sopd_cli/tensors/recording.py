"""A recording of samples × channels, touched a block of samples at a time.

The samples stay as they were read, in any real dtype and memory order. Each block is centred as it
is used, while it is in the cache, and any linear map of the channels, such as whitening, is folded
into the small matrix that multiplies the block. So no pass needs memory that grows with the length.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError

BLOCK_ENTRIES = 1 << 17
LEAST_BLOCK = 1024  # samples; shorter blocks would leave the products bound by memory
SAFE_SIZES = (1e-50, 1e50)  # a channel outside these is scaled before it is squared
GLIMPSE = 255  # samples, evenly spread, that tell a channel's rough centre and size


@dataclass(frozen=True)
class Recording:
    samples: Array
    mean: Array  # blocks have its dtype
    complete: Array | None = None  # false for a sample with a gap, which counts as absent
    on_block: Callable[[int], None] | None = None  # told how many samples a pass has behind it

    @property
    def count(self) -> int:
        return len(self.samples) if self.complete is None else int(self.complete.sum())

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, Array]]:
        """Centred samples, few enough for the cache when each grows to `width` entries."""
        step = max(BLOCK_ENTRIES // max(width, len(self.mean)), LEAST_BLOCK)
        for start in range(0, len(self.samples), step):
            if self.on_block is not None:
                self.on_block(start)
            span = slice(start, start + step)
            yield span, self.centred(span)

    def centred(self, places: slice | Array) -> Array:
        """The given samples less the mean. An absent one is zero, and so adds to no sum."""
        block = self.samples[places]
        if self.complete is None and block.dtype == self.mean.dtype and not self.mean.any():
            return block
        block = np.subtract(block, self.mean, dtype=self.mean.dtype)
        if self.complete is not None:
            block[~self.complete[places]] = 0
        return block

    def part(self, places: slice | Array) -> Recording:
        complete = None if self.complete is None else self.complete[places]
        return Recording(self.samples[places], self.mean, complete)

    def transformed(self, matrix: Array, dtype: type = np.float64) -> Recording:
        """A recording with one channel per row of the matrix. An absent sample is NaN in it."""
        signals: Array = np.empty((len(self.samples), len(matrix)), dtype)
        for span, block in self.blocks():
            np.matmul(block, matrix.T, out=signals[span])
        if self.complete is not None:
            signals[~self.complete] = np.nan
        return Recording(signals, np.zeros(len(matrix), dtype), self.complete)


class Survey(NamedTuple):
    """What one pass tells of a recording."""

    recording: Recording
    deviations: Array  # exactly zero for a constant channel
    correlations: Array


def survey(samples: Array, on_block: Callable[[int], None] | None = None) -> Survey:
    """Sums are taken about a median, which is within a deviation of the mean, so none cancels."""
    glimpse = glimpse_of(samples)
    centre = np.sort(glimpse, axis=0)[len(glimpse) // 2]
    sizes = np.abs(glimpse - centre).max(axis=0)
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    sizes[(SAFE_SIZES[0] < sizes) & (sizes < SAFE_SIZES[1])] = 1
    recording = Recording(samples, centre, on_block=on_block)
    sums, products = _sums(recording, sizes)
    if not np.isfinite(products).all():
        recording = replace(recording, complete=_complete_samples(recording))
        sums, products = _sums(recording, sizes)
    if not np.isfinite(products).all():
        raise SopdError("a channel's values span over 100 powers of ten; remove the outliers")
    count = max(recording.count, 1)
    offsets = sums / count
    covariances = products / count - np.outer(offsets, offsets)
    deviations = np.sqrt(np.maximum(covariances.diagonal(), 0))
    divisors = np.where(deviations > 0, deviations, np.inf)
    return Survey(
        replace(recording, mean=centre + offsets * sizes),
        deviations * sizes,
        covariances / divisors / divisors[:, None],
    )


def glimpse_of(samples: Array, count: int = GLIMPSE) -> Array:
    """Some finite samples from all over the recording, in order, or else one of zeros."""
    places = np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)
    glimpse = samples[places].astype(np.float64)
    glimpse = glimpse[np.isfinite(glimpse).all(axis=1)]
    return glimpse if len(glimpse) else np.zeros((1, samples.shape[1]))


def _sums(recording: Recording, sizes: Array) -> tuple[Array, Array]:
    sums, products = np.zeros(len(sizes)), np.zeros((len(sizes),) * 2)
    is_safe = (sizes == 1).all()
    with np.errstate(all="ignore"):
        for _, block in recording.blocks():
            block = block if is_safe else block / sizes
            sums += np.ones(len(block)) @ block
            products += block.T @ block
    return sums, products


def _complete_samples(recording: Recording) -> Array:
    complete = np.empty(len(recording.samples), bool)
    for span, block in recording.blocks():
        if np.isinf(block).any():
            sample, channel = np.argwhere(np.isinf(block))[0]
            raise SopdError(
                f"sample {span.start + sample + 1} of channel {channel + 1} is infinite; "
                "replace it with a number, or with NaN for a gap"
            )
        complete[span] = ~np.isnan(block).any(axis=1)
    return complete
