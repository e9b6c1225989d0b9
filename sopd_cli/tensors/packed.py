"""Passes of a symmetric tensor over its distinct entries alone, for searches.

Where the modes of a group share letters, the unfolding repeats its rows, and the Khatri-Rao product
of a symmetric model its entries. Keeping one of each, weighted by its copies, takes a quarter of
the multiplications for `iiii`, and about a twentieth at order 6.

One copy stands for all, though a tensor counts as symmetric if they agree to 1e-6. So these passes
serve to find models, and never to measure the one that is reported.
"""

from functools import cached_property

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.packing import Packing, packing
from sopd_cli.algebra.products import balanced_split, contract_components, khatri_rao
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor, rows_but
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.reversed import ReversedTensor, reverse

PACKED_ABOVE = 30_000  # entries, below which gathering costs what the product saves
SAVING = 3  # in multiplications, from which it pays


def packed(tensor: Tensor, symmetry: Symmetry) -> Tensor:
    """The same tensor, with a quicker `contract_but` where its symmetry and the memory allow."""
    if symmetry.order < 4 or not PACKED_ABOVE < tensor.size <= tensor.held_entries:
        return tensor
    if isinstance(tensor, ReversedTensor):
        return ReversedTensor(packed(tensor.stored, reverse(symmetry)))
    if type(tensor) is not DenseTensor or tensor.count > 1:
        return tensor
    split = balanced_split(tensor.shape)
    groups = range(split), range(split, symmetry.order)
    height, width = (symmetry.dimension(tensor.shape, group) for group in groups)
    if SAVING * height * width > tensor.size:
        return tensor
    quicker = _Packed(tensor.entries, tensor.norms, tensor.units)
    quicker.spec, quicker.groups = symmetry.spec, (slice(split), slice(split, None))
    return quicker


class _Packed(DenseTensor):
    spec: str
    groups: tuple[slice, slice]  # of modes: the unfolding's rows, and its columns

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        """The trailing group remains wherever it has the letter, so one product may serve all."""
        mode = symmetry.modes[letter][-1]
        is_trailing = mode >= self.groups[1].start
        first, rest = self.groups if is_trailing else self.groups[::-1]
        rows = [factors[name] for name in self.spec[first]]
        key = (id(self), is_trailing, *map(id, rows))
        if key not in memo:
            _, places, _, weights = self._packing(first)
            block = khatri_rao(rows).take(places, axis=2) * weights**2
            matrix = self._matrix if is_trailing else self._matrix.T
            product = block.reshape(-1, len(matrix)) @ matrix
            terms = product.take(self._packing(rest).sources, axis=1)
            memo[key] = (self, rows), terms.reshape(*block.shape[:2], -1)
        others = rows_but(mode, symmetry, factors)[rest]
        return contract_components(memo[key][1], self.shape[rest], others)

    def _packing(self, group: slice) -> Packing:
        return packing(self.spec[group], self.shape[group])

    @cached_property
    def _matrix(self) -> Array:
        down, across = map(self._packing, self.groups)
        unfolding = self.entries.reshape(len(down.sources), -1)
        return unfolding[down.places].take(across.places, axis=1)
