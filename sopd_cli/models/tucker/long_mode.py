"""A short stand-in for a tensor with one mode far longer than the others together.

Unfold the tensor along that mode as X. Once its factor is the best one for the others, the error
depends on X only through XᵀX. So a square root of that matrix poses the same problem for the other
factors, and one pass then gives the long factor.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Array, Factors, is_all
from sopd_cli.algebra.multilinear import fibres, mode_product, singular_rows
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.objectives.tucker import CORE, TuckerObjective
from sopd_cli.tensors.compression import copy_limit
from sopd_cli.tensors.dense import DenseTensor

SHRINKAGE = 3  # from which the stand-in pays


def suits(whole: TuckerObjective, errors: Array) -> bool:
    """Not where rounding in XᵀX would blur the residual."""
    tensor = whole.tensor
    is_long = max(tensor.shape) ** 2 >= SHRINKAGE * tensor.size
    may_copy = tensor.is_array and tensor.count == 1 and tensor.size <= copy_limit(tensor)
    return is_long and may_copy and is_all(errors**2 > GRAM_FLOOR)


class LongMode:
    def __init__(self, whole: TuckerObjective) -> None:
        shape = list(whole.tensor.shape)
        self.mode = shape.index(max(shape))
        self.letter = whole.symmetry.spec[self.mode]
        matrices = fibres(whole.tensor.as_stack(), self.mode)
        energies, vectors = batched.eigh(matrices.mT @ matrices)
        del shape[self.mode]
        root = (vectors * np.sqrt(energies.clip(0))[:, None]).mT.reshape(1, -1, *shape)
        short = DenseTensor(np.ascontiguousarray(np.moveaxis(root, 1, self.mode + 1)))
        self.short = TuckerObjective(short, whole.symmetry, whole.ranks, whole.norms)

    def completed(self, objective: TuckerObjective, model: Factors) -> Factors:
        """With the long factor that is best for the others, on the whole or on the stand-in."""
        opened = objective.open_at(self.letter, model)
        rows = singular_rows(fibres(opened, self.mode), objective.ranks[self.letter])
        return model | {self.letter: rows, CORE: mode_product(opened, rows, self.mode)}
