"""`sopd_cli.separate` and `sopd_cli.cumulant`."""

from collections.abc import Iterable
from os import PathLike
from typing import Any
from warnings import warn

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_array, as_data
from sopd_cli.api.labels import as_labels, indexes_of
from sopd_cli.api.options import as_counts, as_settings
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.sources import DEFAULTS, Source
from sopd_cli.models.result import Result
from sopd_cli.models.separation.channels import open_channels, time_axis_of
from sopd_cli.models.separation.settings import MAX_SLICES, SeparationSettings, SignalOptions
from sopd_cli.models.settings import require_count
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data


def separate(
    signals: Any,
    *,
    sources: int | None = None,
    lags: int | Iterable[int] | None = None,
    windows: int | None = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Unmix a recording of samples × channels, whose longer axis is time, into independent sources.

    The result's `arrays` hold "sources", "mixing", "unmixing", "kurtosis" and "mean", with
    sources = (signals − mean) @ unmixing.T. The statistic is the fourth cumulant, or covariances at
    `lags` (a number L means 1 to L) or in `windows`. The other options are those of
    `sopd separate`: `pca`, `time_axis`, `method`, `init`, `starts`, `seed`, `tol` and so on.
    """
    settings = as_settings(
        SeparationSettings, sources=sources, lags=as_lags(lags), windows=windows, **options
    )
    return fit(_as_recording(signals, settings.time_axis), settings, monitor)


def cumulant(
    signals: Any,
    *,
    order: int | None = None,
    whiten: bool = False,
    lags: int | Iterable[int] | None = None,
    windows: int | None = None,
    pca: int | None = None,
    time_axis: int | None = None,
) -> Array:
    """A recording's cumulant of `order` 2, 3 or 4 (the default), or its covariances as `iik`.

    With `whiten` it is the tensor that `separate` decomposes. Channels that are left out or
    dependent are reported through `warnings`.
    """
    options = SignalOptions(lags=as_lags(lags), windows=windows, pca=pca, time_axis=time_axis)
    order = checked_order(order, whiten, options)
    tensor, warnings = tensor_of(_as_recording(signals, time_axis), order, whiten, options)
    for warning in warnings:
        warn(warning, stacklevel=2)
    return tensor


def _as_recording(signals: Any, time_axis: int | None) -> Data:
    if not isinstance(signals, str | PathLike):
        data = as_data(as_array(signals))  # a label for every sample would dwarf the data
        for mode, index in indexes_of(signals).items() if data.entries.ndim == 2 else ():
            if mode != time_axis_of(data.entries.shape, time_axis):
                data.labels[mode] = as_labels(index)
        return data
    from sopd_cli.files.recordings import read_recording

    return read_recording(Source.parse(signals), DEFAULTS, time_axis)


def as_lags(lags: Any) -> tuple[int, ...] | None:
    if isinstance(lags := as_counts(lags), tuple | None):
        return lags
    require_count("--lags", lags, 1, MAX_SLICES)
    return tuple(range(1, lags + 1))


def checked_order(order: int | None, whiten: bool, options: SignalOptions) -> int:
    if options.pca is not None and not whiten:
        raise UsageError("--pca is a part of whitening; add --whiten")
    if options.statistic != "cumulant" and order not in (None, 2):
        raise UsageError(f"--{options.statistic} gives covariances, of order 2; drop --order")
    order = 4 if order is None else order
    require_count("--order", order, 2, 4)
    return order


def tensor_of(
    data: Data, order: int, whiten: bool, options: SignalOptions, max_memory: int | None = None
) -> tuple[Array, list[str]]:
    """The tensor and the warnings. Without whitening, a channel that is left out gives zeros."""
    channels = open_channels(data, options, Monitor())
    matrix = channels.whiten(options.pca).matrix if whiten else np.diag(channels.deviations > 0)
    with np.errstate(all="ignore"):
        tensor = channels.statistic(matrix.astype(float), options, order, max_memory)
    power = order if options.statistic == "cumulant" else 2
    is_tiny = not whiten and channels.deviations.max() < 1e-300 ** (1 / power)
    if is_tiny or not np.isfinite(tensor).all():
        raise SopdError("the cumulant is beyond the range of float64; rescale, or add --whiten")
    return tensor, channels.warnings
