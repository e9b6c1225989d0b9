"""Bases for compressing a sparse tensor, from contractions in place of projections.

Projecting all modes but one on w vectors each leaves w² numbers per row and fibre of a third-order
tensor, which for a long mode is far more than the tensor holds. A contraction with a few times w
random mixtures of the other modes' bases samples the same range, at a cost that is linear in w.

But a network is mostly noise, and random mixtures of it show little else. So where memory
allows, half of the last sample comes from rank-one terms that power steps have turned towards the
signal. One letter's rows are kept orthonormal, strongest first, so that the terms don't all become
the same (orthogonalised ALS, by Sharan and Valiant).
"""

from weakref import finalize

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, row_norms, unit_rows
from sopd_cli.algebra.batched import leading_rows
from sopd_cli.algebra.multilinear import orthonormal_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.algebra.trees import take
from sopd_cli.machine import Budget
from sopd_cli.tensors.base import Memo, Tensor

MIXTURES = 2  # per vector of a basis
POWER_STEPS = 4
ROUNDING = 1e-14
PASS_COPIES = 10  # of a mixture's factors, that its contraction takes


def sample_bases(
    tensor: Tensor, symmetry: Symmetry, sizes: dict[str, int], random: np.random.Generator
) -> tuple[Array, Factors]:
    """The core, and a basis for each letter in `sizes`."""
    full, width = symmetry.sizes(tensor.shape), MIXTURES * max(sizes.values())
    kept_bytes = 8 * sum(min(size, full[letter]) * full[letter] for letter, size in sizes.items())
    sample_bytes = 8 * width * max(full[letter] for letter in sizes)
    pass_bytes, budget = 8 * PASS_COPIES * sum(full.values()), tensor.budget
    step = min(max((budget.spare - kept_bytes - sample_bytes) // pass_bytes, 1), width)
    budget.hold(kept_bytes, "compressing the sparse tensor", sample_bytes + step * pass_bytes)
    bases: Factors = {}
    terms: Factors = {}

    def mixtures(letter: str, count: int) -> Array:
        if letter not in bases:
            return unit_rows(random.random((1, count, full[letter])) - 0.5)
        return unit_rows(random.standard_normal((1, count, bases[letter].shape[1]))) @ bases[letter]

    def probes(letter: str, count: int) -> Array:
        if not terms:
            return mixtures(letter, count)
        return np.hstack([terms[letter], mixtures(letter, count - terms[letter].shape[1])])

    def sampled(letter: str) -> Array:
        kept, sample = symmetry.modes[letter][-1], np.empty((1, width, full[letter]))
        for at in range(0, width, step):
            count, modes = min(step, width - at), enumerate(symmetry.spec)
            rows = [None if mode == kept else probes(name, count) for mode, name in modes]
            sample[:, at : at + count] = tensor.contract(rows)
        bases.pop(letter, None)  # to make room for its successor
        return sample

    def sweep() -> None:
        for letter, size in sizes.items():
            if step == width:
                bases[letter] = leading_rows(sampled(letter).mT, size)[0]
            else:
                bases[letter] = _lean_basis(sampled(letter), size, random)

    sweep()
    if step == width:  # otherwise there is no room for the terms
        lead = max(sizes, key=lambda letter: (symmetry.counts[letter], full[letter]))
        terms = {letter: mixtures(letter, bases[lead].shape[1]) for letter in full}
        terms = _strong_terms(tensor, symmetry, terms | {lead: bases[lead]}, lead)
    sweep()
    finalize(bases[[*sizes][-1]], _release, budget, kept_bytes)
    return tensor.project([bases.get(name) for name in symmetry.spec]), bases


def _strong_terms(tensor: Tensor, symmetry: Symmetry, rows: Factors, lead: str) -> Factors:
    for _ in range(POWER_STEPS):
        memo: Memo = {}
        for letter in sorted(rows, key=lead.__eq__):
            image = tensor.contract_but(letter, symmetry, rows, memo)
            rows[letter] = unit_rows(image)
        rows = take(rows, np.s_[:, np.argsort(-row_norms(image)[0])])
        rows[lead] = orthonormal_rows(rows[lead])
    return rows


def _lean_basis(sample: Array, size: int, random: np.random.Generator) -> Array:
    """By Gram-Schmidt in place, since a QR factorization would take five copies of the basis."""
    basis = leading_rows(sample, min(size, sample.shape[2]))[0] @ sample
    for done, row in enumerate(basis[0]):
        # A row beyond the sample's rank needs a direction of its own.
        row += (ROUNDING * np.abs(row).max() or 1) * (random.random(len(row)) - 0.5)
        for _ in range(3):
            row -= basis[0, :done] @ row @ basis[0, :done]
            row /= np.linalg.norm(row)
    return basis


def _release(budget: Budget, count: int) -> None:
    budget.held -= count
