"""Many inputs as the slices of one tensor, along a new last mode."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.reading import read, read_mask
from sopd_cli.files.sources import ReadOptions, Source
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.labels import label_order, meaning


def read_joined(sources: Sequence[Source], names: Sequence[str], options: ReadOptions) -> Data:
    """Slices with labels are matched by label, and span all the labels that any of them has."""
    mask, unmasked = options.observed, replace(options, observed=None, joined=True)
    first = read(sources[0], unmasked)
    if not first.is_sparse:
        _require_room((*first.entries.shape, len(sources)), options)
    slices = [first, *(read(source, unmasked) for source in sources[1:])]
    # A reader gives modes one list where it finds that they name the same things.
    ties = {
        (one, other)
        for part in slices
        for one, other in combinations(sorted(part.labels), 2)
        if part.labels[one] is part.labels[other]
    }
    for part in slices[1:]:
        for mode, own in part.labels.items():
            part.labels[mode] = _respelled(own, first.labels.get(mode, []), part.warnings)
    _require_alike(sources, slices, mask is not None)
    labels = {mode: _all_labels(sources, slices, mode) for mode in first.labels}
    for one, other in sorted(ties):  # in some layers, no sender may be a receiver
        if labels[one] != labels[other]:
            labels[one] = labels[other] = list(dict.fromkeys(labels[one] + labels[other]))
    sizes = [len(labels.get(mode, range(size))) for mode, size in enumerate(first.entries.shape)]
    shape = (*sizes, len(slices))
    places = [_places(part, labels) for part in slices]
    warnings = [warning for part in slices for warning in part.warnings]
    warnings += _absences(sources, slices, labels)
    joined = replace(
        first,
        labels=labels | {len(sizes): list(names)},
        is_joined=True,
        is_list=all(part.is_list for part in slices),
        has_uneven_sums=any(part.has_uneven_sums for part in slices),
        warnings=list(dict.fromkeys(warnings)),
    )
    if all(part.is_sparse for part in slices):
        joined.entries = _join_sparse(slices, places, shape)
    else:
        _require_room(shape, options)
        joined.entries = _join_dense(slices, places, shape)
    if mask is not None:
        joined.observed = read_mask(mask, joined, unmasked)
    return joined


def _require_room(shape: tuple[int, ...], options: ReadOptions) -> None:
    what = f"the joined {format_shape(shape)} tensor"
    require_memory(8 * math.prod(shape), what, options.max_memory)


def _respelled(names: list[str], model: list[str], warnings: list[str]) -> list[str]:
    """As the `model` spells them, where nothing else but their order differs."""
    if (order := label_order(names, model)) is None:
        return names
    pairs = [(own, model[place]) for own, place in zip(names, order, strict=True)]
    changed = [(own, new) for own, new in pairs if own.casefold() != new.casefold()]
    if 0 < len(changed) < len(pairs):  # another format of numbers would mostly change them all
        own, new = map(shown, changed[0])
        warnings.append(f"The label {own} was taken for {new}. If they differ, rename one.")
    return [new for _, new in pairs]


def _require_alike(sources: Sequence[Source], slices: list[Data], is_masked: bool) -> None:
    def outline(part: Data) -> list[int | None]:
        sizes = enumerate(part.entries.shape)
        return [None if mode in part.labels and not is_masked else n for mode, n in sizes]

    first = slices[0]
    for source, part in zip(sources, slices, strict=True):
        if part.labels.keys() != first.labels.keys():
            raise SopdError(
                f"only one of {sources[0]} and {source} has labels, so their rows can't be "
                "matched; join inputs of one kind"
            )
        if outline(part) != outline(first):
            raise SopdError(
                f"{source} is {format_shape(part.entries.shape)}, but {sources[0]} is "
                f"{format_shape(first.entries.shape)}; --join needs slices of one shape"
            )
        if is_masked and part.labels != first.labels:
            raise SopdError(
                f"{sources[0]} and {source} have different labels, so one --observed mask "
                "can't serve both; mark the gaps in each input instead"
            )


def _all_labels(sources: Sequence[Source], slices: list[Data], mode: int) -> list[str]:
    lists = [part.labels[mode] for part in slices]
    if all(names == lists[0] for names in lists):
        return lists[0]  # two rows may then have one name, as both sides of a brain do
    for source, names in zip(sources, lists, strict=True):
        if len(set(names)) < len(names):
            raise SopdError(
                f"{source} has the label {shown(Counter(names).most_common(1)[0][0])} twice, so "
                "its rows can't be matched with those of the others; give each its own label"
            )
    labels = list(dict.fromkeys(label for names in lists for label in names))
    spellings: dict[float | str, str] = {}
    for label in labels:
        twin = spellings.setdefault(meaning(label), label)
        if twin != label and not any(twin in names and label in names for names in lists):
            raise SopdError(
                f"the inputs have the labels {shown(twin)} and {shown(label)}, which may be one; "
                "spell them alike, or rename one"
            )
    return labels


def _absences(
    sources: Sequence[Source], slices: list[Data], labels: dict[int, list[str]]
) -> Iterator[str]:
    """A list leaves out its zeros, but a full array lacks only what wasn't measured."""
    arrays = {s: part for s, part in zip(sources, slices, strict=True) if not part.is_list}
    for mode, names in labels.items():
        short = [source for source, part in arrays.items() if len(part.labels[mode]) < len(names)]
        counts = Counter(label for part in slices if short for label in part.labels[mode])
        for source in short:
            if all(counts[label] == 1 for label in arrays[source].labels[mode]):
                raise SopdError(
                    f"{source} shares no label of mode {mode + 1} with the other inputs; "
                    "leave it out, or match the rows by their place with --labels"
                )
        if short:
            absent = min(set(names).difference(arrays[short[0]].labels[mode]))
            yield (
                f"Some labels are absent from {len(short)} of the inputs, as "
                f"{shown(absent)} is from {short[0]}. Their entries there are gaps."
            )


