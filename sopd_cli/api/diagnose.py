"""`sopd_cli.diagnose`."""

from dataclasses import replace
from math import isclose
from os import PathLike
from typing import Any

from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.analysis import findings
from sopd_cli.analysis.residuals import add_slice_errors, core_consistency
from sopd_cli.api.inputs import as_data, as_result
from sopd_cli.errors import SopdError
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import prepare
from sopd_cli.models.result import Result


def diagnose(
    result: Result | str | PathLike[str], array: Any = None, *, observed: Any = None
) -> dict[str, Any]:
    """How far a result can be trusted: figures, and under `findings` a sentence for each.

    Given the tensor too, it adds a CP model's core consistency and worst slices of every letter.
    """
    result = as_result(result)
    if array is None:
        return findings.diagnose(result)
    if result.model != "cp" or result.each:
        raise SopdError("only a single CP model is checked against a tensor; leave the tensor out")
    data = as_data(array, observed)
    if tuple(data.entries.shape) != tuple(result.shape):
        raise SopdError(
            f"the tensor has shape {format_shape(data.entries.shape)} and the model "
            f"{format_shape(result.shape)}; give the tensor that was fitted"
        )
    settings = CpSettings(
        rank=result.rank,
        symmetry=result.symmetry,
        symmetrize=True,
        ignore_diagonal=result.options.get("ignore_diagonal", False),
    )
    problem = prepare(data, settings)
    if not isclose(problem.given.norms[0] * problem.given.units[0], result.norm, rel_tol=1e-6):
        raise SopdError(
            "the tensor's norm is not that of the one that was fitted; give that tensor, and read "
            "it with the same options"
        )
    result = replace(result, arrays=dict(result.arrays), axes=dict(result.axes))
    add_slice_errors(result, problem.given, problem.symmetry.letters)
    return findings.diagnose(result, core_consistency(result, problem.given))
