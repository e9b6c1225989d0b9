"""`sopd_cli.decompose`."""

from collections.abc import Iterable
from typing import Any

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_input, as_options
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor


def decompose(
    array: Any,
    *,
    rank: int | Iterable[int] | str,
    symmetry: str | None = None,
    method: str = "auto",
    observed: Any = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Fit Σᵣ weights[r] · ⊗ₘ factors[symmetry[m]][:, r] to a tensor by least squares.

    `array` may be the path of a file, which is streamed if it exceeds `max_memory`.
    `symmetry` has one letter per mode, such as "iik"; by default it is measured from the data.
    `rank` is a number, several to choose from, or "auto". Entries that are NaN, or false in
    `observed`, are gaps. The other options are those of `sopd decompose`, with underscores for
    hyphens: `init`, `starts`, `seed`, `tol`, `target_error`, `max_iterations`, `ridge` and so on.

    Raises `SopdError`, a `ValueError`, for data or options that can't be used.
    """
    ranks = tuple(rank) if isinstance(rank, Iterable) and not isinstance(rank, str) else rank
    settings = CpSettings(rank=ranks, symmetry=symmetry, method=method, **as_options(options))
    return fit(as_input(array, observed, settings), settings, monitor)
