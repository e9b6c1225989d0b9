"""`sopd_cli.indscal`."""

from collections.abc import Iterable
from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input
from sopd_cli.api.options import as_counts, as_settings
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor


def indscal(
    array: Any,
    *,
    rank: int | Iterable[int] | str,
    observed: Any = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Find a common space of objects, and each subject's weights for its axes.

    `array` holds one matrix of dissimilarities per subject, or with `scalar_products=True` of inner
    products. The result's `arrays` are "space", "subject_weights" and "explained". The other
    arguments are as for `decompose`, with `squared` and `unscaled` as in `sopd indscal`.
    """
    settings = as_settings(IndscalSettings, rank=as_counts(rank), **options)
    return fit(as_input(array, observed, settings), settings, monitor)
