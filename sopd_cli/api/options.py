"""Keyword arguments, as the settings that models take."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any

from sopd_cli.api.inputs import as_result
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.result import Result
from sopd_cli.models.settings import INITS, Resources, Settings, native

RESOURCE_NAMES = ("max_memory", "device", "scheduler")


def as_settings[S: Settings](
    kind: type[S], load: Callable[[Any], Result] = as_result, /, **options: Any
) -> S:
    """With resources gathered, and `init` loaded."""
    if resources := {name: options.pop(name) for name in RESOURCE_NAMES if name in options}:
        options["resources"] = Resources(**resources)
    if isinstance(init := options.get("init"), str | PathLike) and init not in INITS:
        try:
            options["init"] = load(init)
        except SopdError as error:
            raise UsageError(f"--init takes {', '.join(INITS)} or a result: {error}") from None
    return kind(**options)


def as_counts(value: Any) -> Any:
    """A tuple where there are several, as of ranks or lags."""
    value = native(value)
    is_single = isinstance(value, (int, str)) or not isinstance(value, Iterable)
    return value if is_single else tuple(map(native, value))
