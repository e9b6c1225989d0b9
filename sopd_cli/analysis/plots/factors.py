"""A model's factors, as lines while they can be told apart and as heat maps beyond that."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from sopd_cli.algebra.arrays import Array
from sopd_cli.analysis.plots import canvas
from sopd_cli.analysis.plots.canvas import COLOURS, GREY, MARKED_POINTS, MARKERS, PALE, Panel
from sopd_cli.analysis.residuals import slice_freedoms, slice_squares_per_entry
from sopd_cli.models.result import Result

MOST_LINES = 6
MOST_BARS = 40  # more are drawn as one outline, since thin gaps print unevenly


def factors(result: Result) -> Panel:
    if "mixing" in result.arrays:  # the factors themselves are those of the whitened signals
        columns = {"channel": result.arrays["mixing"]}
        return _columns("Mixing", columns, result.labels, None, noun="source")
    if free := result.details.get("free"):  # a projection's other factors are its model's
        scores = np.where(result.arrays.get("undetermined", 0), np.nan, result.scores(free))
        return _columns("Scores", {free: scores}, result.labels, None, value="score")
    columns = dict(result.factors)
    for letter in set(result.symmetry) - columns.keys():  # that of DEDICOM's slices
        columns[letter] = result.arrays["scales"]
    return _columns("Factors", columns, result.labels, result.weights)


def _columns(
    title: str,
    matrices: dict[str, Array],
    labels: dict[str, list[str]],
    weights: Array | None,
    noun: str = "component",
    value: str = "loading",
) -> Panel:
    rank = max(matrix.shape[1] for matrix in matrices.values())
    as_lines = rank <= MOST_LINES
    heights = [1.45 if as_lines else min(1.2 + rank / 60, 2.4)] * len(matrices)
    heights += [0.9] * (weights is not None and not as_lines)
    slants = sum(canvas.room_for(labels.get(name)) for name in matrices)

    def draw(figure: SubFigure) -> None:
        rows = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        for axes, (name, matrix) in zip(rows, matrices.items(), strict=False):
            if as_lines:
                _lines(axes, matrix, labels.get(name))
            else:
                canvas.heat_map(axes, matrix.T, value)
                canvas.name_columns(axes, len(matrix), labels.get(name))
            axes.set_xlabel(f"mode {name}" if len(name) == 1 else name)
            axes.set_ylabel(value if as_lines else noun)
        if as_lines:
            _legend(figure, rows, weights, noun)
        elif weights is not None:
            rows[-1].bar(np.arange(1, rank + 1), weights, color=COLOURS[0], linewidth=0)
            canvas.name_columns(rows[-1], rank, None)
            rows[-1].set(xlabel=noun, ylabel="weight")
        figure.align_ylabels(rows)

    return Panel(title, sum(heights) + slants + 0.4, draw)


def _lines(axes: Axes, matrix: Array, labels: Sequence[str] | None) -> None:
    coordinates = canvas.coordinates(labels)
    is_categorical = bool(labels) and coordinates is None and len(matrix) <= MARKED_POINTS
    # Where neighbouring rows are unrelated, as a network's nodes are, a line is only a scribble.
    is_scatter = MARKED_POINTS < len(matrix) <= canvas.LONGEST_LINE and _is_rough(matrix)
    for number, column in enumerate(matrix.T):
        places, values = canvas.envelope(column)
        axes.plot(
            places if coordinates is None else coordinates[places - 1],
            values,
            color=COLOURS[number],
            marker=MARKERS[number] if is_scatter or len(matrix) <= MARKED_POINTS else "",
            markersize=2 if is_scatter else 3.5,
            linestyle="none" if is_scatter else "solid",
            linewidth=0.5 if is_categorical or len(matrix) > 500 else 1.1,
        )
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=0)
    if coordinates is None:
        canvas.name_columns(axes, len(matrix), labels)


def _is_rough(matrix: Array) -> bool:
    """Steps between independent values have twice their variance."""
    steps, deviations = np.diff(matrix, axis=0), matrix - np.nan_to_num(matrix).mean(axis=0)
    return bool(np.nansum(steps**2) > np.nansum(deviations**2))


def _legend(figure: SubFigure, rows: Array, weights: Array | None, noun: str) -> None:
    handles = max((axes.lines[:-1] for axes in rows), key=len)
    names = [f"{noun} {number + 1}" for number in range(len(handles))]
    if weights is not None:
        names = [
            f"{name} (weight {float(f'{w:.3g}'):g})" for name, w in zip(names, weights, strict=True)
        ]
    columns = len(names) if weights is None or len(names) <= 3 else -(-len(names) // 2)
    figure.legend(handles, names, loc="outside lower center", ncols=columns)


def slices(result: Result) -> Panel | None:
    """Each slice's share of the squared error, or for a projection each one's own error."""
    if free := result.details.get("free"):
        title, unit, errors = "Relative error", "error (%)", {free: result.arrays["residuals"]}
    else:
        title, unit = "Squared error", "share (%)"
        stored = slice_squares_per_entry(result).items()
        errors = {letter: own / np.nansum(own) for letter, own in stored if np.nansum(own)}
        title += " per observed entry," * any(
            slice_freedoms(result, name) is not None for name in errors
        )
    if not any((own > 0).any() for own in errors.values()):
        return None

    def draw(figure: SubFigure) -> None:
        rows = figure.subplots(len(errors), squeeze=False)[:, 0]
        for axes, (letter, own) in zip(rows, errors.items(), strict=True):
            _shares(axes, 100 * own, result.labels.get(letter))
            axes.set(xlabel=f"mode {letter}", ylabel=unit)
        figure.align_ylabels(rows)

    height = sum(1.25 + canvas.room_for(result.labels.get(letter)) for letter in errors)
    return Panel(f"{title} by slice, with the worst named and the median dashed", height, draw)


def _shares(axes: Axes, shares: Array, labels: Sequence[str] | None) -> None:
    places, heights = canvas.envelope(shares)
    if len(shares) <= MOST_BARS:
        axes.bar(places, heights, 0.7, color=PALE)
    else:
        heights = np.nan_to_num(heights)
        axes.stairs(heights, np.append(places, len(shares) + 1) - 0.5, fill=True, color=PALE)
    worst = int(np.nanargmax(shares))
    axes.plot(worst + 1, shares[worst], "o", color=COLOURS[1], markersize=3, clip_on=False)
    name = canvas.text(labels[worst]) if labels else str(worst + 1)
    side = ("left", "center", "right")[int(np.digitize((worst + 0.5) / len(shares), (0.1, 0.9)))]
    place = worst + 1, shares[worst]
    axes.annotate(name, place, (0, 3), textcoords="offset points", ha=side, fontsize=7)
    axes.axhline(np.nanmedian(shares), color="black", linewidth=0.6, linestyle="--")
    axes.set_ylim(0, 1.3 * shares[worst])
    axes.locator_params("y", nbins=4)
    canvas.name_columns(axes, len(shares), labels)
