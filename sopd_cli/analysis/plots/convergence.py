"""How the error fell, against iterations and against time."""

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from sopd_cli.algebra.arrays import EPSILON, Array
from sopd_cli.analysis.plots.canvas import (
    COLOURS,
    MARKED_POINTS,
    Panel,
    count_along,
    scale_errors,
    text,
)
from sopd_cli.models.result import Result

DASHES = ("-", "--", "-.", ":")

type Curve = tuple[str, dict[str, Array]]  # its name in the legend, and rows of a log


def history(result: Result) -> Panel | None:
    """The winning start, with a colour for each stage."""
    log = result.convergence
    if result.each or not len(log.get("stage", ())):
        return None
    curves, start = [], 0
    for stage, rows in groupby(log["stage"].tolist()):
        stop = start + len(list(rows))
        curves.append((stage, {name: log[name][max(start - 1, 0) : stop] for name in log}))
        start = stop
    return _panel(curves, dashed=False)


def overlay(results: dict[str, Result]) -> Panel:
    """A colour for each result, or where they are many for each method."""
    if len(results) > len(COLOURS):
        return _panel([(result.method, result.convergence) for result in results.values()])
    shows_method = len({result.method for result in results.values()}) > 1
    curves = [
        (name + f" ({result.method})" * shows_method, result.convergence)
        for name, result in results.items()
    ]
    return _panel(curves)


def _panel(curves: list[Curve], dashed: bool = True) -> Panel:
    names = list(dict.fromkeys(name for name, _ in curves))
    labels = [text(name, 50) for name in names]
    columns = int(np.clip(110 // (max(map(len, labels)) + 8), 1, len(names)))

    def draw(figure: SubFigure) -> None:
        by_iteration, by_time = figure.subplots(1, 2, sharey=True)
        is_quick = max(log["seconds"][-1] for _, log in curves) < 1
        handles = {}
        for place, (name, log) in reversed(list(enumerate(curves))):
            number = names.index(name)
            style = {
                "color": COLOURS[number % len(COLOURS)],
                "linestyle": DASHES[number * dashed % len(DASHES)],
                "marker": "o" if len(log["seconds"]) <= MARKED_POINTS else "",
                "markersize": 2.5,
                "linewidth": 1.1 if len(curves) <= len(COLOURS) else 0.6,
                "zorder": 3 - place / len(curves),
            }
            errors = np.maximum(log["relative_error"], EPSILON / 2)
            handles[name] = by_iteration.plot(log["iteration"], errors, **style)[0]
            by_time.plot(log["seconds"] * (1000 if is_quick else 1), errors, **style)
        _finish(by_iteration, by_time, "ms" if is_quick else "s")
        figure.legend(
            [handles[name] for name in names], labels, loc="outside lower center", ncols=columns
        )

    return Panel("Convergence", 2.2 + 0.17 * -(-len(names) // columns), draw)


def _finish(by_iteration: Axes, by_time: Axes, unit: str) -> None:
    errors = np.concatenate([np.asarray(line.get_ydata()) for line in by_iteration.lines])
    for axes in (by_iteration, by_time):
        scale_errors(axes, errors)
    count_along(by_iteration.xaxis)
    by_iteration.set_xlabel("iteration")
    by_time.set(xlabel=f"time ({unit})", ylabel="", xlim=(0, 1.04 * by_time.get_xlim()[1]))


def errors(result: Result) -> Panel | None:
    """The errors of a stack's tensors, by status."""
    if not (is_fitted := np.isfinite(result.relative_error)).any():
        return None
    values = np.maximum(result.relative_error, EPSILON)[is_fitted]
    statuses = result.status[is_fitted]

    def draw(figure: SubFigure) -> None:
        axes, names = figure.subplots(), np.unique(statuses).tolist()
        is_wide = values.max() > 100 * values.min()
        bins = np.geomspace(values.min(), values.max(), 61).tolist() if is_wide else 60
        groups = [values[statuses == name] for name in names]
        labels = [f"{name} ({len(group)})" for name, group in zip(names, groups, strict=True)]
        axes.hist(groups, bins, stacked=True, color=COLOURS[: len(names)], label=labels)
        axes.set(xlabel="relative error", ylabel="tensors", xscale="log" if is_wide else "linear")
        count_along(axes.yaxis)
        axes.legend()

    return Panel("Errors of the tensors", 2.2, draw)
