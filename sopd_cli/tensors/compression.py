"""Compression of a tensor onto one orthonormal basis per letter.

A letter's basis is the leading left singular vectors of one of its unfoldings, taken after the
other modes have been projected, so that the unfolding is small.

A tensor that is small, or has no mode much longer than its basis, is truncated letter by letter as
it shrinks (the sequentially truncated HOSVD). A larger one is touched only through projections that
keep a single mode. Modes without a basis yet are projected on Gaussian vectors, which makes the
first basis that of a randomised range finder, and that letter is revisited at the end, which acts
as a power iteration. Successive turns share their projection on letters that wait, so that two
passes usually serve them all. Under heavy noise that is too rough to rank rival models by. For a
race, these turns therefore start from the bases of a narrower compression, and go round twice.

A mode that is longer than all the others together goes first and alone, since a projection that
keeps it could be as large as the tensor.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.batched import dominant_rows, leading_rows
from sopd_cli.algebra.multilinear import on_modes
from sopd_cli.algebra.namespaces import namespace
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import take
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.long_mode import tall_tiles
from sopd_cli.tensors.partial import Partial

SKETCH_ABOVE = 400_000  # entries; below this a Gram matrix costs less than the extra projections
COPY_LIMIT = 20_000_000  # entries; no unfolding of a larger tensor is copied
HELD_SHARE = 0.25  # of the tensor, up to which a partial projection is kept to save passes


class Compression(NamedTuple):
    core: Tensor
    bases: Factors  # (count, core size, size), strongest direction first; only compressed letters

    def lift(self, factors: Factors, owners: Array) -> Factors:
        """Factors of the core as factors of the tensor."""
        bases = self._bases_of(owners)
        return {
            name: rows @ bases[name] if name in bases else rows for name, rows in factors.items()
        }

    def lower(self, factors: Factors, owners: Array) -> Factors:
        """The nearest factors of the core."""
        bases = self._bases_of(owners)
        return {
            name: rows @ bases[name].mT if name in bases else rows for name, rows in factors.items()
        }

    def _bases_of(self, owners: Array) -> Factors:
        return self.bases if self.core.count == 1 else take(self.bases, owners)


def compress(
    tensor: Tensor,
    symmetry: Symmetry,
    sizes: dict[str, int],
    random: Callable[[], np.random.Generator],
    narrower: Callable[[], Factors] | None = None,
) -> Compression:
    """Compress the letters in `sizes` to at most those sizes. Other letters stay whole."""
    if tensor.streamed:
        from sopd_cli.tensors.blocked import BlockedTensor
        from sopd_cli.tensors.few_passes import compress_streamed

        assert isinstance(tensor, BlockedTensor)
        core, bases = compress_streamed(tensor, symmetry, sizes, random())
        return Compression(DenseTensor(np.ascontiguousarray(core)), bases)
    full = symmetry.sizes(tensor.shape)
    letters = sorted(sizes, key=lambda letter: (-symmetry.counts[letter], full[letter]))
    shrinks_much = any(full[letter] > 4 * sizes[letter] for letter in letters)
    is_held = tensor.is_on_card or tensor.is_array
    sizes = {letter: sizes[letter] for letter in letters}
    longest = max(letters, key=full.__getitem__)
    is_tall = full[longest] ** 2 > tensor.size and full[longest] > 4 * sizes[longest]
    if is_tall and tensor.is_array and tensor.size > SKETCH_ABOVE:
        return _longest_first(tensor, symmetry, sizes, longest, random)
    exact_up_to = (0 if narrower else SKETCH_ABOVE) if shrinks_much else copy_limit(tensor)
    if is_held and tensor.size <= exact_up_to:
        core, bases = tensor.beside_entries(lambda own: _truncate_in_turn(own, symmetry, sizes))
    elif tensor.is_sparse:
        from sopd_cli.tensors.sparse_bases import sample_bases

        core, bases = sample_bases(tensor, symmetry, sizes, random())
    else:
        known = narrower() if narrower else {}
        core, bases = tensor.beside_entries(
            lambda own: _sweep(own, symmetry, sizes, random(), known)
        )
    return Compression(DenseTensor(np.ascontiguousarray(core)), bases)


def copy_limit(tensor: Tensor) -> int:
    """The size up to which its unfoldings may be copied, which is less where memory is short."""
    return max(min(COPY_LIMIT, tensor.held_entries), SKETCH_ABOVE)


def _longest_first(
    tensor: Tensor,
    symmetry: Symmetry,
    sizes: dict[str, int],
    letter: str,
    random: Callable[[], np.random.Generator],
) -> Compression:
    stack, (mode,) = tensor.as_stack(), symmetry.modes[letter]
    basis = np.array([_long_basis(np.moveaxis(own, mode, 0), sizes[letter]) for own in stack])
    stack = tensor.project(on_modes(basis, [mode], symmetry.order))
    core: Tensor = DenseTensor(np.ascontiguousarray(stack))
    rest = {name: size for name, size in sizes.items() if name != letter}
    core, bases = compress(core, symmetry, rest, random) if rest else (core, {})
    return Compression(core, {letter: basis} | bases)


def _long_basis(entries: Array, count: int) -> Array:
    """Nearly `dominant_rows` of the first mode's tall unfolding, which is formed tile by tile."""
    width = entries[0].size
    sketch = np.random.default_rng(0).standard_normal((width, min(count + 4, width)))
    span = np.linalg.qr(sum(tile.T @ (tile @ sketch) for tile in tall_tiles(entries)))[0]
    image = np.concatenate([tile @ span for tile in tall_tiles(entries)])
    return leading_rows(image[None], count)[0][0]


