"""The one path from data to a result, for every model and every caller."""

from sopd_cli.models.result import Result, model_module
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data


def fit(
    data: Data, settings: Settings, monitor: Monitor | None = None, resume: Result | None = None
) -> Result:
    """Fit the model that `settings` describes, or continue the unfinished result `resume`."""
    return model_module(settings.model).fit(data, settings, monitor or Monitor(), resume)
