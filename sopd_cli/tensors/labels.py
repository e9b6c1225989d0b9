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
    may_be_thousands = label[-4:-3] == ","
    return label.casefold() if may_be_thousands or (number := as_number(label)) is None else number


def label_places(given: list[str], known: list[str]) -> list[int]:
    """Where each label is among the known ones, if need be in another spelling, or else −1."""
    exact = {label: place for place, label in enumerate(known)}
    alike: dict[float | str, int] = {}
    for place, key in enumerate(map(meaning, known)):
        alike[key] = -1 if key in alike else place  # a third spelling could mean either
    return [exact.get(label, alike.get(meaning(label), -1)) for label in given]


def label_order(given: list[str], known: list[str]) -> list[int] | None:
    """The same, if both lists name the same rows. A repeated label must keep its places."""
    rows = list(range(len(known)))
    if given == known:
        return rows
    if sorted(order := label_places(given, known)) == rows:
        return order
    return rows if [*map(meaning, given)] == [*map(meaning, known)] else None
