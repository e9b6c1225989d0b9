"""Khatri-Rao products and contractions, for factors laid out as (fits, rank, size)."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.namespaces import namespace


def khatri_rao(factors: Sequence[Array]) -> Array:
    """Each component's outer product, flattened with the last factor varying fastest."""
    product = factors[-1]
    for factor in factors[-2::-1]:
        outer = namespace(factor).einsum("...i,...j->...ij", factor, product)  # beats broadcasting
        product = outer.reshape(*factor.shape[:-1], -1)
    return product


def contract_components(terms: Array, sizes: Sequence[int], rows: Sequence[Array | None]) -> Array:
    """Contract each component's own tensor with that component's rows.

    `terms` is (fits, rank, ...) and holds one tensor of shape `sizes` per component. The modes
    whose entry in `rows` is None remain, flattened.
    """
    lead = terms.shape[:2]
    if (
        isinstance(terms, np.ndarray)
        and terms.strides[-1] > terms.strides[1]
        and lead[1] > 1
        and any(row is not None for row in rows)
    ):
        return _contract_interleaved(terms.reshape(prod(lead), *sizes), rows).reshape(*lead, -1)
    first = 0
    while first < len(rows) and (factor := rows[first]) is not None:
        terms = factor[:, :, None, :] @ terms.reshape(*lead, sizes[first], -1)
        first += 1
    kept = 1
    for size, factor in zip(sizes[first:][::-1], rows[first:][::-1], strict=True):
        if factor is None:
            kept *= size
        elif kept == 1:
            terms = terms.reshape(*lead, -1, size) @ factor[..., None]
        else:
            terms = factor[:, :, None, None, :] @ terms.reshape(*lead, -1, size, kept)
    return terms.reshape(*lead, -1)


def _contract_interleaved(terms: Array, rows: Sequence[Array | None]) -> Array:
    """The same where components vary fastest in memory, so that loops over them vectorise."""
    axes = list(range(terms.ndim))
    for axis, factor in enumerate(rows, start=1):
        if factor is not None:
            rest = [other for other in axes if other != axis]
            interleaved = factor.reshape(len(terms), -1).copy(order="F")
            terms, axes = np.einsum(terms, axes, interleaved, [0, axis], rest), rest
    return terms.copy()


@lru_cache(maxsize=256)
def balanced_split(shape: tuple[int, ...]) -> int:
    """How many leading modes make the rows of the most square unfolding."""
    return min(range(1, len(shape)), key=lambda split: prod(shape[:split]) + prod(shape[split:]))


def expand(factors: Sequence[Array]) -> Array:
    """The sum of each fit's components, as a stack of full tensors."""
    shape = tuple(factor.shape[-1] for factor in factors)
    split = balanced_split(shape)
    return (khatri_rao(factors[:split]).mT @ khatri_rao(factors[split:])).reshape(-1, *shape)


def unfold(stack: Array, modes: Sequence[int]) -> Array:
    """A stack of small tensors as matrices whose rows run over `modes`. It may copy."""
    front = [mode + 1 for mode in modes]
    back = [axis for axis in range(1, stack.ndim) if axis not in front]
    height = prod(stack.shape[axis] for axis in front)
    return stack.transpose(0, *front, *back).reshape(len(stack), height, -1)
