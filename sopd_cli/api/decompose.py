"""`sopd_cli.decompose`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any
from warnings import warn

from sopd_cli.api.fitting import fit
from sopd_cli.api.inputs import as_data, as_input
from sopd_cli.api.options import as_counts, as_settings
from sopd_cli.errors import UsageError
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.data import Data


def decompose(
    array: Any,
    *,
    rank: int | Iterable[int] | str,
    symmetry: str | None = None,
    method: str = "auto",
    observed: Any = None,
    monitor: Monitor | None = None,
    **options: Any,
) -> Result:
    """Fit Σᵣ weights[r] · ⊗ₘ factors[symmetry[m]][:, r] to a tensor by least squares.

    `array` may be the path of a file, which is streamed if it exceeds `max_memory`.
    `symmetry` has one letter per mode, such as "iik"; by default it is measured from the data.
    `rank` is a number, several to choose from, or "auto". Entries that are NaN, or false in
    `observed`, are gaps. The other options are those of `sopd decompose`, with underscores for
    hyphens: `init`, `starts`, `seed`, `tol`, `target_error`, `max_iterations`, `ridge` and so on.

    Raises `SopdError`, a `ValueError`, for data or options that can't be used.
    """
    if (basis := options.pop("basis", None)) is not None:
        if not isinstance(basis, Mapping):
            raise UsageError("--basis takes a design matrix by letter, such as {'k': design}")
        designs = {letter: _as_design(design) for letter, design in basis.items()}
        options |= basis_fields(designs, partial(warn, stacklevel=3))
    ranks = as_counts(rank)
    settings = as_settings(CpSettings, rank=ranks, symmetry=symmetry, method=method, **options)
    return fit(as_input(array, observed, settings), settings, monitor)


def basis_fields(designs: dict[str, Data], tell: Callable[[str], None]) -> dict[str, Any]:
    """The settings for these designs. `tell` gets the warnings that reading them gave."""
    for letter, own in designs.items():
        if own.observed is not None and not own.observed.all():
            raise UsageError(f"the basis of '{letter}' has masked entries; give complete columns")
        for text in own.warnings:
            tell(f"--basis {letter}: {text}")
    labels = {letter: own.labels[0] for letter, own in designs.items() if 0 in own.labels}
    bases = {letter: own.entries for letter, own in designs.items()}
    return {"basis": bases, "basis_labels": labels}


def _as_design(design: Any) -> Data:
    if isinstance(design, str | PathLike):
        from sopd_cli.files.reading import read_matrix

        return read_matrix(design)
    data = as_data(design)
    if len(set(names := data.labels.get(0, []))) < len(names):
        del data.labels[0]  # an index of groups names no rows
    return data
