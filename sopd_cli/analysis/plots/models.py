"""The plots that belong to one model: INDSCAL's space, DEDICOM's relations, a core, and sources."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from sopd_cli.algebra.arrays import TINY, Array
from sopd_cli.analysis.plots import canvas
from sopd_cli.analysis.plots.canvas import COLOURS, GREY, Panel
from sopd_cli.models.result import Result

NAMED_POINTS = 200
# Where a point's name may stand: the direction, and how the text is aligned there.
SIDES = {(1, 0): ("left", "center"), (-1, 0): ("right", "center")}
SIDES |= {(0, 1): ("center", "bottom"), (0, -1): ("center", "top")}
WRITTEN_RELATIONS = 10
SHOWN_SOURCES = 64
EXCERPT = 1000  # samples


def space(result: Result) -> Panel | None:
    """The first two dimensions, or the only one against each point's number."""
    if not {"space", "subject_weights"} <= result.arrays.keys():
        return None
    rank = result.arrays["space"].shape[1]

    def draw(figure: SubFigure) -> None:
        parts = ("space", "subject_weights"), ("objects", "subject weights"), result.symmetry[1:]
        for axes, name, title, letter in zip(figure.subplots(1, 2), *parts, strict=True):
            points = result.arrays[name][:, :2]
            if rank == 1:
                points = np.column_stack([points[:, 0], np.arange(1, len(points) + 1)])
                canvas.count_along(axes.yaxis)
            else:
                _frame(axes, points, from_origin=name != "space")
            axes.plot(*points.T, "o", color=COLOURS[name != "space"])
            axes.set(title=title, xlabel="dimension 1", ylabel="dimension 2" if rank > 1 else "")
            _name_points(axes, points, result.labels.get(letter))

    return Panel("Common space" + f", in 2 of its {rank} dimensions" * (rank > 2), 3.5, draw)


def _frame(axes: Axes, points: Array, from_origin: bool) -> None:
    """Square, since distances and directions are what is read."""
    reach = 1.2 * np.nanmax(np.abs(points)) or 1.0
    limits = (-0.03 * reach if from_origin and not (points < 0).any() else -reach, reach)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    for through in [(1, 1)] if from_origin else [(1, 0), (0, 1)]:
        point = reach * through[0], reach * through[1]
        axes.axline((0, 0), point, color=GREY, linewidth=0.5, linestyle=":", zorder=0)


def _name_points(axes: Axes, points: Array, labels: Sequence[str] | None) -> None:
    """Each name takes the first side of its point that is free, or is left out."""
    if len(points) > NAMED_POINTS:
        return
    axes.autoscale_view()
    spots = axes.transLimits.transform(points) * 200  # in printer's points, roughly
    taken = [(spot, np.array([2.0, 2.0])) for spot in spots]  # centres and half sizes
    for number, spot in enumerate(spots):
        name = canvas.text(labels[number], 18) if labels else str(number + 1)
        half = np.array([2.1 * len(name) + 0.7, 3.3])
        for side, (across, up) in SIDES.items():
            centre = spot + np.multiply(side, half + 3)
            is_inside = centre[0] - half[0] > -10 and centre[0] + half[0] < 210
            if is_inside and not any((abs(centre - at) < half + size).all() for at, size in taken):
                taken.append((centre, half))
                offset = 3.0 * side[0], 3.0 * side[1]
                note = axes.annotate(name, points[number], offset, textcoords="offset points")
                note.set(ha=across, va=up, fontsize=7, in_layout=False)
                break


def relations(result: Result) -> Panel | None:
    """The relations between components, and the part of them that is one-sided."""
    if (matrix := result.arrays.get("relations")) is None:
        return None

    def draw(figure: SubFigure) -> None:
        parts = {"R": matrix, "net flow, R − Rᵀ": matrix - matrix.T}
        for axes, (title, part) in zip(figure.subplots(1, 2), parts.items(), strict=True):
            canvas.heat_map(axes, part)
            axes.set(title=title, xlabel="to component", ylabel="from component", aspect="equal")
            if len(part) <= WRITTEN_RELATIONS:
                _write_entries(axes, part)

    return Panel("Relations", 3.0, draw)


