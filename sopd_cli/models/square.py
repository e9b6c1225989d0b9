"""Data that is one square matrix or a stack of them, and which two modes make the matrices."""

from collections.abc import Callable

from sopd_cli.algebra.symmetry import Symmetry, format_shape, parse_symmetry
from sopd_cli.errors import SopdError, UsageError

LAYOUTS = ("ii", "iik", "kii", "iki")  # in order of preference


def check_layout(spec: str | None, model: str) -> None:
    if spec is not None and sorted(parse_symmetry(spec).counts.values()) not in ([2], [1, 2]):
        raise UsageError(
            f"{model} needs two modes with one letter and at most one more, not '{spec}'; give "
            f"one of {', '.join(LAYOUTS)}"
        )


def find_layout(
    spec: str | None,
    shape: tuple[int, ...],
    model: str,
    asymmetry: Callable[[int, int], float] | None = None,
) -> Symmetry:
    """The stated spec, or else the first that suits the shape and is clearly the most symmetric."""
    if spec is not None:
        parse_symmetry(spec).sizes(shape)
        return parse_symmetry(spec)
    layouts = [
        layout
        for layout in map(parse_symmetry, LAYOUTS)
        if layout.order == len(shape) and len({shape[mode] for mode in layout.modes["i"]}) == 1
    ]
    if not layouts:
        raise SopdError(
            f"the data has shape {format_shape(shape)}, but {model} needs a square matrix or a "
            "stack of them; list the same items in the rows and the columns"
        )
    if asymmetry is None or len(layouts) == 1:
        return layouts[0]
    return min(layouts, key=lambda layout: round(asymmetry(*layout.modes["i"]), 6))
