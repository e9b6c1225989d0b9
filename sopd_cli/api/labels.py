"""The labels that pandas and xarray objects carry. Neither library is imported."""

from typing import Any

from sopd_cli.errors import SopdError

UNLIKE = "{} carry different labels, or the same in another order; line them up with `reindex_like`"


def indexes_of(array: Any) -> dict[int, Any]:
    """By mode, the pandas indexes of a `DataArray`, a `DataFrame`, or a list of either."""
    if isinstance(array, list | tuple) and array:
        first = indexes_of(array[0])
        for part in array[1:] if first or hasattr(array[0], "dims") else ():
            require_dimensions_in_order(array[0], part, "the list's items")
            require_alike(first, indexes_of(part), "the list's items")
        return {mode + 1: index for mode, index in first.items()}
    if hasattr(array, "indexes"):
        indexes = [array.indexes.get(name) for name in array.dims]
    else:
        indexes = array.axes if hasattr(array, "iloc") else []
    return {mode: index for mode, index in enumerate(indexes) if _names_rows(index)}


def require_alike(first: dict[int, Any], second: dict[int, Any], what: str) -> None:
    if not all(first[mode].equals(second[mode]) for mode in first.keys() & second.keys()):
        raise SopdError(UNLIKE.format(what))


def require_dimensions_in_order(first: Any, second: Any, what: str) -> None:
    """Modes count by position, so xarray's names for them must agree with that."""
    ours, theirs = (tuple(getattr(own, "dims", ())) for own in (first, second))
    ours = ours[-len(theirs) :]  # a stack may share one mask
    if all(isinstance(name, str) for name in ours) and ours != theirs and {*ours} == {*theirs}:
        raise SopdError(f"{what} order their dimensions differently; line them up with `transpose`")


def require_in_order(labels: dict[int, list[str]], indexes: dict[int, Any], what: str) -> None:
    """A file may spell its dates and numbers otherwise than pandas, so only the order is judged."""
    for mode in labels.keys() & indexes.keys():
        names = as_labels(indexes[mode])
        if names != labels[mode] and sorted(names) == sorted(labels[mode]):
            raise SopdError(UNLIKE.format(what))


def as_labels(index: Any) -> list[str]:
    return [str(label) for label in index.to_flat_index().astype(str)]


def _names_rows(index: Any) -> bool:
    """Pandas numbers the rows that have no names."""
    return index is not None and (getattr(index, "start", 1), getattr(index, "step", 0)) != (0, 1)
