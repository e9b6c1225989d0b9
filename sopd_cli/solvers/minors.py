"""The algebraic start for slices that all have the same gaps (after Sørensen and De Lathauwer).

A tensor of rank R has R leading mixtures Yₛ of those slices, and each component's term in the other
modes is a mixture Σₛ xₛYₛ of rank one. So every 2×2 minor of it vanishes, and that can be seen
wherever all four entries are observed. A minor is linear in S = xxᵀ, so the sum of their squares is
a quadratic form in S. For matrices Yₛ that are zero outside the mask W, SₛₜSᵤᵥ has the coefficient

    tr(FₛᵤFₜᵥ) − tr(HₛᵤHₜᵥ),        with Fₛᵤ = (Yₛ ∘ Yᵤ)ᵀW and Hₛᵤ = YₛᵀYᵤ.

Its null space is spanned by the R matrices xxᵀ. Two members of that form a pencil whose
eigenvectors are the x, as in `starts`, and each term's factors follow by alternation within the
mask. On exact data this is the answer.

Each Yₛ is scaled to the square root of its norm. Noise then lifts the values of strong and of weak
components alike, and so leaves the null space apart from the rest.
"""

from math import prod

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, row_norms, unit_rows
from sopd_cli.algebra.products import contract_components
from sopd_cli.solvers.starts import pencil_rows
from sopd_cli.tensors.dense import DenseTensor

HIGHEST_RANK = 20  # the form has about R⁴/4 coefficients
COLUMNS = 40  # of a Yₛ, beyond which more minors add little
RIDGES = (10, 10, 0.1, 1e-3, 1e-3)  # a large one makes a power step, which can't lose its way


class Minors:
    def __init__(self, mixtures: Array, weights: Array) -> None:
        """`mixtures` are (rank, *shape), times the mask's weights, which broadcast to the shape."""
        rank, self.sizes = len(mixtures), mixtures.shape[1:]
        observed = np.broadcast_to(weights > 0, self.sizes)
        flat = (mixtures / np.where(observed, weights, 1)).reshape(rank, -1)
        self.mixtures = flat / np.sqrt(row_norms(flat) + TINY)[:, None]
        self.mask = DenseTensor(np.ascontiguousarray(observed[None], float))
        shortest = int(np.argmin(self.sizes))
        columns = slice(None, None, -(-self.sizes[shortest] // COLUMNS))
        stack = np.concatenate([self.mixtures.reshape(mixtures.shape), self.mask.entries])
        stack = np.moveaxis(stack, shortest + 1, -1)[..., columns]
        stack = stack.reshape(rank + 1, prod(stack.shape[1:-1]), -1)
        self.null_space = _null_space(stack[:-1], stack[-1])

    def starts(self, fits: int, random: np.random.Generator) -> list[Array]:
        """One factor for each of the slices' modes, from another pencil for each fit."""
        rank = len(self.mixtures)
        pencils = np.tensordot(random.standard_normal((2, fits, rank)), self.null_space, 1)
        terms = pencil_rows(*pencils) @ self.mixtures
        rows = [unit_rows(random.standard_normal((fits, rank, size))) for size in self.sizes]
        for ridge in RIDGES:
            for mode in range(len(rows)):
                others = [None if other == mode else own for other, own in enumerate(rows)]
                normal = self.mask.contract([own if own is None else own**2 for own in others])
                image = contract_components(terms, self.sizes, others)
                rows[mode] = unit_rows(image / (normal + ridge))
        return rows


def _null_space(matrices: Array, mask: Array) -> Array:
    """The R symmetric matrices S for which the observed minors are least."""
    rank = len(matrices)
    masked = np.array([(own * matrices).mT @ mask for own in matrices])
    form = _traces(masked) - _traces(matrices[:, None].mT @ matrices)
    form = form.reshape([rank] * 4).swapaxes(1, 2)
    first, second = np.triu_indices(rank)
    basis = np.zeros((len(first), rank, rank))
    places = np.arange(len(first))
    basis[places, first, second] = basis[places, second, first] = 1
    basis = unit_rows(basis.reshape(len(first), -1))
    vectors = batched.eigh((basis @ form.reshape(rank**2, -1) @ basis.T)[None])[1][0]
    return (vectors.T[:rank] @ basis).reshape(rank, rank, rank)


def _traces(matrices: Array) -> Array:
    """Of the product of every two."""
    count = prod(matrices.shape[:2])
    return matrices.reshape(count, -1) @ matrices.mT.reshape(count, -1).T