def _places(part: Data, labels: dict[int, list[str]]) -> list[Array] | None:
    """Where each index of a slice goes in the whole, or None where they all stay."""
    if part.labels == labels:
        return None
    places = [np.arange(size) for size in part.entries.shape]
    for mode, names in labels.items():
        if part.labels[mode] != names:
            position = {name: index for index, name in enumerate(names)}
            places[mode] = np.array([position[name] for name in part.labels[mode]])
    return places


def _join_dense(
    slices: list[Data], places: list[list[Array] | None], shape: tuple[int, ...]
) -> Array:
    """Each slice is let go once it is copied, so memory holds little more than the whole."""
    whole = np.empty(shape, order="F")
    for target, part, place in zip(np.moveaxis(whole, -1, 0), slices, places, strict=True):
        entries = part.expanded() if part.is_sparse else part.entries
        part.entries = None
        if place is None:
            target[...] = entries
        else:
            target[...] = 0.0 if part.is_list and not part.unlisted_missing else np.nan
            target[np.ix_(*place)] = entries
    return whole


def _join_sparse(
    slices: list[Data], places: list[list[Array] | None], shape: tuple[int, ...]
) -> object:
    from scipy.sparse import coo_array

    blocks = []
    for index, (part, place) in enumerate(zip(slices, places, strict=True)):
        own = part.entries.coords
        moved = own if place is None else [to[at] for to, at in zip(place, own, strict=True)]
        blocks.append(np.array([*moved, np.full(part.entries.nnz, index)]))
    coordinates = np.concatenate(blocks, axis=1)
    order = np.lexsort(coordinates[::-1])
    values = np.concatenate([part.entries.data for part in slices])
    return coo_array((values[order], tuple(coordinates[:, order])), shape=shape)
