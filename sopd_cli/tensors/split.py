"""A dense tensor as its compression plus a remainder in single precision, for searches.

A pass in single precision takes half the time. On the tensor itself it would blur a model's squared
error by about 1e-7, which is more than a search has to tell apart. But T = C + E, where the
compression C holds all that is large and costs little to contract in double precision. Only the
remainder E is rounded, and it is smaller than the residual of any model that C was made for. Its
entries also differ in sign, so their rounding errors cancel, and the blur falls to about 1e-9 ‖E‖.

That is still more than a reported error may have. So, like `packed`, it serves only to find models.
"""

from functools import cached_property

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.multilinear import expanded, mode_product
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor
from sopd_cli.tensors.compression import Compression
from sopd_cli.tensors.dense import BLOCK_ENTRIES, DenseTensor
from sopd_cli.tensors.thin import ThinTensor

SPLIT_ABOVE = 60_000  # entries
LEAST_WORK = 2_500_000  # multiplications, below which the further calls cost what a pass saves
MANY_SLICES = 16  # of which one, in double precision, is slight beside the remainder
SHRUNK = 8  # times fewer entries that the core must have


def suits_splitting(tensor: Tensor, core_entries: int) -> bool:
    is_held = tensor.is_array and tensor.count == 1 and tensor.size <= 2 * tensor.held_entries
    return is_held and tensor.size >= max(SPLIT_ABOVE, SHRUNK * core_entries)


class SplitTensor(ThinTensor):
    def __init__(self, whole: Tensor, symmetry: Symmetry, compression: Compression) -> None:
        super().__init__(whole, compression)
        self.spec = symmetry.spec

    @property
    def work(self) -> int:
        return self.size

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        fits, rank, _ = next(iter(factors.values())).shape
        if fits * rank * self.size < LEAST_WORK:
            return self.whole.contract_but(letter, symmetry, factors, memo)
        rounded = {}
        for name in factors.keys() & symmetry.modes.keys():
            if (key := ("rounded", id(factors[name]))) not in memo:
                memo[key] = factors[name], factors[name].astype(np.float32)
            rounded[name] = memo[key][1]
        rest = self._remainder.contract_but(letter, symmetry, rounded, memo)
        return super().contract_but(letter, symmetry, factors, memo) + self.norms * rest

    @cached_property
    def _remainder(self) -> DenseTensor:
        """Relative to the tensor's norm, which single precision may be unable to hold."""
        remainder, core = np.empty(self.entries.shape, np.float32), self.core.as_stack()
        mode = int(np.minimum(self.shape, MANY_SLICES).argmax())  # early ones are contiguous
        bases = [*map(self.bases.get, self.spec)]
        along, bases[mode] = bases[mode], None
        step = max(BLOCK_ENTRIES * self.shape[mode] // self.size, 1)
        for at in range(0, self.shape[mode], step):
            cut = np.s_[at : at + step]
            slab = (*[slice(None)] * (mode + 1), cut)
            part = core[slab] if along is None else mode_product(core, along[..., cut].mT, mode)
            model = expanded(part, bases)
            np.subtract(self.entries[slab], model, out=model)
            np.multiply(model, 1 / (self.norms + TINY), out=remainder[slab])
        single = DenseTensor(remainder)
        single.prefers_tall, single.held_entries = False, self.whole.held_entries
        return single
