"""Blind source separation: channels x = mean + mixing · s, for independent sources s.

Whitening leaves z = Bᵀs, and each statistic of z is a CP model with the factor B. Its fourth
cumulant is `iiii`, weighted by the kurtoses; its covariances by lag or window are `iik`. With no
more sources than signals, B is orthogonal. With more, B is still identifiable, but s is not.

The result is that CP model, together with the arrays that it implies for the recording.
"""

from dataclasses import replace
from math import comb

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.cp import fit_rank, rebuild
from sopd_cli.models.cp.settings import ORTHOGONAL_METHODS, CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.models.relay import Relay, verbatim
from sopd_cli.models.result import Result
from sopd_cli.models.separation.channels import Channels, Whitening, open_channels, unwatched
from sopd_cli.models.separation.outcome import as_separation, require_room
from sopd_cli.models.separation.rotation import fit_rotation
from sopd_cli.models.separation.settings import SeparationSettings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.sampled import SampledCumulant
from sopd_cli.tensors.site import Site

__all__ = ["fit", "rebuild"]

MOST_FORMED = 12  # signals; above this, forming the cumulant costs more than a fit's passes
SINGLE_TOL = 1e-7  # the least that single precision can tell
AMPLE_PER_PAIR = 5  # samples


def fit(
    data: Data, settings: SeparationSettings, monitor: Monitor, resume: Result | None
) -> Result:
    channels = open_channels(data, settings, monitor)
    whitening = channels.whiten(settings.pca)
    size, rank = len(whitening.matrix), _source_count(channels, whitening, settings)
    require_room(channels.recording, rank, settings.resources.max_memory)
    is_orthogonal = rank <= size and settings.method in ORTHOGONAL_METHODS
    by_kurtosis = is_orthogonal and (settings.method, settings.statistic) == ("auto", "cumulant")
    is_sampled = by_kurtosis and size > MOST_FORMED and settings.init not in ("svd", "algebraic")

    def statistic() -> Array:
        return channels.statistic(whitening.matrix, settings, 4, settings.resources.max_memory)

    covariances = None if settings.statistic == "cumulant" else statistic()

    def convert(model: Result) -> Result:
        result = as_separation(model, channels, whitening, settings, by_kurtosis, covariances)
        if is_sampled:
            result.details["error_is_estimated"] = True
        if "sample_rate" in data.notes:
            result.details["sample_rate"] = data.notes["sample_rate"]
        return result

    def decompose(tensor: Tensor) -> Result:
        symmetry = parse_symmetry("iiii" if settings.statistic == "cumulant" else "iik")
        problem = Problem(tensor, tensor, symmetry, {}, channels.warnings)
        common = settings.common()
        common["init"] = _whitened_start(settings.init, whitening, rank, problem)
        cp_settings = CpSettings(rank=rank, orthogonal="i" if is_orthogonal else "", **common)
        fitter = fit_rotation if by_kurtosis else fit_rank
        relay = Relay(monitor, progress=verbatim, checkpoint=convert)
        return fitter(problem, rank, cp_settings, relay, resume)

    # A cumulant is let go before the sources take its place in memory.
    if is_sampled:
        return convert(decompose(_sampled(channels, whitening, rank, settings.tol, data.site)))
    if covariances is None:
        return convert(decompose(open_tensor(Data(statistic(), site=data.site))))
    return convert(decompose(open_tensor(Data(covariances, site=data.site))))


def _sampled(channels: Channels, whitening: Whitening, rank: int, tol: float, site: Site) -> Tensor:
    """In single precision where that is enough, and its copy is no larger than the sources."""
    tensor = SampledCumulant(unwatched(channels.recording), whitening.matrix)
    if site.card is not None:
        from sopd_cli.tensors.sampled_on_card import CardCumulant

        return CardCumulant(tensor, site.card)
    is_worthwhile = tol >= SINGLE_TOL and tensor.shape[0] <= 2 * rank
    return tensor.in_single_precision() if is_worthwhile else tensor


def _source_count(channels: Channels, whitening: Whitening, settings: SeparationSettings) -> int:
    size, width = whitening.matrix.shape
    if size < 2 and settings.pca != 1:
        raise SopdError(
            "the recording has only one independent channel, and separation needs two or more; "
            "give a recording from several sensors, and check --columns"
        )
    if (count := channels.recording.count) < (ample := max(AMPLE_PER_PAIR * size**2, 100)):
        channels.warnings.append(
            f"Only {count} samples serve {size} signals, which want {ample} or more, so the "
            "sources may be artefacts; give a longer recording, or keep fewer signals with --pca."
        )
    if settings.sources is None or settings.sources <= width:
        return min(settings.sources or size, size)
    # A model with as many unknowns as the tensor has entries fits anything.
    if slices := len(settings.lags or ()) or settings.windows:
        most = max((comb(size + 1, 2) * slices - 1) // (size + slices - 1), size)
    else:
        most = max((comb(size + 3, 4) - 1) // size, size)
    if settings.sources > most:
        raise SopdError(
            f"{size} independent channels can identify {most} sources at most; "
            f"give --sources {most} or fewer"
        )
    return settings.sources


def _whitened_start(
    init: str | Result, whitening: Whitening, rank: int, problem: Problem
) -> str | Result:
    """Another recording was whitened differently, so its mixing matrix is what carries over."""
    if not isinstance(init, Result):
        return init
    width, shape = whitening.matrix.shape[1], problem.tensor.shape
    if init.model != "separation" or init.arrays["mixing"].shape != (width, rank):
        raise SopdError(f"--init must be a separation of {width} channels into {rank} sources")
    factors = {"i": whitening.matrix @ init.arrays["mixing"], "k": np.ones((shape[-1], rank))}
    return replace(init, factors=factors, shape=shape, symmetry=problem.symmetry.spec)
