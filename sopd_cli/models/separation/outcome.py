"""From the CP model of the white signals' statistic to mixing, unmixing and sources.

The model gives the direction bᵣ of each source among the white signals z. With no more sources
than signals, the dual basis recovers them, and unit variance sets their scale. With more, their
powers follow from I = Σ pᵣ bᵣbᵣᵀ, and the best linear estimate of a source is proportional to bᵣ·z.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array, leading_signs, row_norms, unit_rows
from sopd_cli.machine import require_memory
from sopd_cli.models.execution import recast
from sopd_cli.models.result import Result
from sopd_cli.models.separation import resolution
from sopd_cli.models.separation.channels import Channels, Whitening, listing, unwatched
from sopd_cli.models.separation.settings import SeparationSettings
from sopd_cli.tensors import cumulants
from sopd_cli.tensors.recording import Recording

LEAST_POWER = 1e-6  # keeps the direction of a source for which the covariance leaves no room
AXES = {
    "mixing": ("channel", "component"),
    "unmixing": ("component", "channel"),
    "sources": ("sample", "component"),
    "kurtosis": ("component",),
    "mean": ("channel",),
    "whitening": ("i", "channel"),
}
LINEAR_ESTIMATE = (
    "With more sources than channels, the mixing matrix is identifiable but the sources are not: "
    "each is only the best linear estimate, and still holds some of the others."
)
FEW_SAMPLES, SPIKY = 20, 50  # the latter is a kurtosis, and spares short recordings
HEAVY = 5  # the kurtosis from which a source is searched for a glitch
TOWERING, ALONE = 4, 3  # a glitch's size over the other samples, and over the other channels
BLOCK = 1 << 14  # samples
OBLIQUE = 0.3  # a cosine between white directions that independent sources wouldn't have
CORRELATED = "The sources are correlated, so this method has not separated them; use --method auto."


def require_room(recording: Recording, rank: int, limit: int | None) -> None:
    samples = recording.samples
    needed = samples.nbytes + 8 * len(samples) * rank
    require_memory(needed, f"this recording, with its {rank} sources,", limit)


def as_separation(
    model: Result,
    channels: Channels,
    whitening: Whitening,
    settings: SeparationSettings,
    weights_are_kurtoses: bool,
    covariances: Array | None,
) -> Result:
    """`covariances` are the slices that were fitted, by lag or window."""
    assert model.weights is not None
    recording = unwatched(channels.recording)
    columns, filters = _columns_and_filters(model.factors["i"].T)
    mixing, unmixing = columns @ whitening.inverse.T, filters @ whitening.matrix
    kurtoses = model.weights if weights_are_kurtoses else cumulants.kurtoses(recording, unmixing)
    order = np.argsort(-np.abs(kurtoses), kind="stable")
    signs = leading_signs(mixing[order])
    factors = {letter: factor[:, order] for letter, factor in model.factors.items()}
    factors["i"] *= signs
    unmixing = unmixing[order] * signs[:, None]
    arrays = {
        "mixing": np.ascontiguousarray(mixing[order].T * signs),
        "unmixing": unmixing,
        "sources": recording.transformed(unmixing).samples,
        "kurtosis": kurtoses[order],
        "mean": recording.mean,
        "whitening": whitening.matrix,
    }
    result = replace(
        model,
        weights=model.weights[order],
        factors=factors,
        arrays=arrays,
        axes=dict(AXES),
        labels={"channel": channels.names} if channels.names else {},
        options=settings.options(),
    )
    recast(result, "separation")
    return _judged(result, channels, filters[order], settings, covariances)


def _columns_and_filters(directions: Array) -> tuple[Array, Array]:
    """Rows that mix each source into the white signals, and unit rows that recover it."""
    rank, size = directions.shape
    if rank <= size:
        duals = np.linalg.pinv(directions).T
        return directions * row_norms(duals)[:, None], unit_rows(duals)
    powers = np.linalg.lstsq((directions @ directions.T) ** 2, np.ones(rank))[0]
    return directions * np.sqrt(np.maximum(powers, LEAST_POWER))[:, None], directions


def _judged(
    result: Result,
    channels: Channels,
    filters: Array,
    settings: SeparationSettings,
    covariances: Array | None,
) -> Result:
    assert result.weights is not None
    sources, directions, places = result.arrays["sources"], result.factors["i"], np.arange(0)
    size, rank = directions.shape
    white = resolution.White(channels.recording, result.arrays["whitening"])
    if rank > size:
        result.warnings.append(LINEAR_ESTIMATE)
    elif np.abs(directions.T @ directions - np.eye(rank)).max() > OBLIQUE:
        result.warnings.append(CORRELATED)
    if covariances is None:
        # A linear estimate has some of the others' kurtosis, which a weight doesn't.
        kurtoses = result.arrays["kurtosis"] if rank <= size else np.maximum(result.weights, -2)
        places = resolution.near_gaussian(white, filters, kurtoses)
    elif rank <= size:
        profiles, slices = (result.factors["k"] * result.weights).T, covariances.T
        places = resolution.alike(white, filters, profiles, slices, settings.windows or 1)
    if len(places):
        result.warnings.append(resolution.warning(settings.statistic, places))
    result.warnings += _spikes(sources, result.arrays["kurtosis"], channels)
    result.details |= {
        "statistic": settings.statistic,
        "samples": len(sources),
        "channels": len(channels.deviations),
        "unresolved": (places + 1).tolist(),
    }
    return result


def _spikes(sources: Array, kurtoses: Array, channels: Channels) -> list[str]:
    """A source that is as large in m samples, and nil in the rest, has the kurtosis count/m − 3."""
    is_spiky = kurtoses > max(channels.recording.count / FEW_SAMPLES, SPIKY)
    for place in np.flatnonzero(~is_spiky & (kurtoses > HEAVY)):
        is_spiky[place] = _has_glitch(sources[:, place], channels)
    if not len(places := np.flatnonzero(is_spiky)):
        return []
    peak = _peak(sources[:, places[0]]) + 1
    return [
        f"Little but a few spikes, as at sample {peak}: source {listing(places + 1)}. Each takes a "
        "real source's place, and can leave the rest mixed; replace glitches and missing-value "
        "codes with NaN."
    ]


def _has_glitch(source: Array, channels: Channels) -> bool:
    """Whether a few samples tower over the rest, and in one channel, unlike a real source's."""
    peak, used = _peak(source), channels.deviations > 0
    sizes = np.abs(channels.recording.samples[peak] - channels.recording.mean)[used]
    sizes /= channels.deviations[used]
    if np.count_nonzero(sizes > sizes.max() / ALONE) > 1:
        return False
    level = abs(source[peak]) / TOWERING
    return sum(int((block > level).sum()) for block in _sizes(source)) < FEW_SAMPLES


def _peak(source: Array) -> int:
    peaks = [(block.max(), block.argmax()) for block in _sizes(source)]
    number = int(np.argmax([size for size, _ in peaks]))
    return number * BLOCK + int(peaks[number][1])


def _sizes(source: Array) -> Iterator[Array]:
    """A block at a time, with zero for a gap."""
    for start in range(0, len(source), BLOCK):
        yield np.fmax(np.abs(source[start : start + BLOCK]), 0)
