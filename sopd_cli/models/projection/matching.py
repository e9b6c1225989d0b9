"""Lining new data up with a fitted model."""

from dataclasses import replace

from sopd_cli.algebra.symmetry import format_shape, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.problem import labels_by_letter
from sopd_cli.models.result import Result
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.labels import label_order, label_places
from sopd_cli.tensors.stored import StoredArray


def with_free_mode(data: Data, fitted: Result, free: str) -> Data:
    """A single slice becomes a stack of one, which is labelled with the name of its input.

    Joined inputs are the new slices, unless they suit the model as its last, unshared mode.
    """
    shape, mode = data.entries.shape, fitted.symmetry.index(free)
    is_in_place = _suits(shape, fitted, free) and fitted.symmetry.count(fitted.symmetry[-1]) == 1
    if data.is_joined and len(shape) == len(fitted.shape) and not is_in_place:
        axes = [*range(mode), len(shape) - 1, *range(mode, len(shape) - 1)]
        labels = {axes.index(place): names for place, names in data.labels.items()}
        observed = None if data.observed is None else data.observed.transpose(axes)
        return replace(data, entries=data.entries.transpose(axes), observed=observed, labels=labels)
    if len(shape) != len(fitted.shape) - 1:
        return data
    if isinstance(data.entries, StoredArray):
        raise SopdError(
            "one slice this large must be saved as a stack of one; or raise --max-memory"
        )
    stacked = (*shape[:mode], 1, *shape[mode:])
    labels = {place + (place >= mode): names for place, names in data.labels.items()}
    labels |= {mode: [data.notes["stem"]]} if "stem" in data.notes else {}
    observed = None if data.observed is None else data.observed.reshape(stacked)
    return replace(data, entries=data.entries.reshape(stacked), observed=observed, labels=labels)


def matched(fitted: Result, data: Data, free: str) -> Result:
    """The model with its rows in the data's order, where both have labels."""
    shape, spec = tuple(data.entries.shape), fitted.symmetry
    if not _suits(shape, fitted, free):
        sizes = dict(zip(spec, fitted.shape, strict=True))
        hint = ", and name any that a table omits with --labels" if data.labels else ""
        wanted = "×".join("any" if name == free else str(sizes[name]) for name in spec)
        raise SopdError(
            f"the data has shape {format_shape(shape)}, but the model needs {wanted}; give the "
            f"same rows in every mode but '{free}'{hint}"
        )
    for letter, given in labels_by_letter(data, parse_symmetry(spec)).items():
        known = fitted.labels.get(letter, given)
        if letter == free or given == known:
            continue
        order = label_order(given, known)
        if order is None and -1 in (places := label_places(given, known)):
            raise unknown_label(given[places.index(-1)], letter)
        if order is None:
            raise SopdError(
                f"mode '{letter}' has a label twice, so its rows can't be matched with the "
                "model's; put them in the model's order"
            )
        fitted = _reordered(fitted, letter, order)
    return fitted


def _suits(shape: tuple[int, ...], fitted: Result, free: str) -> bool:
    modes = zip(fitted.symmetry, fitted.shape, shape, strict=False)
    return len(shape) == len(fitted.shape) and all(
        old == new or name == free for name, old, new in modes
    )


def unknown_label(label: str, letter: str) -> SopdError:
    return SopdError(
        f"the model has no row labelled {label!r} in mode '{letter}'; spell it as the model does, "
        "leave its entries out, or fit a model that includes it"
    )


def in_order_of(data: Data, fitted: Result, each: bool = False) -> Result:
    """The model with its rows moved wherever the data has the same labels in another order."""
    for letter, known in fitted.labels.items():
        modes = [mode for mode, name in enumerate(fitted.symmetry, each) if name == letter]
        if fitted.model in ("indscal", "separation"):  # their modes aren't their data's
            modes = list(data.labels)
        for given in (data.labels[mode] for mode in modes if mode in data.labels):
            if order := label_order(given, known):
                fitted = _reordered(fitted, letter, order)
                break
    return fitted


def _reordered(fitted: Result, letter: str, order: list[int]) -> Result:
    factors, arrays = dict(fitted.factors), dict(fitted.arrays)
    if letter in factors:
        factors[letter] = factors[letter][..., order, :]
    for path, axes in fitted.axes.items():
        if letter in axes:
            arrays[path] = arrays[path].take(order, axes.index(letter) - len(axes))
    labels = fitted.labels | {letter: [fitted.labels[letter][place] for place in order]}
    return replace(fitted, factors=factors, arrays=arrays, labels=labels)
