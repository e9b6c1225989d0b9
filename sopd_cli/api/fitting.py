"""The one path from data to a result, for every model and every caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.analysis.residuals import add_cheap_slice_errors
from sopd_cli.errors import UsageError
from sopd_cli.models import cp
from sopd_cli.models.problem import prepare
from sopd_cli.models.result import Result, model_module
from sopd_cli.models.settings import Resources, Settings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.stored import StoredArray

NOT_SYMMETRISED = (
    "The data has no symmetry of its own, so --symmetrize had no effect. "
    "State the one that you want with --symmetry."
)


def fit(
    data: Data, settings: Settings, monitor: Monitor | None = None, resume: Result | None = None
) -> Result:
    """Fit the model that `settings` describes, or continue the unfinished result `resume`."""
    began = perf_counter()
    model = model_module(settings.model)
    if settings.resources.scheduler is not None and not isinstance(data.entries, StoredArray):
        raise UsageError("--scheduler needs a tensor in a .npy or HDF5 file, for workers to read")
    stated = settings
    if isinstance(settings.init, Result) and data.labels:
        from sopd_cli.models.projection.matching import in_order_of

        settings = replace(settings, init=in_order_of(data, settings.init, settings.each))
    if settings.each:
        from sopd_cli.models.each import fit_each

        result = fit_each(model, data, settings, monitor or Monitor(), resume)
    else:
        with _site(settings.resources, monitor or Monitor()) as site:
            fit_one = {"cp": _fit_cp, "indscal": _fit_indscal}.get(settings.model, model.fit)
            is_reread = isinstance(data.entries, StoredArray) and not (site.card or site.cluster)
            chosen = settings.when_streamed() if is_reread else settings
            result = fit_one(replace(data, site=site), chosen, site.monitor, resume)
        result.details |= site.details()
        result.seconds = max(result.seconds, perf_counter() - began)
    is_measured = settings.measures_symmetry and settings.symmetry is None
    if settings.symmetrize and is_measured and not parse_symmetry(result.symmetry).shared:
        result.warnings.append(NOT_SYMMETRISED)
    result.options = stated.options()
    return result


def _fit_cp(data: Data, settings: Any, monitor: Monitor, resume: Result | None) -> Result:
    """With a choice of rank, and what the diagnostics need of the tensor while it is at hand."""
    problem = prepare(data, settings)
    if isinstance(settings.rank, tuple | str):
        from sopd_cli.analysis.ranks import fit_ranks

        result = fit_ranks(problem, settings, monitor, resume)
    else:
        result = cp.fit_rank(problem, settings.rank, settings, monitor, resume)
    add_cheap_slice_errors(result, problem)
    return result


def _fit_indscal(data: Data, settings: Any, monitor: Monitor, resume: Result | None) -> Result:
    from sopd_cli.models import indscal

    if isinstance(settings.rank, int):
        return indscal.fit(data, settings, monitor, resume)
    from sopd_cli.analysis.ranks import fit_ranks

    scaling = indscal.Scaling(data, settings)
    return fit_ranks(scaling.problem, settings.as_cp(), monitor, resume, scaling.fit_rank)


@contextmanager
def _site(resources: Resources, monitor: Monitor) -> Iterator[Site]:
    site = Site(resources.max_memory, monitor=monitor)
    if resources.scheduler is not None:
        from sopd_cli.tensors.cluster import connect

        with connect(resources.scheduler, memory=site.max_memory) as site.cluster:
            yield site
    elif resources.device == "cpu":
        yield site
    else:
        from sopd_cli.tensors.device import open_card

        with open_card() as site.card:
            yield site
