"""What callers pass, as the data and results that models take."""

from collections.abc import Sequence
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.api.labels import (
    as_labels,
    indexes_of,
    require_alike,
    require_dimensions_in_order,
    require_in_order,
)
from sopd_cli.errors import SopdError
from sopd_cli.machine import require_memory
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.data import Data

RAGGED = "the data is ragged; give an array whose rows have equal lengths"


def as_data(array: Any) -> Data:
    """Anything that NumPy takes for an array, a masked array, or a SciPy sparse array."""
    if type(array) is np.ndarray:
        return Data(array)
    if isinstance(array, Data):
        return array
    if isinstance(array, list | tuple) and array and all(hasattr(own, "tocoo") for own in array):
        array = _sparse_stack(array)
    if hasattr(array, "tocoo"):
        from sopd_cli.tensors.gaps import without_repeats

        return Data(without_repeats(array.tocoo()))
    entries, indexes = as_array(array), indexes_of(array)
    labels = {mode: as_labels(own) for mode, own in indexes.items()}
    hidden = _hidden(entries)
    return Data(np.asarray(entries), None if hidden is None else ~hidden, labels=labels)


def as_input(array: Any, observed: Any, settings: Settings) -> Data:
    """`as_data`, or the path of a file, in which the tensor stays if the settings call for that."""
    if isinstance(array, np.ndarray) or not isinstance(array, str | PathLike):
        data = as_data(array)
    else:
        from sopd_cli.files.reading import read
        from sopd_cli.files.sources import ReadOptions

        own: dict[str, Any] = {} if observed is None else {"in_place": "never"}
        data = read(array, ReadOptions(**reading_for(settings) | own))
    if observed is not None:
        what = "the data and the mask `observed`"
        require_dimensions_in_order(array, observed, what)
        mask = _as_mask(observed, data.entries.shape, settings.each)
        lead = data.entries.ndim - mask.ndim
        theirs = {mode + lead: index for mode, index in indexes_of(observed).items()}
        require_alike(indexes_of(array), theirs, what)
        require_in_order(data.labels, theirs, what)
        data.observed = mask if data.observed is None else mask & data.observed
    return data


def reading_for(settings: Settings) -> dict[str, Any]:
    """The fields of `ReadOptions` that follow from a fit's settings."""
    model = getattr(settings, "fitted", settings)  # a projection reads as its model does
    has_no_pairs = isinstance(model, Result) and len(set(model.symmetry)) == len(model.symmetry)
    return {
        "symmetry": settings.symmetry,
        "each": settings.each,
        "directed": settings.symmetrize or model.model == "dedicom" or has_no_pairs,
        "max_memory": settings.resources.max_memory,
        "in_place": settings.in_place,
    }


def as_array(array: Any) -> Array:
    """It keeps the gaps that `np.asarray` would drop, and is a masked array if they need one."""
    if hasattr(array, "tocoo"):
        require_memory(8 * prod(array.shape), f"a full {format_shape(array.shape)} array")
        return array.toarray()
    if type(array).__module__ == "h5py._hl.dataset" and array.dtype.kind in "iuf":
        from sopd_cli.files.hdf5 import packing_of

        return packing_of(array).unpack(np.asarray(array))
    if hasattr(array, "columns") and _has_nullable_numbers(array):
        return array.to_numpy(float, na_value=np.nan)
    try:
        if not _has_arrays(array):
            return np.asanyarray(array)  # a netCDF variable gives a masked one
        parts = [as_array(part) for part in array]
        is_masked = any(_hidden(part) is not None for part in parts)
        return np.ma.stack(parts) if is_masked else np.asarray(parts)
    except ValueError:
        raise SopdError(RAGGED) from None
    except TypeError as error:  # an xarray Dataset or a GPU's array, which names its own remedy
        raise SopdError(str(error)) from None


def _sparse_stack(layers: Sequence[Any]) -> Any:
    from scipy.sparse import coo_array, vstack

    if any(layer.shape != layers[0].shape for layer in layers):
        raise SopdError(RAGGED)
    rows = vstack([coo_array(layer).reshape(1, -1) for layer in layers], format="coo")
    return rows.reshape(len(layers), *layers[0].shape)


def _has_arrays(items: Any) -> bool:
    """Whether it is a list, of lists or not, whose first item is an array."""
    if not isinstance(items, list | tuple) or not items:
        return False
    return bool(getattr(items[0], "ndim", 0)) or _has_arrays(items[0])


def _has_nullable_numbers(frame: Any) -> bool:
    """NumPy takes such a `DataFrame`, or one with booleans among numbers, for objects."""
    dtypes = set(frame.dtypes) if hasattr(frame, "iloc") else set()
    is_plain = len(dtypes) < 2 and all(isinstance(own, np.dtype) for own in dtypes)
    return not is_plain and all(own.kind in "biuf" for own in dtypes)


def _hidden(array: Array) -> Array | None:
    is_masked = hasattr(array, "filled") and np.ma.is_masked(array)
    return np.ma.getmaskarray(array) if is_masked else None


def _as_mask(observed: Any, shape: tuple[int, ...], each: bool) -> Array:
    from sopd_cli.tensors.gaps import check_mask

    mask = np.asarray(np.ma.filled(as_array(observed), False))
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise SopdError("the mask `observed` must be an array of only 0 and 1, or false and true")
    check_mask(mask, shape, each)
    return mask.astype(bool, copy=False)


def as_result(result: Result | str | PathLike[str]) -> Result:
    if isinstance(result, Result):
        return result
    if not isinstance(result, str | PathLike):
        raise SopdError(f"a {type(result).__name__} is no result; give a fit's result, or its path")
    from sopd_cli.files.results import load

    return load(result)
