"""The self-pairs of networks and correlation matrices, which `--ignore-diagonal` leaves out."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from sopd_cli.algebra.symmetry import Symmetry, equal_pairs, format_shape, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.tensors.asymmetry import NEARLY_SYMMETRIC, Asymmetry, group_modes
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries, open_tensor

# With this many entries per row, a sparse tensor would have some on the diagonal by chance.
ENTRIES_PER_ROW = 10


def find_diagonals(data: Data, spec: str | None) -> tuple[tuple[int, ...], ...]:
    """The modes of each shared letter, or else the first two modes of equal size."""
    check_entries(data.entries)
    shape = data.entries.shape
    if spec is not None:
        symmetry = parse_symmetry(spec)
        symmetry.sizes(shape)
    elif len(equal_pairs(shape)) > 1:
        symmetry = _symmetry_off_diagonals(data)
    else:
        symmetry = group_modes(shape, lambda *modes: False)
    if diagonals := _diagonals_of(symmetry, shape):
        return diagonals
    raise SopdError(
        f"no two modes have the same size (shape {format_shape(shape)}), so there is no diagonal; "
        "drop --ignore-diagonal"
    )


def diagonal_warnings(
    data: Data, symmetry: Symmetry, ignored: tuple[tuple[int, ...], ...]
) -> list[str]:
    """Which diagonal was ignored, where that was a choice, or else that one might be."""
    if ignored and not symmetry.shared and len(equal_pairs(data.entries.shape)) > 1:
        modes = " and ".join(str(mode + 1) for mode in ignored[0])
        return [f"No modes share a factor, so the ignored diagonal is that of modes {modes}."]
    if not ignored and (value := _constant_diagonal(data, symmetry)) is not None:
        return [
            f"The diagonal is {value:zg} throughout. If self-pairs were not measured, leave them "
            "out with --ignore-diagonal."
        ]
    return []


def _constant_diagonal(data: Data, symmetry: Symmetry) -> float | None:
    """The one value of the observed self-pairs, if they are many and all alike."""
    entries, shape = data.entries, data.entries.shape
    for first, second, *_ in _diagonals_of(symmetry, shape):
        if isinstance(entries, np.ndarray):
            values = entries.diagonal(0, first, second)
            if (one := values.item(0)) < (other := values.item(-1)) or one > other:
                continue
            if data.observed is not None:
                values = values[data.observed.diagonal(0, first, second)]
        elif data.is_sparse and data.observed is None:
            values = entries.data[entries.coords[first] == entries.coords[second]]
            places = np.prod(shape, dtype=float) / shape[first]
            if len(values) < places and not data.unlisted_missing:
                is_telling = bool(symmetry.shared) or entries.nnz >= ENTRIES_PER_ROW * shape[first]
                zeros = shape[first] * is_telling
                values = np.append(values, np.zeros(zeros))
        else:
            continue
        values = values[values == values]
        if len(values) >= shape[first] > 2 and values.min() == values.max():
            return float(values[0])
    return None


@lru_cache(maxsize=256)
def _diagonals_of(symmetry: Symmetry, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    shared = (symmetry.modes[letter] for letter in symmetry.shared)
    return tuple(modes for modes in shared if shape[modes[0]] > 1) or equal_pairs(shape)[:1]


def _symmetry_off_diagonals(data: Data) -> Symmetry:
    """Each pair of modes is judged without its own diagonal, and without infinite entries."""
    entries = data.entries
    if np.isinf(entries if isinstance(entries, np.ndarray) else entries.data).any():
        entries = entries.copy()
        values = entries if isinstance(entries, np.ndarray) else entries.data
        values[np.isinf(values)] = np.nan

    def alike(first: int, second: int) -> bool:
        if entries.shape[first] == 1:
            return False
        tensor = open_tensor(replace(data, entries=entries), diagonals=((first, second),))
        return Asymmetry(tensor).within(NEARLY_SYMMETRIC, first, second)

    return group_modes(entries.shape, alike)
