"""From data as it was read to centred channels, and the matrix that whitens them.

Channels are scaled to unit variance first, so their units don't matter. With R = VΛVᵀ their
correlation matrix, V Λ^−½ Vᵀ whitens them and keeps each signal nearest to its channel. Where
directions are dropped, the signals are the principal components, Λ^−½ Vᵀ. A direction is dropped
if its variance is that of rounding alone, which whitening would blow up into a source.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, leading_signs
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.separation.settings import SignalOptions
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.tensors import cumulants
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries
from sopd_cli.tensors.recording import Recording, Survey, glimpse_of, survey

LEAST_SAMPLES = 12
DEPENDENT = 1e-11  # of the largest variance
NEARLY_DEPENDENT = 1e-4  # below this, a variance is compared with that of rounding
SCANT = 0.1  # of the samples in the fullest window, or in a typical channel
NAMED = 8  # channels or sources in one message


class Whitening(NamedTuple):
    matrix: Array  # signals × channels
    inverse: Array  # channels × signals


@dataclass
class Channels:
    recording: Recording  # its passes report progress, and stop when asked to
    deviations: Array  # zero for a channel that is left out
    correlations: Array
    names: list[str] | None
    warnings: list[str]

    def whiten(self, most: int | None) -> Whitening:
        """Onto at most `most` signals."""
        used = np.flatnonzero(self.deviations)
        variances, vectors = np.linalg.eigh(self.correlations[np.ix_(used, used)])
        variances, vectors = variances[::-1], vectors.T[::-1]
        is_real = ~self._is_rounding(variances, vectors, used)
        if (count := int(is_real.sum())) < min(len(used), most or len(used)):
            self.warnings.append(
                f"The {len(used)} channels are dependent, as after average referencing, and span "
                f"only {count} dimensions; that many signals are used."
            )
        variances, vectors = variances[is_real][:most], vectors[is_real][:most]
        rotation = vectors.T if len(variances) == len(used) else np.diag(leading_signs(vectors))
        roots, deviations = np.sqrt(variances)[:, None], self.deviations[used]
        matrix, inverse = np.zeros((2, len(variances), len(self.deviations)))
        matrix[:, used] = rotation @ (vectors / roots) / deviations
        inverse[:, used] = rotation @ (vectors * roots) * deviations
        return Whitening(matrix, inverse.T)

    def statistic(
        self, matrix: Array, options: SignalOptions, order: int, limit: int | None
    ) -> Array:
        """The tensor that the options ask for, of the signals `matrix` times the channels."""
        recording, length = self.recording, len(self.recording.samples)
        if options.lags:
            if 2 * max(options.lags) > length:
                raise SopdError(
                    f"the recording has too few samples ({length}) for a lag of "
                    f"{max(options.lags)}; give --lags up to {length // 2}"
                )
            return cumulants.lagged_covariances(recording, matrix, options.lags, limit)
        if options.windows:
            if 2 * options.windows > length:
                raise SopdError(
                    f"the recording has too few samples ({length}) for {options.windows} windows; "
                    f"give --windows {length // 2} at most"
                )
            tensor = cumulants.windowed_covariances(recording, matrix, options.windows, limit)
            tensor[..., self._scant_windows(options.windows)] = 0
            return tensor
        return cumulants.cumulant(recording, matrix, order, limit)

    def _scant_windows(self, windows: int) -> Array:
        """Those that gaps have all but emptied, whose noise would drown the others."""
        if (complete := self.recording.complete) is None:
            return np.arange(0)
        counts = np.add.reduceat(complete, cumulants.window_edges(len(complete), windows)[:-1])
        if len(places := np.flatnonzero(counts < SCANT * counts.max())):
            self.warnings.append(
                f"Left out as mostly gaps, with a slice of zeros: window {listing(places + 1)}."
            )
        return places

    def _is_rounding(self, variances: Array, vectors: Array, used: Array) -> Array:
        floor = np.full(len(variances), DEPENDENT * variances[0])
        if variances[-1] < NEARLY_DEPENDENT * variances[0]:
            # Values saved as integers, or to a few decimals, differ by whole steps.
            values = np.sort(glimpse_of(self.recording.samples, 4000)[:, used], axis=0)
            gaps = np.diff(values, axis=0, prepend=values[:1])
            steps = np.where(gaps > 0, gaps, np.inf).min(axis=0) / self.deviations[used]
            rounding = vectors**2 @ np.where(steps < 1, steps**2 / 12, 0)
            floor = np.clip(2 * rounding, floor, NEARLY_DEPENDENT * variances[0])
        return variances <= floor


def open_channels(data: Data, options: SignalOptions, monitor: Monitor) -> Channels:
    samples, names = _samples_by_channel(data, options.time_axis)
    _require_samples(len(samples), samples.shape[1], "")
    if (is_empty := _are_empty(samples)).any():
        samples = np.where(is_empty, 0, samples)
    recording, deviations, correlations = found = survey(samples, _watcher(monitor, samples))

    def named(places: Iterable[int]) -> str:
        return f"channel {listing(repr(names[n]) if names else n + 1 for n in places)}"

    is_time = _are_time_axes(found)
    settled = data.notes.get("first_column") if is_time[0] else None  # since it is left out
    warnings = [text for text in data.warnings if text != settled]
    if absent := len(samples) - recording.count:
        worst = named([int(np.argmax([np.isnan(channel).sum() for channel in samples.T]))])
        _require_samples(recording.count, samples.shape[1], f" without a gap (most are in {worst})")
        warnings.append(
            f"Samples with a gap are left out: {absent} of {len(samples)}. Most are in {worst}."
        )
    causes = {
        "empty": is_empty,
        "constant": (deviations == 0) & ~is_empty,
        "plainly the time axis": is_time,
    }
    for cause, applies in causes.items():
        if applies.any():
            warnings.append(f"Left out as {cause}: {named(np.flatnonzero(applies))}.")
    deviations = np.where(is_time, 0, deviations)
    if not deviations.any():
        raise SopdError("the recording holds no signal: every channel is empty, constant or time")
    return Channels(recording, deviations, correlations, names, warnings)


def unwatched(recording: Recording) -> Recording:
    """For passes that must finish even after a request to stop."""
    return replace(recording, on_block=None)


def listing(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:NAMED]) + (f" and {len(texts) - NAMED} more" if texts[NAMED:] else "")


def time_axis_of(shape: tuple[int, ...], stated: int | None) -> int:
    return int(shape[1] > shape[0]) if stated is None else stated


def _samples_by_channel(data: Data, time_axis: int | None) -> tuple[Array, list[str] | None]:
    entries = data.entries
    if not isinstance(entries, np.ndarray) or entries.ndim != 2:
        raise SopdError(
            f"the data has shape {format_shape(entries.shape)}; "
            "give a dense matrix of samples × channels"
        )
    check_entries(entries)
    if data.observed is not None:
        entries = np.where(data.observed, entries, np.nan)
    axis = time_axis_of(entries.shape, data.notes.get("time_axis", time_axis))
    return entries.T if axis else entries, data.labels.get(1 - axis)


def _require_samples(count: int, channels: int, kind: str) -> None:
    if count < (least := max(2 * channels, LEAST_SAMPLES)):
        raise SopdError(
            f"the recording has too few samples{kind}: {count} for {channels} channels, which "
            f"need {least} or more; give a longer one or fewer --columns, and check --time-axis"
        )


def _are_empty(samples: Array) -> Array:
    """Or nearly so, as a column of event markers is, whose gaps would cost nearly every sample."""
    known = np.full(samples.shape[1], len(samples))
    for channel in np.flatnonzero(np.isnan(samples[[0, 1, -1]]).any(axis=0)):
        known[channel] -= np.count_nonzero(np.isnan(samples[:, channel]))
    return known <= (SCANT * np.median(known[known > 0]) if known.any() else 0)


def _are_time_axes(found: Survey) -> Array:
    """Which channels climb from the first sample to the last at a roughly even pace."""
    glimpse = glimpse_of(found.recording.samples)
    ramp = np.linspace(glimpse[0], glimpse[-1], len(glimpse))
    is_time = np.abs(glimpse - ramp).max(axis=0) < 0.25 * (glimpse[-1] - glimpse[0])
    for channel in np.flatnonzero(is_time):
        values = found.recording.samples[:, channel]
        is_time[channel] = not (values[1:] < values[:-1]).any()
    return is_time


def _watcher(monitor: Monitor, samples: Array) -> Callable[[int], None]:
    def on_block(done: int) -> None:
        if done:  # a short recording is a single block
            done_bytes = done * samples[0].nbytes
            monitor.report(Progress("samples", done=done_bytes, total=samples.nbytes, unit="bytes"))
            if monitor.should_stop():
                raise Interrupted

    return on_block
