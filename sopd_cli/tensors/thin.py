"""A dense tensor whose contractions come from its compression.

Unlike the core, it takes and gives factors of the full sizes, so bounds and masks still apply to
them. What the compression left out counts in every error, as a constant.
"""

from collections.abc import Sequence

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor
from sopd_cli.tensors.compression import Compression
from sopd_cli.tensors.dense import DenseTensor


class ThinTensor(DenseTensor):
    def __init__(self, whole: Tensor, compression: Compression) -> None:
        super().__init__(whole.as_stack(), whole.norms, whole.units)
        self.whole, (self.core, self.bases) = whole, compression

    @property
    def work(self) -> int:
        return self.core.work

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:  # type: ignore[override]
        return self.whole.residual_squares(rows, by_mode)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        lowered = dict(factors)
        for name in self.bases.keys() & factors.keys():
            if (key := ("lowered", id(factors[name]))) not in memo:
                memo[key] = factors[name], factors[name] @ self.bases[name].mT
            lowered[name] = memo[key][1]
        image = self.core.contract_but(letter, symmetry, lowered, memo)
        return image @ self.bases[letter] if letter in self.bases else image
