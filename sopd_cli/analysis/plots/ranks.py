"""The evidence for a rank, side by side."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from sopd_cli.algebra.arrays import Array
from sopd_cli.analysis.plots.canvas import (
    COLOURS,
    GREY,
    Panel,
    count_along,
    label_decades,
    scale_by_range,
    scale_errors,
)
from sopd_cli.analysis.ranks.evidence import Evidence
from sopd_cli.models.result import Result
from sopd_cli.status import Status

type Table = dict[str, Array]


def sweep(result: Result) -> Panel | None:
    if not (rows := result.details.get("rank_evidence")):
        return None
    table = {
        name: np.array([row.get(name) for row in rows], str if name == "status" else float)
        for name in Evidence._fields
    }
    optional = {"gain": _gain, "consistency": _consistency}
    known = [view for name, view in optional.items() if not np.isnan(table[name]).all()]
    views = [_error, *known, _agreement]
    lowest, highest = table["rank"][[0, -1]]
    margin = max(0.5, 0.03 * (highest - lowest))

    def draw(figure: SubFigure) -> None:
        grid = (2, 2) if len(views) == 4 else (1, len(views))
        for axes, view in zip(figure.subplots(*grid).flat, views, strict=True):
            view(axes, table)
            axes.axvline(result.rank, color="#f8e0a8", linewidth=7, zorder=0)
            axes.set(xlabel="rank", xlim=(lowest - margin, highest + margin))
            count_along(axes.xaxis)
        figure.align_ylabels()

    verdict = "is chosen" if result.details.get("rank_is_clear") else "is kept, on unclear evidence"
    return Panel(f"Rank {result.rank} {verdict}", 3.6 if len(views) == 4 else 2.1, draw)


def _marker_size(table: Table) -> float:
    return 3.5 if len(table["rank"]) <= 25 else 2


def _curve(axes: Axes, table: Table, values: Array, number: int = 0, label: str = "") -> None:
    known = ~np.isnan(values)
    size, marker, colour = _marker_size(table), "os"[number], COLOURS[2 * number]
    axes.plot(table["rank"][known], values[known], marker=marker, ms=size, c=colour, label=label)


def _error(axes: Axes, table: Table) -> None:
    errors = np.maximum(table["error"], 1e-16)
    has_held_out = not np.isnan(table["held_out"]).all()
    _curve(axes, table, errors, label="fitted entries" * has_held_out)
    if has_held_out:
        _curve(axes, table, table["held_out"], 1, "held-out entries")
    if (bad := table["status"] == Status.DEGENERATE).any():
        size = 1.7 * _marker_size(table)
        axes.plot(table["rank"][bad], errors[bad], "x", c=COLOURS[1], ms=size, label="degenerate")
    scale_errors(axes, errors)
    if has_held_out or bad.any():
        axes.legend()


def _gain(axes: Axes, table: Table) -> None:
    gains = np.maximum(table["gain"], 0.1)
    _curve(axes, table, gains)
    axes.axhline(1, color=GREY, linewidth=0.7, linestyle="--")
    axes.set_ylabel("gain over that of noise")
    scale_by_range(axes, np.append(gains, 1))


def _consistency(axes: Axes, table: Table) -> None:
    _curve(axes, table, np.maximum(table["consistency"], 0))
    axes.set(ylim=(-5, 105), ylabel="core consistency (%)")
    axes.set_yticks([0, 25, 50, 75, 100], ["≤ 0", "25", "50", "75", "100"])


def _agreement(axes: Axes, table: Table) -> None:
    """A logarithmic axis tells one start from two, which matters most, beside a hundred."""
    axes.vlines(table["rank"], table["agreed"], table["starts"], "#dddddd", linewidth=0.8, zorder=1)
    size = _marker_size(table)
    axes.plot(table["rank"], table["starts"], "_", c=GREY, ms=2 * size, label="run")
    axes.plot(table["rank"], table["agreed"], "o", c=COLOURS[0], ms=size, label="reached the best")
    axes.set(ylabel="starts", ylim=(0.8, 1.3 * np.nanmax(table["starts"], initial=2)))
    axes.set_yscale("log")
    label_decades(axes)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, borderpad=0.1)
