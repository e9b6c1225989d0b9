"""`sopd_cli.tucker`."""

from collections.abc import Iterable
from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input
from sopd_cli.api.options import as_counts, as_settings
from sopd_cli.models.result import Result
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.monitor import Monitor


def tucker(
    array: Any,
    *,
    rank: int | Iterable[int] | None = None,
    symmetry: str | None = None,
    method: str = "auto",
    observed: Any = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Fit a core, `arrays["core"]`, multiplied on each mode by its letter's orthonormal factor.

    `rank` has one number per mode, or one for all. Without it, the ranks are the smallest found to
    meet `target_error`. The other arguments are as for `decompose`.
    """
    ranks = as_counts(rank)
    ranks = ranks if isinstance(ranks, tuple | None) else (ranks,)
    settings = as_settings(TuckerSettings, rank=ranks, symmetry=symmetry, method=method, **options)
    return fit(as_input(array, observed, settings), settings, monitor)
