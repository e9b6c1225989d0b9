"""`sopd_cli.dedicom`."""

from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input
from sopd_cli.api.options import as_settings
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor


def dedicom(
    array: Any,
    *,
    rank: int,
    nonnegative: bool = False,
    observed: Any = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Fit Xₖ ≈ A Dₖ R Dₖ Aᵀ to a stack of directed relations, or X ≈ A R Aᵀ to one matrix.

    A is `factors["i"]`, R is `arrays["relations"]`, and the rows of `arrays["scales"]` are the
    diagonals of the Dₖ. The other arguments are as for `decompose`.
    """
    settings = as_settings(DedicomSettings, rank=rank, nonnegative=nonnegative, **options)
    return fit(as_input(array, observed, settings), settings, monitor)
