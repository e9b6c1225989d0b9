"""Lining new data up with a fitted model."""

from dataclasses import replace

from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.stored import StoredArray


def with_free_mode(data: Data, fitted: Result, free: str) -> Data:
    """A single slice becomes a stack of one."""
    shape, mode = data.entries.shape, fitted.symmetry.index(free)
    if len(shape) != len(fitted.shape) - 1:
        return data
    if isinstance(data.entries, StoredArray):
        raise SopdError(
            "one slice this large must be saved as a stack of one; or raise --max-memory"
        )
    stacked = (*shape[:mode], 1, *shape[mode:])
    is_alike = data.observed is not None and data.observed.shape == shape
    return replace(
        data,
        entries=data.entries.reshape(stacked),
        observed=data.observed.reshape(stacked) if is_alike else data.observed,  # type: ignore[union-attr]
        labels={place + (place >= mode): names for place, names in data.labels.items()},
    )


def matched(fitted: Result, data: Data, free: str) -> Result:
    """The model with its rows in the data's order, where both have labels."""
    shape, spec = tuple(data.entries.shape), fitted.symmetry
    sizes = dict(zip(spec, fitted.shape, strict=True))
    if len(shape) != len(spec) or any(
        sizes[name] != size for name, size in zip(spec, shape, strict=True) if name != free
    ):
        wanted = "×".join("any" if name == free else str(sizes[name]) for name in spec)
        hint = ", and name any that a table omits with --labels" if data.labels else ""
        raise SopdError(
            f"the data has shape {format_shape(shape)}, but the model needs {wanted}; give the "
            f"same rows in every mode but '{free}'{hint}"
        )
    factors, arrays = dict(fitted.factors), dict(fitted.arrays)
    for letter, known in fitted.labels.items():
        given = data.labels.get(spec.index(letter), known)
        if letter == free or given == known:
            continue
        places = {label: place for place, label in enumerate(known)}
        if strangers := [label for label in given if label not in places]:
            raise SopdError(
                f"the model has no row labelled {strangers[0]!r} in mode '{letter}'; use the "
                "labels that it was fitted with"
            )
        order = [places[label] for label in given]
        if len(set(order)) < len(order):
            raise SopdError(
                f"mode '{letter}' has a label twice, so its rows can't be matched with the "
                "model's; put them in the model's order"
            )
        factors[letter] = factors[letter][order]
        arrays |= {
            path: own[order]
            for path, own in arrays.items()
            if fitted.axes.get(path, ())[:1] == (letter,)
        }
    return replace(fitted, factors=factors, arrays=arrays)
