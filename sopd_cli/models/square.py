"""Data that is one square matrix or a stack of them, and which two modes make the matrices."""

from sopd_cli.algebra.symmetry import Symmetry, format_shape, parse_symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.tensors.data import Data

LAYOUTS = ("ii", "iik", "kii", "iki")  # in order of preference


def check_layout(spec: str | None, model: str) -> None:
    if spec is not None and sorted(parse_symmetry(spec).counts.values()) not in ([2], [1, 2]):
        raise UsageError(
            f"{model} needs two modes with one letter and at most one more, not '{spec}'; give "
            f"one of {', '.join(LAYOUTS)}"
        )


def find_layouts(spec: str | None, data: Data, model: str) -> list[Symmetry]:
    """The stated spec, or else those that suit the shape and the labels."""
    shape = tuple(data.entries.shape)
    if spec is not None:
        parse_symmetry(spec).sizes(shape)
        return [parse_symmetry(spec)]

    def suits(layout: Symmetry) -> bool:
        first, second = layout.modes["i"]
        if layout.order != len(shape) or shape[first] != shape[second]:
            return False
        rows, columns = data.labels.get(first), data.labels.get(second)
        return not rows or not columns or rows == columns

    if layouts := list(filter(suits, map(parse_symmetry, LAYOUTS))):
        return layouts
    raise SopdError(
        f"the data has shape {format_shape(shape)}, but {model} needs a square matrix or a stack "
        "of them, with the same items in the rows and the columns; for a list of pairs, say which "
        "columns hold them with --symmetry iik, kii or ii"
    )
