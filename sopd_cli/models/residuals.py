"""How well a result fits each slice of its tensor."""

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.multilinear import rank_one_terms
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import rows_by_mode
from sopd_cli.tensors.base import Tensor


def slice_squares(result: Result, tensor: Tensor, mode: int) -> Array:
    """The squared norm of each slice's residual, in the tensor's units."""
    symmetry, unit = parse_symmetry(result.symmetry), tensor.units[0]
    if "core" in result.arrays:
        bases = [np.nan_to_num(result.factors[letter]).T[None] for letter in symmetry.spec]
        residuals = tensor.tucker_residual_squares(result.arrays["core"][None] / unit, bases, mode)
    else:
        if result.weights is not None:
            rows = rows_by_mode(symmetry, model_rows(result))
        else:
            from sopd_cli.models.dedicom.outcome import form_of

            rows = rank_one_terms(*form_of(result))
        first, *rest = map(np.nan_to_num, rows)
        residuals = tensor.residual_squares([first / unit, *rest], mode)
    return residuals[0]


def relative_residuals(residuals: Array, slices: Array) -> Array:
    """From those squares. It is NaN for a slice that holds nothing."""
    return np.sqrt(np.abs(residuals) / np.where(slices > 0, slices, np.nan))
