"""From a list of coordinates and values to `Data`: adding repeats and mirroring pairs."""

import math
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.coordinates import run_starts, sort_keys, sorting_order
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.files.container import Variable, check_header, shown
from sopd_cli.files.labels import mode_letters
from sopd_cli.files.sources import ReadOptions
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data

DENSE_ABOVE = 0.25  # of all entries; a fuller list takes more memory than the array
ALWAYS_DENSE = 10_000  # entries, which are fitted sooner than `scipy.sparse` is imported

type Groups = list[list[int]]  # the modes that share their rows


def tied_modes(order: int, options: ReadOptions) -> Groups:
    """The groups that the spec states. Without one, `--mirror` means the first two modes."""
    letters = mode_letters(order, options)
    if options.symmetry is None:
        first = int(options.each)
        return [[first, first + 1]] if options.mirror and order > first + 1 else []
    groups = [[m for m in range(order) if letters[m] == own] for own in dict.fromkeys(letters)]
    return [group for group in groups if len(group) > 1]


def from_scipy(matrix: Any, options: ReadOptions) -> Variable:
    def load() -> Data:
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy's compiled code trusts the row pointers
        listed = matrix.tocoo()
        groups = tied_modes(listed.ndim, options)
        return from_coordinates(list(listed.coords), listed.data, listed.shape, groups, options)

    if matrix.dtype.kind == "c":
        return Variable.dense(matrix.shape, matrix.dtype, load)
    return Variable.sparse(matrix.shape, matrix.nnz, load)


def from_coordinates(
    coordinates: list[Array],
    values: Array,
    shape: tuple[int, ...],
    groups: Groups,
    options: ReadOptions,
    labels: dict[int, list[str]] | None = None,
) -> Data:
    """Coordinates count from 0, and may repeat."""
    data = Data(None, unlisted_missing=options.unlisted == "missing", labels=labels or {})
    check_header(Variable.sparse(shape, len(values), lambda: data), options)
    for mode, (indices, size) in enumerate(zip(coordinates, shape, strict=True)):
        if indices.min(initial=0) < 0 or indices.max(initial=0) >= size:
            raise SopdError(f"an index of mode {mode + 1} lies outside its size, {size}; mend it")
    for group in groups:
        if len({shape[mode] for mode in group}) > 1:
            raise SopdError(f"its shape, {format_shape(shape)}, has unequal sizes for one letter")
    index_type = np.int32 if max(shape) < 2**31 else np.int64
    entries = _Entries([indices.astype(index_type) for indices in coordinates], values, shape)
    entries, is_even = entries.summed()
    data.has_uneven_sums = not (is_even or options.count_rows)
    if options.mirror:
        for group in groups:
            entries = _mirrored(entries, group, data.labels, options.max_memory)
    elif options.unlisted == "zero" and not options.directed:
        for group in groups:
            _refuse_half(entries, group[0], group[1])

    if math.prod(shape) <= max(ALWAYS_DENSE, len(entries.values) / DENSE_ABOVE):
        data.entries = np.full(shape, np.nan if data.unlisted_missing else 0.0)
        data.entries[tuple(entries.coordinates)] = entries.values
    else:
        from scipy.sparse import coo_array

        data.entries = coo_array((entries.values, tuple(entries.coordinates)), shape)
        data.entries.has_canonical_format = True
    return data


class _Entries:
    def __init__(self, coordinates: Sequence[Array], values: Array, shape: tuple[int, ...]) -> None:
        self.coordinates, self.shape = list(coordinates), shape
        self.values = values.astype(float, copy=False)

    def take(self, rows: Array) -> _Entries:
        return _Entries([axis[rows] for axis in self.coordinates], self.values[rows], self.shape)

    def keys(self) -> Array:
        return sort_keys(self.coordinates, self.shape)

    def runs(self) -> tuple[Array, Array]:
        """The order that sorts the entries, and where each run of equal coordinates starts."""
        keys = self.keys()
        order = sorting_order(keys)
        return order, run_starts(keys[order])

    def summed(self) -> tuple[_Entries, bool]:
        """With repeats added up, and whether all entries had equally many."""
        order, starts = self.runs()
        entries = self.take(order[starts])
        if len(starts) == len(order):
            return entries, True
        with np.errstate(all="ignore"):
            entries.values = np.add.reduceat(self.values[order], starts)
        return entries, not np.ptp(np.diff(starts, append=len(order)))

    def rearranged(self, group: Sequence[int], axes: Iterable[Array]) -> _Entries:
        moved = dict(zip(group, axes, strict=True))
        coordinates = [moved.get(mode, axis) for mode, axis in enumerate(self.coordinates)]
        return _Entries(coordinates, self.values, self.shape)


def _mirrored(
    entries: _Entries, group: list[int], labels: dict[int, list[str]], max_memory: int | None
) -> _Entries:
    """Copy each entry to every order of the group's indices. One listed twice must agree."""
    ascending = entries.rearranged(group, np.sort([entries.coordinates[m] for m in group], axis=0))
    order, starts = ascending.runs()
    lowest, highest = (end.reduceat(entries.values[order], starts) for end in (np.fmin, np.fmax))
    half = ascending.take(order[starts])
    half.values = lowest
    for row in np.flatnonzero((lowest < highest) & ~np.isclose(lowest, highest, 1e-9, 0))[:1]:
        place = [
            shown(labels[mode][axis[row]]) if mode in labels else str(axis[row] + 1)
            for mode, axis in enumerate(half.coordinates)
        ]
        raise SopdError(
            f"lists ({', '.join(place)}) both ways, as {lowest[row]:g} and {highest[row]:g}, so "
            "it is no half of a list; drop --mirror, and give --symmetrize to average the two"
        )
    copies = math.factorial(len(group)) * max(len(lowest), 100)
    require_memory(16 * copies * (len(entries.shape) + 1), "the mirrored list", max_memory)
    images = [
        half.rearranged(group, axes) for axes in permutations(half.coordinates[m] for m in group)
    ]
    axes = zip(*(image.coordinates for image in images), strict=True)
    whole = _Entries(list(map(np.concatenate, axes)), np.tile(lowest, len(images)), half.shape)
    order, starts = whole.runs()
    return whole.take(order[starts])


def _refuse_half(entries: _Entries, first: int, second: int) -> None:
    """Fitted as it stands, half of an undirected list would give a model of something else."""
    rows, columns = entries.coordinates[first], entries.coordinates[second]
    lower, upper = np.minimum(rows, columns), np.maximum(rows, columns)
    unordered = entries.rearranged((first, second), (lower, upper))
    keys = np.sort(unordered.keys())
    if ((rows != columns) & (entries.values != 0)).any() and np.diff(keys).all():
        raise SopdError(
            f"names each pair of modes {first + 1} and {second + 1} only once; give --mirror if "
            "the pairs are undirected; directed ones need a model with a symmetry such as ijk"
        )
