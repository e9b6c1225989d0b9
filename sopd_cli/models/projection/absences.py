"""New data that lacks some of a model's rows, as a list of edges lacks the actors without any."""

import math
from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import labels_by_letter
from sopd_cli.models.projection.matching import unknown_label
from sopd_cli.models.result import Result
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.labels import label_order, label_places
from sopd_cli.tensors.stored import StoredArray

FULL_ABOVE = 0.9  # of a list's entries, since a few measurements may be zero
FEW = 4  # edges, which may fill a grid by chance


def with_all_rows(data: Data, fitted: Result, free: str) -> Data:
    """In the model's order. What a list lacks is unlisted, and what an array lacks is a gap.

    Data that can't be placed is returned as it is, for `matched` to refuse.
    """
    spec, entries = fitted.symmetry, data.entries
    if entries.ndim != len(spec) or isinstance(entries, StoredArray) or data.observed is not None:
        return data
    is_list, given = data.is_sparse or data.is_list, data.labels
    if not is_list:  # a matrix may name only its rows
        by_letter = labels_by_letter(data, parse_symmetry(spec))
        given = {mode: by_letter[name] for mode, name in enumerate(spec) if name in by_letter}
    known = {m: fitted.labels[spec[m]] for m in given if spec[m] in fitted.labels.keys() - {free}}
    if all(label_order(given[mode], names) for mode, names in known.items()):
        return data
    places = [np.arange(size) for size in entries.shape]
    for mode, names in known.items():
        own = np.array(label_places(given[mode], names))
        is_ambiguous = len(set(names)) < len(names) or (np.bincount(own + 1)[1:] > 1).any()
        if is_ambiguous or len(own) != len(places[mode]):
            return data
        places[mode] = own
    coordinates, values = (
        _listed(data) if is_list else (np.ix_(*map(range, entries.shape)), entries)
    )
    moved = tuple(to[at] for to, at in zip(places, coordinates, strict=True))
    for mode in known:  # a list's label without entries in this mode does no harm
        for row in coordinates[mode][moved[mode] < 0][:1]:
            raise unknown_label(given[mode][row], spec[mode])
    shape = tuple(len(known.get(mode, own)) for mode, own in enumerate(places))
    data = replace(data, labels=data.labels | known)
    absent = [known[m][row] for m in known for row in np.setdiff1d(range(shape[m]), places[m])]
    if absent:
        lack = f"lacks {len(set(absent))} of the model's labels, such as {absent[0]!r}"
        if not is_list:
            data.warnings = [*data.warnings, f"The data {lack}. Their entries are gaps."]
        elif not data.unlisted_missing and _is_full(len(values), entries.shape, spec):
            raise SopdError(
                f"the list is full but {lack}; give --unlisted missing if those weren't measured, "
                "or name them with --labels if their entries are zeros"
            )
    if is_list:
        from scipy.sparse import coo_array

        data.entries = coo_array((values, moved), shape)
        data.entries.sum_duplicates()  # there are none, but this sorts them
        return data
    data.budget().require(8 * math.prod(shape), "the data with all the model's rows")
    data.entries = np.full(shape, np.nan)
    data.entries[moved] = values
    return data


def _is_full(count: int, shape: tuple[int, ...], spec: str) -> bool:
    """A network leaves out its idle actors, but a full table lacks what wasn't measured."""
    off_diagonals = math.prod(
        size - spec[:mode].count(spec[mode]) for mode, size in enumerate(shape)
    )
    return count > max(FULL_ABOVE * off_diagonals, FEW)


def _listed(data: Data) -> tuple[tuple[Array, ...], Array]:
    if data.is_sparse:
        return data.entries.coords, data.entries.data
    coordinates = np.nonzero(~np.isnan(data.entries) if data.unlisted_missing else data.entries)
    return coordinates, data.entries[coordinates]
