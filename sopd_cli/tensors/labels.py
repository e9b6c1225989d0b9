"""When two labels name the same row."""

import math


def as_number(label: str) -> float | None:
    try:
        if label.isdecimal():
            return int(label)  # a long identifier is exact as an integer
        number = float(label.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


def meaning(label: str) -> float | str:
    """What is left of a label apart from its spelling: its value, or its letters in any case."""
    return label.casefold() if (number := as_number(label)) is None else number
