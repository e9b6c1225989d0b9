"""A model with its diagonals and some listed entries cut out, contracted without forming it.

Contracting a sum of rank-one terms takes one Gram matrix per mode. Keeping only the entries on
which some modes' indices agree merges those modes into one, whose factor is their elementwise
product. The entries on which all the indices of a group differ follow by inclusion and exclusion
over the partitions of the group, where a part of n modes has the coefficient (−1)ⁿ⁻¹ (n − 1)!. For
a pair, that is everything less the diagonal.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import product
from math import factorial, prod
from typing import Any, Protocol

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.tensors.base import Memo, Tensor, rows_but

# Groups of modes, of which no two may have equal indices.
type Diagonals = tuple[tuple[int, ...], ...]
type Partition = tuple[tuple[int, ...], ...]


class Contractible(Protocol):
    """The passes of a `Tensor` that are linear in its entries."""

    def contract(self, rows: Sequence[Array | None]) -> Array: ...

    def contract_but(
        self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo
    ) -> Array: ...

    def project(self, bases: Sequence[Array | None]) -> Array: ...


class FactoredTensor:
    def __init__(self, rows: Sequence[Array], diagonals: Diagonals, less: Tensor | None) -> None:
        """Σᵣ ⊗ₘ rows[m][r] off the diagonals, less another tensor."""
        self.less = less
        self.terms = [
            (coefficient, {part: _product([rows[mode] for mode in part]) for part in partition})
            for coefficient, partition in mergers(len(rows), diagonals)
        ]

    def contract(self, rows: Sequence[Array | None]) -> Array:
        """Exactly one mode is kept."""
        whole = self._contract(rows)
        return whole if self.less is None else whole - self.less.contract(rows)

    def contract_but(self, letter: str, symmetry: Symmetry, factors: Factors, memo: Memo) -> Array:
        whole = self._contract(rows_but(symmetry.modes[letter][0], symmetry, factors))
        if self.less is None:
            return whole
        return whole - self.less.contract_but(letter, symmetry, factors, memo)

    def _contract(self, rows: Sequence[Any]) -> Array:
        (kept,) = (mode for mode, factor in enumerate(rows) if factor is None)
        images = []
        for coefficient, merged in self.terms:
            gram = coefficient
            for part, own in merged.items():
                if kept not in part:
                    gram = gram * (_product([rows[mode] for mode in part]) @ own.mT)
            part = next(part for part in merged if kept in part)
            if len(merged) == 1:
                gram = np.full((1, 1, merged[part].shape[1]), gram)
            images.append(_product([gram @ merged[part], *(rows[m] for m in part if m != kept)]))
        return reduce(np.add, images)

    def project(self, bases: Sequence[Array | None]) -> Array:
        order = len(bases)
        fit, component = 2 * order, 2 * order + 1  # subscripts, after the old and the new modes
        total: Any = 0 if self.less is None else -self.less.project(bases)
        for coefficient, merged in self.terms:
            operands: list[Any] = []
            result = list(range(order, 2 * order))
            for part, own in merged.items():
                operands += [own, [fit, component, part[0]]]
                for mode in part:
                    basis = bases[mode]
                    if basis is None and part[0] not in result:
                        result[mode] = part[0]
                    else:
                        basis = np.eye(own.shape[2])[None] if basis is None else basis
                        operands += [basis, [fit, order + mode, part[0]]]
            term = np.einsum(*operands, [fit, *result], optimize=("greedy", 1 << 27))
            total = total + coefficient * term
        return total


def normal_matrices(rows: Sequence[Any], diagonals: Diagonals, memo: Memo) -> Array:
    """`Mask.normal_matrices` for a mask that is 1 off the diagonals. A mode given None is kept."""
    terms = []
    for coefficient, partition in mergers(len(rows), diagonals):
        term = coefficient
        for part in partition:
            given = [rows[mode] for mode in part if rows[mode] is not None]
            if len(given) == len(part):
                if (key := ("gram", *map(id, given))) not in memo:
                    merged = _product(given)
                    memo[key] = given, (merged @ merged.mT)[..., None]
                term = term * memo[key][1]
            elif given:
                merged = _product(given)
                term = term * merged[:, :, None] * merged[:, None]
        terms.append(term)
    return reduce(np.add, terms)


def _product(arrays: Sequence[Array]) -> Array:
    return reduce(np.multiply, arrays)


@cache
def mergers(order: int, diagonals: Diagonals) -> list[tuple[Any, Partition]]:
    """Every way to merge modes within the groups, with its coefficient."""
    free = tuple((mode,) for mode in range(order) if not any(mode in own for own in diagonals))
    partitions = [sum(choice, free) for choice in product(*map(_partitions, diagonals))]
    return [
        (prod((-1) ** (len(part) - 1) * factorial(len(part) - 1) for part in partition), partition)
        for partition in partitions
    ]


def _partitions(modes: tuple[int, ...]) -> Iterator[Partition]:
    if not modes:
        yield ()
        return
    for rest in _partitions(modes[1:]):
        yield (modes[:1], *rest)
        for place, part in enumerate(rest):
            yield (*rest[:place], modes[:1] + part, *rest[place + 1 :])
