"""`sopd_cli.diagnose`."""

from dataclasses import replace
from math import isclose
from os import PathLike
from typing import Any

from sopd_cli.algebra.symmetry import format_shape, parse_symmetry
from sopd_cli.analysis import findings
from sopd_cli.analysis.diagnostics import MEASURABLE
from sopd_cli.analysis.residuals import add_slice_errors, core_consistency
from sopd_cli.api.inputs import as_input, as_result
from sopd_cli.errors import SopdError
from sopd_cli.files.sources import DEFAULTS
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import prepare_directed
from sopd_cli.models.projection.matching import in_order_of
from sopd_cli.models.residuals import slice_squares
from sopd_cli.models.result import Result
from sopd_cli.models.triangles import with_whole_matrices
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.diagonal import find_diagonals
from sopd_cli.tensors.opening import open_tensor


def diagnose(
    result: Result | str | PathLike[str], array: Any = None, *, observed: Any = None
) -> dict[str, Any]:
    """How far a result can be trusted: figures, and under `findings` a sentence for each.

    Given the tensor too, it adds the worst slices of every letter, and for CP core consistency.
    """
    return findings.diagnose(measured_against(as_result(result), array, observed))


def measured_against(result: Result, array: Any, observed: Any = None) -> Result:
    """A copy of the result with the figures that need its tensor, if that is given."""
    if array is None:
        return result
    result, tensor = _with_tensor(result, array, observed)
    result = replace(result, arrays=dict(result.arrays), axes=dict(result.axes))
    add_slice_errors(result, tensor, parse_symmetry(result.symmetry).letters)
    if result.model == "cp":
        result.details = result.details | {"core_consistency": core_consistency(result, tensor)}
    return result


def _with_tensor(result: Result, array: Any, observed: Any) -> tuple[Result, Tensor]:
    """The result with its rows in the tensor's order, and the tensor if it is the fitted one."""
    if result.model not in MEASURABLE or result.each:
        raise SopdError(
            "only a single CP, Tucker or DEDICOM model is checked against a tensor; "
            "leave the tensor out"
        )
    no_diagonal = result.options.get("ignore_diagonal", False)
    settings = CpSettings(
        rank=1, symmetry=result.symmetry, symmetrize=True, ignore_diagonal=no_diagonal
    )
    data = as_input(array, observed, settings)
    if tuple(data.entries.shape) != tuple(result.shape):
        raise SopdError(
            f"the tensor has shape {format_shape(data.entries.shape)} and the model "
            f"{format_shape(result.shape)}; give the tensor that was fitted"
        )
    if result.model == "dedicom":
        tensor = prepare_directed(data, parse_symmetry(result.symmetry), no_diagonal).given
    else:
        if result.options.get("symmetrize"):
            data = with_whole_matrices(data, settings)
        diagonals = find_diagonals(data, result.symmetry) if no_diagonal else ()
        tensor = open_tensor(data, diagonals=diagonals)
    if not isclose(tensor.norms[0] * tensor.units[0], result.norm, rel_tol=1e-6):
        raise SopdError(
            "the tensor's norm is not that of the one that was fitted; give that tensor, and read "
            f"it with the same options{_reading_options(result)}"
        )
    result = in_order_of(data, result)
    error = abs(slice_squares(result, tensor, 0).sum()) ** 0.5 / (tensor.norms[0] or 1)
    if abs(error - result.relative_error) > 0.01 * error + 1e-5:  # moving rows keeps the norm
        raise SopdError(
            f"the model's error on this tensor is {error:.3g}, not {result.relative_error:.3g}; "
            "give the tensor that was fitted, with its rows and modes in the same order"
        )
    return result, tensor


def _reading_options(result: Result) -> str:
    used = [
        f"--{name.replace('_', '-')}" + f" {value}" * isinstance(value, str)
        for name, default in DEFAULTS.recorded().items()
        if (value := result.options.get(name, default)) != default
    ]
    return f" ({', '.join(used)})" if used else ""
