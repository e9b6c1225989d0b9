"""The parts of a result that can be exported, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.result_layout import TABLES, named_arrays
from sopd_cli.models.expansion import EXPANDABLE, ModelArray
from sopd_cli.models.result import Result


@dataclass(frozen=True)
class Export:
    """One array, or several with the same axes (a table's columns), or a whole model."""

    result: Result
    arrays: dict[str, Array]
    axes: tuple[str, ...] | None  # None where the arrays have none in common
    usual_format: str = "csv"


def find_export(result: Result, what: str, in_pieces: bool = False) -> Export:
    """A part that is computed, or else any array or table that is stored.

    With `in_pieces`, a tensor may come as a `StoredArray`, which `write_array` takes.
    """
    for rank, model in result.ranks.items():
        if what.startswith(group := f"ranks/{rank}/"):
            return find_export(model, what.removeprefix(group), in_pieces)
    if in_pieces and what == "tensor" and result.model in EXPANDABLE and not result.each:
        return Export(result, {"tensor": ModelArray(result)}, (), "npy")  # type: ignore[dict-item]
    kind, _, letter = what.partition("/")
    compute = EXPORTS.get(f"{kind}/LETTER" if letter else kind)
    if compute and (export := compute(result, letter)):
        return export
    stored = list(named_arrays(result))
    for path, array, axes in stored:
        if path == what:
            return Export(result, {path: array}, axes)
    columns = [part for part in stored if part[0].startswith(f"{what}/")]
    if len({(array.shape, axes) for _, array, axes in columns}) == 1 and what != "factors":
        arrays = {path.removeprefix(f"{what}/"): array for path, array, _ in columns}
        return Export(result, arrays, columns[0][2])
    paths = [path for path, _, _ in stored]
    known = [top if (top := path.partition("/")[0]) in TABLES else path for path in paths]
    raise SopdError(
        f"has nothing called {shown(what)}; choose from {', '.join(dict.fromkeys(known))}, "
        f"or where the model has them {', '.join(EXPORTS)}"
    )


def _scores(result: Result, letter: str) -> Export | None:
    if letter not in set(result.symmetry):
        return None
    scores = result.scores(letter)
    axes = ("member",) * result.each + (f"mode_{letter}", "component")
    return Export(result, {f"scores/{letter}": scores}, axes)


def _tensor(result: Result, _: str) -> Export:
    axes = ("member",) * result.each + tuple(f"mode_{letter}" for letter in result.symmetry)
    return Export(result, {"tensor": result.to_tensor()}, axes, "npy")


def _rank_evidence(result: Result, _: str) -> Export | None:
    rows = result.details.get("rank_evidence") or [{}]
    columns = {name: [np.nan if r[name] is None else r[name] for r in rows] for name in rows[0]}
    arrays = {name: np.array(column) for name, column in columns.items()}
    return Export(result, arrays, ("rank",)) if arrays else None


def _model(result: Result, _: str, usual_format: str = "json") -> Export:
    arrays = {
        path: np.asarray(array)
        for path, array, _ in named_arrays(result)
        if path.partition("/")[0] not in TABLES
    }
    return Export(result, {"symmetry": np.array(result.symmetry)} | arrays, None, usual_format)


# Each takes the result and the letter, if its name has one. None means that the result lacks it.
EXPORTS: dict[str, Callable[[Result, str], Export | None]] = {
    "scores/LETTER": _scores,
    "tensor": _tensor,
    "rank_evidence": _rank_evidence,
    "model": _model,
    "ktensor": lambda result, _: _model(result, _, "ktensor"),
}
