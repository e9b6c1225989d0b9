"""Names for the rows of a mode."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import MODE_NAMES
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.container import blaming, shown
from sopd_cli.files.dates import date_labels
from sopd_cli.files.packing import Packing, text_attribute
from sopd_cli.files.pipes import seekable_path
from sopd_cli.files.sources import JOINED_LABELS, ReadOptions


def tidy(label: str) -> str:
    """One spelling for what looks the same: no outer spaces, and accents composed."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


def is_total(label: str) -> bool:
    return label.casefold().removeprefix("grand ") in ("total", "totals", "sum")


def coordinate_labels(coordinates: Array, attributes: Mapping[str, Any]) -> list[str]:
    """A label for each value or, as classic netCDF holds text, for each row of letters."""
    if coordinates.ndim == 2:
        coordinates = coordinates.view(f"S{coordinates.shape[1]}")[:, 0]
    elif coordinates.dtype.kind in "iuf" and {"scale_factor", "add_offset"} & attributes.keys():
        coordinates = Packing(attributes, coordinates.dtype, None).unpack(coordinates)
    units = text_attribute(attributes, "units") if coordinates.dtype.kind in "iuf" else ""
    if " since " in units:
        return date_labels(coordinates, units, text_attribute(attributes, "calendar"))
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in coordinates
    ]


def mode_letters(order: int, options: ReadOptions) -> str:
    """A letter for each mode: the stated spec, or i, j, k and so on. `each`'s mode has a space."""
    if options.symmetry is None:
        return " " * options.each + MODE_NAMES[: order - options.each]
    if len(options.symmetry) + options.each != order:
        raise SopdError(
            f"symmetry '{options.symmetry}' has {len(options.symmetry)} letters, but the tensor "
            f"has {order - options.each} modes; give one letter per mode"
        )
    return " " * options.each + options.symmetry


def given_labels(order: int, options: ReadOptions) -> dict[int, list[str]]:
    """The labels of `--labels`, by mode."""
    labels: dict[int, list[str]] = {}
    for letter, path in options.labels.items():
        letters = mode_letters(order, options)
        if options.joined and letter == MODE_NAMES[len(letters.strip())] and not options.symmetry:
            raise UsageError(JOINED_LABELS.format(letter))
        if letter not in set(letters.strip()):
            raise SopdError(f"--labels names {shown(letter)}, but the modes are {letters.strip()}")
        names = _read_labels(path)
        labels |= {mode: names for mode, name in enumerate(letters) if name == letter}
    return labels


def _read_labels(path: str) -> list[str]:
    """One label a line. A spreadsheet puts those with a comma in quotes."""
    with blaming(path):
        try:
            text = seekable_path(path).read_text("utf-8-sig")
        except UnicodeError:
            raise SopdError("is no UTF-8 text; save the labels as such, one a line") from None
    lines = map(tidy, text.split("\n"))
    return [
        line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        for line in lines
        if line
    ]
