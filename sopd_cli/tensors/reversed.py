"""A tensor stored with its modes in reverse, as Fortran and MATLAB do, served without a copy."""

from collections.abc import Sequence

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry, parse_symmetry
from sopd_cli.tensors.base import Memo, Tensor


class ReversedTensor(Tensor):
    def __init__(self, stored: Tensor) -> None:
        self.stored = stored
        self.shape, self.count, self.units = stored.shape[::-1], stored.count, stored.units
        self.is_array, self.multiplies = stored.is_array, stored.multiplies
        self.held_entries = stored.held_entries

    @property
    def norms(self) -> Array:  # type: ignore[override]
        return self.stored.norms

    def contract(self, rows: Sequence[Array | None]) -> Array:
        kept = [size for size, factor in zip(self.shape, rows, strict=True) if factor is None]
        return _reverse_flattened(self.stored.contract(rows[::-1]), kept[::-1])

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        return self.stored.contract_but(letter, reverse(symmetry), factors, memo)

    def project(self, bases: Sequence[Array | None]) -> Array:
        return self.stored.project(bases[::-1]).transpose(0, *range(len(self.shape), 0, -1))

    def multiply(self, modes: Sequence[int], block: Array) -> Array:
        block = _reverse_flattened(block, [self.shape[mode] for mode in modes])
        product = self.stored.multiply([self._mirror(mode) for mode in reversed(modes)], block)
        kept = [size for mode, size in enumerate(self.shape) if mode not in modes]
        return _reverse_flattened(product, kept[::-1])

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        mirrored = None if by_mode is None else self._mirror(by_mode)
        return self.stored.residual_squares(rows[::-1], mirrored)

    def tucker_residual_squares(
        self, core: Array, bases: Sequence[Array], by_mode: int | None = None
    ) -> Array:
        mirrored = None if by_mode is None else self._mirror(by_mode)
        core = core.transpose(0, *range(len(self.shape), 0, -1))
        return self.stored.tucker_residual_squares(core, bases[::-1], mirrored)

    def swap_squares(self, first: int, second: int) -> Array:
        return self.stored.swap_squares(self._mirror(first), self._mirror(second))

    def symmetrized(self, symmetry: Symmetry) -> Tensor:
        return ReversedTensor(self.stored.symmetrized(reverse(symmetry)))

    def _mirror(self, mode: int) -> int:
        return len(self.shape) - 1 - mode


def reverse(symmetry: Symmetry) -> Symmetry:
    return parse_symmetry(symmetry.spec[::-1])


def _reverse_flattened(terms: Array, sizes: Sequence[int]) -> Array:
    """Reverse the modes of (fits, rank, flattened `sizes`)."""
    lead = terms.shape[:2]
    backwards = range(len(sizes) + 1, 1, -1)
    return terms.reshape(*lead, *sizes).transpose(0, 1, *backwards).reshape(*lead, -1)
