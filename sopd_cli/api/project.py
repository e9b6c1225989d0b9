"""`sopd_cli.project`."""

from os import PathLike
from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input, as_result
from sopd_cli.models.projection.settings import ProjectionSettings
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Resources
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
    max_memory: int | None = None,
) -> Result:
    """Score new slices along the mode `free`, with the rest of a fitted model fixed.

    `scores(free)` of the new result and of the old are comparable, and `arrays["residuals"]` has
    each new slice's relative error. `free` defaults to the model's only unshared letter.
    """
    settings = ProjectionSettings(
        fitted=as_result(result),
        free=free,
        symmetrize=symmetrize,
        ignore_diagonal=ignore_diagonal,
        resources=Resources(max_memory),
    )
    data = as_input(array, observed, settings, directed=settings.fitted.model == "dedicom")
    return fit(data, settings, monitor)