def _write_entries(axes: Axes, matrix: Array) -> None:
    largest, size = np.abs(matrix).max(), 7 if len(matrix) <= 6 else 4.5
    digits = int(np.clip(2 - np.floor(np.log10(largest + TINY)), 0, 4))
    for (row, column), value in np.ndenumerate(matrix):
        entry = f"{value:z.{digits}f}" if 1e-3 < largest < 1e5 else f"{value:.2g}"
        colour = "white" if abs(value) > 0.6 * largest else "black"
        written = axes.text(column + 1, row + 1, entry.replace("-", "−"))
        written.set(ha="center", va="center", color=colour, fontsize=size)


def core(result: Result) -> Panel | None:
    """A Tucker core, folded onto its first two modes, and the strength of each vector."""
    if (entries := result.arrays.get("core")) is None:
        return None
    squares = (entries / (np.abs(entries).max() + TINY)) ** 2
    shares = 100 * squares / max(squares.sum(), TINY)

    def draw(figure: SubFigure) -> None:
        left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.08})
        modes = range(shares.ndim)
        roots = np.sqrt(shares.sum(axis=tuple(modes[2:])) / 100)
        canvas.heat_map(left, roots, "norm, relative to the core's")
        first, second = result.symmetry[0], result.symmetry[1]
        left.set(ylabel=f"vector of mode {first}", xlabel=f"vector of mode {second}")
        for number, letter in enumerate(dict.fromkeys(result.symmetry)):
            own = shares.sum(axis=tuple(m for m in modes if m != result.symmetry.index(letter)))
            style = {"color": COLOURS[number % 8], "marker": canvas.MARKERS[number % 8], "ms": 2.5}
            right.plot(np.arange(1, len(own) + 1), own, label=f"mode {letter}", **style)
        right.set(xlabel="vector", ylabel="share of the model (%)")
        canvas.scale_by_range(right, np.concatenate([line.get_ydata() for line in right.lines]))
        canvas.count_along(right.xaxis)
        right.legend()

    return Panel("Core", 2.7, draw)


def sources(result: Result) -> Panel | None:
    """Each source on a line of its own, and of a long recording the beginning as well."""
    if (signals := result.arrays.get("sources")) is None:
        return None
    count, rate = min(signals.shape[1], SHOWN_SOURCES), result.details.get("sample_rate")
    spans = {"": len(signals)}
    if len(signals) > canvas.LONGEST_LINE:
        spans = {"the whole recording": len(signals), f"the first {EXCERPT} samples": EXCERPT}

    def draw(figure: SubFigure) -> None:
        columns = figure.subplots(1, len(spans), sharey=True, squeeze=False)[0]
        for axes, (title, length) in zip(columns, spans.items(), strict=True):
            for number in range(count):
                places, values = canvas.envelope(signals[:length, number])
                lane = number + 1 - 0.46 * values / np.fmax.reduce(np.abs(values), initial=TINY)
                axes.plot(places / (rate or 1), lane, color=COLOURS[number % 2], linewidth=0.5)
            axes.set(title=title, xlabel="time (s)" if rate else "sample")
            axes.set_xlim(0, length / (rate or 1))
            axes.locator_params("x", nbins=5)
        kurtosis = result.arrays.get("kurtosis", np.full(count, np.nan))
        names = [f"{n + 1} ({kurtosis[n]:.1f})".replace("-", "−") for n in range(count)]
        columns[0].set_yticks(range(1, count + 1), names)
        columns[0].set(ylabel="source (kurtosis)", ylim=(count + 0.55, 0.45))

    title = "Sources" + f", the first {count} of {signals.shape[1]}" * (count < signals.shape[1])
    return Panel(title, 0.6 + count * float(np.clip(5 / count, 0.16, 0.8)), draw)
