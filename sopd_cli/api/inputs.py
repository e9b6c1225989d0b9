"""What callers pass, as the data and settings that models take."""

from os import PathLike
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.api.labels import as_labels, indexes_of, require_alike
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result
from sopd_cli.models.settings import INITS, Resources, Settings
from sopd_cli.tensors.data import Data

RESOURCE_NAMES = ("max_memory", "device", "scheduler")


def as_data(array: Any, observed: Any = None, labelled: bool = True) -> Data:
    """Anything that NumPy takes for an array, a masked array, or a SciPy sparse array."""
    if isinstance(array, Data):
        return array
    mask = _as_mask(observed)
    if hasattr(array, "tocoo"):
        from sopd_cli.tensors.gaps import without_repeats

        return Data(without_repeats(array.tocoo()), mask)
    if hasattr(array, "filled") and np.ma.is_masked(array):
        mask = ~array.mask if mask is None else mask & ~array.mask
    indexes = indexes_of(array) if labelled else {}
    try:
        entries = np.asarray(array)
    except ValueError:
        raise SopdError("the data is ragged; give an array whose rows have equal lengths") from None
    if mask is not None:
        lead = entries.ndim - mask.ndim  # one mask may serve every tensor of `each`
        theirs = {mode + lead: index for mode, index in indexes_of(observed).items()}
        require_alike(indexes, theirs, "the data and the mask `observed`")
    return Data(entries, mask, labels={mode: as_labels(own) for mode, own in indexes.items()})


def as_input(array: Any, observed: Any, settings: Settings, directed: bool = False) -> Data:
    """`as_data`, or the path of a file, in which the tensor stays if the settings call for that."""
    if isinstance(array, np.ndarray) or not isinstance(array, str | PathLike):
        return as_data(array, observed)
    from sopd_cli.files.reading import read
    from sopd_cli.files.sources import ReadOptions

    options = ReadOptions(
        symmetry=settings.symmetry,
        each=settings.each,
        directed=directed or settings.symmetrize,
        max_memory=settings.resources.max_memory,
        in_place=settings.in_place if observed is None else "never",
    )
    data = read(array, options)
    data.observed = _as_mask(observed)
    return data


def _as_mask(observed: Any) -> Array | None:
    if observed is None:
        return None
    mask = np.asarray(observed)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise SopdError("the mask `observed` may hold only 0 and 1, or false and true")
    return mask.astype(bool, copy=False)


def as_options(options: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments as `Settings` takes them, with resources gathered and `init` loaded."""
    if not options:
        return options
    options = dict(options)
    resources = {name: options.pop(name) for name in RESOURCE_NAMES if name in options}
    init = options.get("init", "auto")
    if isinstance(init, PathLike) or (isinstance(init, str) and init not in INITS):
        options["init"] = as_result(init)
    return options | {"resources": Resources(**resources)}


def as_result(result: Result | str | PathLike[str]) -> Result:
    if isinstance(result, Result):
        return result
    if not isinstance(result, str | PathLike):
        raise SopdError(f"a {type(result).__name__} is no result; give a fit's result, or its path")
    from sopd_cli.files.results import load

    return load(result)
