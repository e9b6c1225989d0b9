"""The one path from data to a result, for every model and every caller."""

from time import perf_counter

from sopd_cli.models.result import Result, model_module
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data


def fit(
    data: Data, settings: Settings, monitor: Monitor | None = None, resume: Result | None = None
) -> Result:
    """Fit the model that `settings` describes, or continue the unfinished result `resume`."""
    began = perf_counter()
    model = model_module(settings.model)
    if settings.each:
        from sopd_cli.models.each import fit_each

        result = fit_each(model, data, settings, monitor or Monitor(), resume)
    else:
        result = model.fit(data, settings, monitor or Monitor(), resume)
        result.seconds = max(result.seconds, perf_counter() - began)
    result.options = settings.options()
    return result
