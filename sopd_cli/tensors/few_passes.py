"""Compression in two passes, for a tensor whose passes are slow.

The survey has left Gaussian fibres along each mode, whose leading singular vectors are the bases of
a randomised range finder. One pass then improves all the bases at once, by projecting the other
modes on theirs. With the others' bases nearly right, that leaves only the noise that lies along the
model's own directions, which no method could remove. The last pass gives the core, and on its way
the final basis of one unshared letter.
"""

from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.batched import leading_rows
from sopd_cli.algebra.multilinear import on_modes
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.tallies import Contraction, Projection, Tally

BASIS_COPIES, CORE_COPIES = 12, 4  # that a whole fit holds at its peak


def compress_streamed(
    tensor: BlockedTensor, symmetry: Symmetry, sizes: dict[str, int], random: np.random.Generator
) -> tuple[Array, Factors]:
    """The core, and the bases of the letters in `sizes`."""
    full = symmetry.sizes(tensor.shape)
    sizes = {letter: min(size, full[letter]) for letter, size in sizes.items()}
    factors = sum(size * full[letter] for letter, size in sizes.items())
    core = prod(sizes.get(letter, full[letter]) for letter in symmetry.spec)
    tensor.site.require(8 * (BASIS_COPIES * factors + CORE_COPIES * core), "a fit at this rank")
    end = 0 if tensor.slowest_mode == 0 else -1  # blocks are thin there, so their parts are small
    kept = {letter: symmetry.modes[letter][end] for letter in sizes}
    bases, is_rough = _first_bases(tensor, sizes, kept, random)

    def opened(letter: str) -> Projection:
        modes = enumerate(symmetry.spec)
        return Projection(
            [None if mode == kept[letter] else bases.get(name) for mode, name in modes]
        )

    def sampled(letter: str) -> Tally:
        if letter in affordable:
            return opened(letter)
        return _mixed(opened(letter), tensor, kept[letter], random)

    affordable = [letter for letter in sizes if tensor.affords(opened(letter))]
    last = max(set(affordable) & set(symmetry.unshared), key=kept.__getitem__, default=None)
    turns = [letter for letter in sizes if letter != last or kept[letter] not in tensor.fibres]
    for _ in range((1 + is_rough) * bool(turns)):
        for letter, fibres in zip(turns, tensor.run(*map(sampled, turns)), strict=True):
            matrix = unfold(fibres, [kept[letter]]) if letter in affordable else fibres.mT
            bases[letter], _ = leading_rows(matrix, sizes[letter])
    if last is None:
        return tensor.project([bases.get(letter) for letter in symmetry.spec]), bases
    (fibres,) = tensor.run(opened(last))
    bases[last], _ = leading_rows(unfold(fibres, [kept[last]]), sizes[last])
    return DenseTensor(fibres).project(on_modes(bases[last], [kept[last]], symmetry.order)), bases


def _first_bases(
    tensor: BlockedTensor,
    sizes: dict[str, int],
    kept: dict[str, int],
    random: np.random.Generator,
) -> tuple[Factors, bool]:
    """From the survey's fibres, and whether these ran out, so that some rows are merely random."""
    bases, is_rough = {}, False
    for letter, size in sizes.items():
        mode, length = kept[letter], tensor.shape[kept[letter]]
        bases[letter], known = random.standard_normal((1, size, length)) / np.sqrt(length), 0
        if mode in tensor.fibres:
            found, _ = leading_rows(unfold(tensor.fibres[mode], [mode]), size)
            known = found.shape[1]
            bases[letter][:, :known] = found
        is_rough |= known < size
    return bases, is_rough


def _mixed(
    projection: Projection, tensor: BlockedTensor, kept: int, random: np.random.Generator
) -> Contraction:
    """Random mixtures of a projection's fibres, where there is no room for them all."""
    widths = projection.shape(tensor.shape)[1:]
    others = [width for mode, width in enumerate(widths) if mode != kept]
    count = min(2 * max(others), prod(others))
    rows: list[Array | None] = []
    for mode, (basis, width) in enumerate(zip(projection.bases, widths, strict=True)):
        mixtures = random.standard_normal((1, count, width))
        rows.append(None if mode == kept else mixtures if basis is None else mixtures @ basis)
    return Contraction(rows)
