"""`sopd_cli.project`."""

from os import PathLike
from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input, as_result
from sopd_cli.api.options import as_settings
from sopd_cli.models.projection.settings import ProjectionSettings
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Settings
from sopd_cli.monitor import Monitor


def project(
    result: Result | str | PathLike[str],
    array: Any,
    *,
    free: str | None = None,
    observed: Any = None,
    monitor: Monitor | None = None,
    symmetrize: bool = False,
    ignore_diagonal: bool = False,
    max_iterations: int = Settings.max_iterations,
    max_memory: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> Result:
    """Score new slices along the mode `free`, with the rest of a fitted model fixed.

    `scores(free)` of the new result and of the old are comparable, and `arrays["residuals"]` has
    each new slice's relative error. `free` defaults to the model's only unshared letter.
    """
    settings = as_settings(
        ProjectionSettings,
        fitted=as_result(result),
        free=free,
        symmetrize=symmetrize,
        ignore_diagonal=ignore_diagonal,
        max_iterations=max_iterations,
        max_memory=max_memory,
        device=device,
        scheduler=scheduler,
    )
    return fit(as_input(array, observed, settings), settings, monitor)
