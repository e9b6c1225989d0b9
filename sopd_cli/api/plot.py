"""`sopd_cli.plot`."""

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

from sopd_cli.api.diagnose import measured_against
from sopd_cli.api.inputs import as_result
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    *results: Result | str | PathLike[str], kind: str | tuple[str, ...] = (), tensor: Any = None
) -> "Figure":  # noqa: UP037  (inspect.signature would evaluate it)
    """A matplotlib figure: everything about one result, or the convergence of several.

    `kind` chooses instead, with one or more of the names that `sopd plot --kind` takes.
    `tensor`, the one that was fitted, supplies the error by slice where a result lacks it.
    """
    require_matplotlib()
    from sopd_cli.analysis.plots import figure_of

    named = {
        f"result {number}" if isinstance(result, Result) else str(result): as_result(result)
        for number, result in enumerate(results, start=1)
    }
    if not named:
        raise SopdError("there is nothing to plot; give at least one result")
    named = {name: measured_against(result, tensor) for name, result in named.items()}
    return figure_of(named, (kind,) if isinstance(kind, str) else tuple(kind))


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise SopdError("plots need matplotlib; add it with `pip install matplotlib`")
