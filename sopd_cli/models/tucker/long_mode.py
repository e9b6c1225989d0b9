"""A Tucker fit on the stand-in for a tensor with one very long mode (`tensors.long_mode`)."""

from sopd_cli.algebra.arrays import Array, is_all
from sopd_cli.algebra.multilinear import fibres, mode_product, singular_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.objectives.tucker import CORE, TuckerObjective
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.base import Tensor, rows_but
from sopd_cli.tensors.compression import copy_limit
from sopd_cli.tensors.long_mode import shortened

SHRINKAGE = 3  # from which the stand-in pays
GRAM_COPIES = 3


def suits(whole: TuckerObjective, errors: Array) -> bool:
    """Not where rounding in XᵀX would blur the residual."""
    tensor = whole.tensor
    is_long = max(tensor.shape) ** 2 >= SHRINKAGE * tensor.size
    has_room = GRAM_COPIES * (tensor.size // max(tensor.shape)) ** 2 <= copy_limit(tensor)
    is_array = tensor.is_array and tensor.count == 1
    return is_long and is_array and has_room and is_all(errors**2 > GRAM_FLOOR)


def stand_in(whole: TuckerObjective) -> TuckerObjective:
    return TuckerObjective(shortened(whole.tensor), whole.symmetry, whole.ranks, whole.norms)


def completed(tensor: Tensor, symmetry: Symmetry, fit: Fits) -> Fits:
    """A fit of this tensor or stand-in, from one of either: with the best long factor for it."""
    model = fit.factors
    for mode, letter in enumerate(symmetry.spec):
        if model[letter].shape[2] != tensor.shape[mode]:
            opened = tensor.project(rows_but(mode, symmetry, model))
            rows = singular_rows(fibres(opened, mode), model[letter].shape[1])
            core = mode_product(opened, rows, mode)
            return fit._replace(factors=model | {letter: rows, CORE: core})
    return fit