def _truncate_in_turn(
    tensor: Tensor, symmetry: Symmetry, sizes: dict[str, int]
) -> tuple[Array, Factors]:
    bases = {}
    stack = tensor.as_stack()
    for letter, size in sizes.items():
        bases[letter] = dominant_rows(unfold(stack, symmetry.modes[letter][:1]), size)
        stack = _project(stack, bases[letter], symmetry.modes[letter])
    return stack, bases


def _sweep(
    tensor: Tensor,
    symmetry: Symmetry,
    sizes: dict[str, int],
    random: np.random.Generator,
    known: Factors,
) -> tuple[Array, Factors]:
    full, xp = symmetry.sizes(tensor.shape), namespace(tensor.norms)
    bases = {}
    for letter, size in sizes.items():
        rows = random.standard_normal((tensor.count, min(size, full[letter]), full[letter]))
        if letter in known:
            rows[:, : known[letter].shape[1]] = known[letter] * full[letter] ** 0.5  # as long
        bases[letter] = xp.asarray(rows)
    first, *others = sizes
    # A shared letter improves on its own basis, so it can be revisited at once; and the pass for an
    # unshared letter leaves the core.
    turns = [first, first, *others] if first in symmetry.shared else [first, *others, first]
    if known:
        turns = 2 * [*sizes]
    source: Tensor | Partial = tensor
    held: Factors = {}
    for turn, letter in enumerate(turns):
        if not held or letter in held:
            source, held = tensor, _to_hold(symmetry, bases, turns[turn:])  # frees the last one
            if held:
                source = Partial(tensor, [held.get(name) for name in symmetry.spec])
        kept = symmetry.modes[letter][-1]
        stack = source.project(
            [None if mode == kept else bases.get(name) for mode, name in enumerate(symmetry.spec)]
        )
        bases[letter] = dominant_rows(unfold(stack, [kept]), sizes[letter])
    if letter in symmetry.shared:
        core = source.project([bases.get(name) for name in symmetry.spec])
    else:
        core = _project(stack, bases[letter], [kept])
    return core, bases


def _to_hold(symmetry: Symmetry, bases: Factors, turns: Sequence[str]) -> Factors:
    """The bases whose turns are furthest off, as few as shrink the tensor much; or else none."""
    held, share = {}, 1.0
    for letter in sorted(bases, key=[*turns, *bases].index)[:0:-1]:
        _, size, full = bases[letter].shape
        held[letter], share = bases[letter], share * (size / full) ** symmetry.counts[letter]
        if share <= HELD_SHARE:
            return held
    return {}


def _project(stack: Array, basis: Array, modes: Sequence[int]) -> Array:
    tensor = DenseTensor(namespace(stack).ascontiguousarray(stack))
    return tensor.project(on_modes(basis, modes, stack.ndim - 1))
