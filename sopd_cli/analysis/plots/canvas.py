"""The look of every figure, and the marks that several kinds share. No display is involved."""

import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, MaxNLocator

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.tensors.labels import as_number

WIDTH = 7.0  # inches: a journal's two columns
TALLEST = 150.0
# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^DvPX*"
GREY = "#777777"
PALE = "#9cc7e3"  # for areas on which lines are drawn
MARKED_POINTS = 40  # a longer series has no marker on each
ROOM = 60  # labels along an axis
LONGEST_LINE = 3000  # points; a longer series is drawn as its envelope
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,  # parsing each tick as a formula is slow
    "axes.formatter.limits": (-4, 5),
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "savefig.dpi": 200,
    "text.usetex": False,  # whatever the user's own settings say, a label is never run as TeX
    "text.parse_math": True,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "sopd",
}
UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Panel(NamedTuple):
    title: str
    height: float  # inches
    draw: Callable[[SubFigure], None]

    def named(self, name: str) -> Panel:
        return self._replace(title=f"{self.title}: {text(name, 60)}")


def compose(panels: Sequence[Panel], titled: bool = True) -> Figure:
    heights = [panel.height + 0.25 * titled for panel in panels]
    if sum(heights) > TALLEST:
        raise SopdError(
            "that is too much for one figure; plot fewer results, or write a .html page"
        )
    with mpl.rc_context(STYLE):
        figure = Figure((WIDTH, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)[:, 0]
        for panel, part in zip(panels, parts, strict=True):
            if titled:
                part.suptitle(panel.title, x=0.006, ha="left", fontsize=9, fontweight="bold")
            panel.draw(part)
    return figure


def render(figure: Figure, format: str) -> bytes:
    """The same figure gives the same bytes."""
    buffer = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(buffer, format=format, metadata=UNDATED[format])
    return buffer.getvalue()


def text(name: str, longest: int = 24) -> str:
    """A user's words as matplotlib will print them: not as a formula, and not too long."""
    if len(name) > longest:
        name = f"{name[: longest // 2]}…{name[len(name) - (longest - 1) // 2 :]}"
    return "".join(sign if sign.isprintable() else "�" for sign in name).replace("$", r"\$")


def count_along(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def name_columns(axes: Axes, size: int, labels: Sequence[str] | None) -> None:
    """Ticks for positions 1 to `size`: as many of the labels as there is room for."""
    axes.set_xlim(0.5, size + 0.5)
    if not labels:
        count_along(axes.xaxis)
        return
    places = range(0, size, -(-size // (ROOM if coordinates(labels) is None else 12)))
    names = [text(labels[place]) for place in places]
    is_crowded = len(names) * (max(map(len, names)) + 1) > 1.6 * ROOM
    slant = {"rotation": 90 if len(names) > ROOM / 2 else 45, "rotation_mode": "anchor"}
    style: dict[str, Any] = {**slant, "ha": "right", "va": "center"} if is_crowded else {}
    axes.set_xticks([place + 1 for place in places], names, **style)


def coordinates(labels: Sequence[str] | None) -> Array | None:
    """Labels that are numbers in order, such as wavelengths, make an axis of their own."""
    values = np.array([as_number(label) for label in labels or []], float)  # NaN for a word
    steps = np.diff(values)
    return values if len(values) > 12 and ((steps > 0).all() or (steps < 0).all()) else None


def room_for(labels: Sequence[str] | None) -> float:
    """The further height that slanted labels take."""
    if not labels or coordinates(labels) is not None:
        return 0.0
    return 0.05 * min(max(map(len, labels)), 24)


def envelope(series: Array) -> tuple[Array, Array]:
    """Positions from 1 and values, keeping only each stretch's extremes if there are many."""
    if len(series) <= LONGEST_LINE:
        return np.arange(1, len(series) + 1), series
    starts = np.linspace(0, len(series), LONGEST_LINE // 2, endpoint=False).astype(int)
    extremes = np.fmin.reduceat(series, starts), np.fmax.reduceat(series, starts)
    return starts.repeat(2) + 1, np.column_stack(extremes).ravel()


def heat_map(axes: Axes, matrix: Array, label: str = "") -> None:
    """Rows and columns count from 1, and zero is white."""
    height, width = matrix.shape
    limit = np.fmax.reduce(np.abs(matrix), axis=None, initial=0.0) or 1.0
    if width > LONGEST_LINE // 3:  # averaging would hide a lone entry, so keep the largest
        starts = np.linspace(0, width, LONGEST_LINE // 3, endpoint=False).astype(int)
        low, high = (pick.reduceat(matrix, starts, axis=1) for pick in (np.fmin, np.fmax))
        matrix = np.where(high > -low, high, low)
    is_signed = (matrix < 0).any()
    image = axes.imshow(
        matrix,
        mpl.colormaps["RdBu_r" if is_signed else "Reds"].with_extremes(bad="#bbbbbb"),
        vmin=-limit * is_signed,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
        extent=(0.5, width + 0.5, height + 0.5, 0.5),
    )
    axes.spines[:].set_visible(True)
    count_along(axes.xaxis)
    count_along(axes.yaxis)
    bar = axes.inset_axes((1.015, 0, 0.1 / WIDTH / axes.get_position().width, 1))
    axes.figure.colorbar(image, cax=bar, label=label)


def scale_errors(axes: Axes, errors: Array) -> None:
    scale_by_range(axes, errors)
    axes.set_ylabel("relative error")
    axes.grid(axis="y", linewidth=0.3, alpha=0.6)


def scale_by_range(axes: Axes, values: Array) -> None:
    """A logarithmic axis where the values span more than a decade."""
    positive = values[values > 0]
    if len(positive) and positive.max() > 10 * positive.min():
        axes.set_yscale("log")
        if positive.max() < 1000 * positive.min():
            label_decades(axes)


def label_decades(axes: Axes) -> None:
    """Plain numbers on a short logarithmic axis."""
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
