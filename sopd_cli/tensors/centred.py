"""A stack of symmetric matrices with gaps, double-centred on the observed entries alone.

Double centring takes from a matrix S its best fit by row and column effects, uₐ + u_b. With the
mask W, which holds the diagonal, those solve

    (diag(W1) + W) u = (W ∘ S) 1,        and leave        Π S = W ∘ (S − u1ᵀ − 1uᵀ).

Π is an orthogonal projector, as W alone is, so it can take a mask's place in a fit: the squared
residual of a model M is ‖Π(S − M)‖². That is also the least residual of the plainly centred matrix
over all values of the gaps. With t = (W ∘ S) 1, the energy that centring removes is 2tᵀu.
"""

from collections.abc import Sequence

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.products import expand, unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.incomplete import IncompleteTensor, Pairing
from sopd_cli.tensors.masks import DenseMask


class CentringMask(DenseMask):
    is_entrywise = False

    def __init__(self, observed: Array) -> None:
        """`observed` is (size, size, slices)."""
        super().__init__(DenseTensor(observed[None].astype(float)))
        systems = np.moveaxis(observed, 2, 0).astype(float)
        np.einsum("kaa->ka", systems)[...] += systems.sum(axis=2)
        self._inverses = np.linalg.inv(systems)

    def centre(self, stack: Array) -> Array:
        """Π on each member, in place."""
        stack *= self.weights.entries
        effects = np.matvec(self._inverses, stack.sum(axis=1).mT).mT
        stack -= effects[:, None]
        stack -= effects[:, :, None]
        stack *= self.weights.entries
        return stack

    def apply(self, rows: Sequence[Array]) -> DenseTensor:
        return DenseTensor(self.centre(expand(rows)))

    def normal_matrices(
        self, letter: str | None, symmetry: Symmetry, factors: Factors, memo: Memo
    ) -> Array:
        """Only for the slices' letter or None, since Π couples the rows of the other."""
        (points,), (slices,) = symmetry.shared, symmetry.unshared
        assert letter != points
        rows = factors[points]
        sums = self.weights.multiply([0], rows).reshape(*rows.shape, -1) * rows[..., None]
        sums = sums.transpose(0, 3, 1, 2)
        removed = 2 * (sums @ self._inverses @ sums.mT).transpose(0, 2, 3, 1)
        normals = super().normal_matrices(slices, symmetry, factors, memo) - removed
        if letter is None:
            return np.einsum("frsk,frk,fsk->frs", normals, *[factors[slices]] * 2)[..., None]
        return normals


class CentredTensor(IncompleteTensor):
    mask: CentringMask

    def __init__(self, centred: DenseTensor, mask: CentringMask) -> None:
        super().__init__(centred, mask, int(mask.weights.entries.sum()))

    def observed_by_slice(self, modes: Sequence[int]) -> Array:
        """Distinct pairs, since the effects use up what the diagonal adds."""
        size, _, slices = self.shape
        counts = self.mask.slice_counts(modes[0])
        return (counts - size) / 2 if modes[0] == 2 else counts - slices

    def residual_squares(self, rows: Sequence[Array], by_mode: int | None = None) -> Array:
        squares = self.mask.apply(rows).entries
        squares -= self.values.as_stack()
        squares *= squares
        sums = unfold(squares, [by_mode or 0]).sum(axis=2)
        return sums.sum(axis=1) if by_mode is None else sums

    def _pair(self, first: int, second: int) -> Pairing:
        return Pairing(0.0, *[self.norms.item() ** 2] * 2)
