"""Keyword arguments, as the settings that models take."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np

from sopd_cli.api.inputs import as_result
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.settings import INITS, Resources, Settings

RESOURCE_NAMES = ("max_memory", "device", "scheduler")


def as_settings[S: Settings](kind: type[S], /, **options: Any) -> S:
    """With resources gathered, and `init` loaded."""
    given = {name: plain(value) for name, value in options.items()}
    if resources := {name: given.pop(name) for name in RESOURCE_NAMES if name in given}:
        given["resources"] = Resources(**resources)
    if "init" in given and isinstance(init := given["init"], str | PathLike) and init not in INITS:
        try:
            given["init"] = as_result(init)
        except SopdError as error:
            raise UsageError(f"--init takes {', '.join(INITS)} or a result: {error}") from None
    return kind(**given)


def plain(value: Any) -> Any:
    """Python's own scalar for NumPy's, which overflows and can't be stored among the options."""
    return value.item() if isinstance(value, (np.generic, np.ndarray)) and not value.ndim else value


def as_counts(value: Any) -> Any:
    """A tuple where there are several, as of ranks or lags."""
    value = plain(value)
    is_single = isinstance(value, (int, str)) or not isinstance(value, Iterable)
    return value if is_single else tuple(map(plain, value))
