"""The objective for a tensor with gaps, where every row of a factor has its own normal matrix.

With the mask W, row n of the factor Aₗ meets the design of the observed entries in its slice. Entry
(r, s) of its normal matrix Nₗ[n] is W contracted with the products aᵣ ∘ aₛ of the other modes. So,
row by row, the formulas are those for a complete tensor, with Mₗ the contraction of W ∘ T:

    C = N꜀⁻¹ M꜀,      ‖W ∘ (T − model)‖² = ‖T‖² − 2⟨M꜀, C⟩ + ⟨C, N꜀ C⟩,      ∇ₗ = cₗ (Nₗ Aₗ − Mₗ).

A product with JᵀJ masks the model's derivative and contracts that. The gradient can be had the same
way, and is where a long mode has few gaps: one normal matrix then preconditions all its rows.

W is divided by the observed share, and ‖T‖² with it. That leaves the relative error as it is, and
gives components and the ridge the sizes that they would have without gaps. A complete tensor is
the case W = 1, on which `nonnegative` builds.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import TINY, Array, Factors, are_repeats, inner, is_any, unit_rows
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.machine import require_memory
from sopd_cli.objectives.base import (
    NEARBY,
    WEIGHTS,
    Evaluation,
    Objective,
    Operator,
    component_sizes,
    rows_by_mode,
    shifted,
)
from sopd_cli.objectives.complete import GRAM_FLOOR
from sopd_cli.tensors.base import Memo, Tensor
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.masks import Mask, PuncturedMask

ROW_MATRIX_ENTRIES = 1 << 19  # up to here, a normal matrix for every row is always affordable
ROW_MATRIX_COPIES = 4  # that are alive at once
LEAST_DAMPING = 1e-10
PROBE_RIDGE = 0.1  # keeps a probe from running into the gaps
SAME_TERM = 0.9  # a cosine


class IncompleteObjective(Objective):
    def __init__(
        self, tensor: Tensor, symmetry: Symmetry, ridge: float = 0.0, linear: str | None = None
    ) -> None:
        super().__init__(tensor, symmetry, ridge, linear)
        self.coverage, self.full_mask = tensor.coverage, PuncturedMask(tensor.shape)
        self.norms, self._is_ridged = self.norms / np.sqrt(self.coverage), bool(ridge)
        self.mask: Mask = self.full_mask
        self.seen: Factors = {}  # for the letters with an empty slice, which rows aren't
        if isinstance(tensor, IncompleteTensor):
            self.mask = tensor.mask
            for letter, modes in symmetry.modes.items():
                if not (counts := self.mask.slice_counts(modes[0])).all():
                    self.seen[letter] = counts > 0

    def require_room(self, fits: int, rank: int) -> None:
        if isinstance(self.tensor, IncompleteTensor) and self.mask.work:  # not just a diagonal
            needed = 8 * ROW_MATRIX_COPIES * fits * rank**2 * sum(self.sizes.values())
            require_memory(needed, f"a fit with gaps at rank {rank}", self.tensor.budget.limit)

    def unit_point(self, factors: Factors) -> Array:
        """Rows that no entry touches start at zero, and stay there."""
        self.require_room(*factors[self.letters[0]].shape[:2])
        seen = {name: factors[name] * self.seen[name] for name in self.seen if name in factors}
        return super().unit_point(factors | seen)

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        normal, target = self.equations(self.linear, factors, memo)
        factors[self.linear] = self._solve(self.linear, normal, target, memo.get(NEARBY))
        evaluation = self.measure(point, factors, normal, target)
        return self._with_slope(evaluation, factors, memo) if slope else evaluation

    def equations(self, name: str, factors: Factors, memo: Memo) -> tuple[Array, Array]:
        """The normal matrices and targets of an unshared factor's rows, given the other factors."""
        return self._normals(name, factors, memo, self.mask), self._target(name, factors, memo)

    def measure(self, point: Array, factors: Factors, normal: Array, target: Array) -> Evaluation:
        """The errors of whole models, from the `equations` of their eliminated factor."""
        linear, sizes = factors[self.linear], component_sizes(self.symmetry, factors)
        squared_weights = np.vecdot(sizes, sizes)
        penalty = (sizes[..., None] ** 2 * self.ridge).sum(axis=(1, 2)) if self._is_ridged else 0
        squared_norm = (self.tensor.norms > 0) + self.lost  # 1, but for zeros or a stand-in
        squared_loss = squared_norm + inner(linear, rowwise.multiply(normal, linear) - 2 * target)
        squared_error = squared_loss - penalty
        if is_any(squared_error < GRAM_FLOOR * (1 + squared_weights)):
            first, *rest = rows_by_mode(self.symmetry, factors)
            squares = self.tensor.residual_squares([first * self.norms, *rest])
            squared_error = (np.sqrt(squares) / (self.tensor.norms + TINY)) ** 2 + self.lost
            squared_loss = squared_error + penalty
        return Evaluation(point, linear, np.sqrt(squared_error), np.sqrt(squared_loss))

    def _with_slope(self, evaluation: Evaluation, factors: Factors, memo: Memo) -> Evaluation:
        gradients, normals, echo = {}, {}, None
        is_nearly_full = self.mask is not self.full_mask and isinstance(self.mask, PuncturedMask)
        for letter in self.letters:
            if not self.mask.is_entrywise or (is_nearly_full and self._is_long(letter, evaluation)):
                echo = echo or self._echo([rows_by_mode(self.symmetry, factors)], factors)
                normal, image = self._normals(letter, factors, memo, self.full_mask), echo(letter)
            else:
                normal = self._normals(letter, factors, memo, self.mask)
                image = rowwise.multiply(normal, factors[letter])
            gradients[letter], normals[letter] = image - self._target(letter, factors, memo), normal
            if (count := self.symmetry.counts[letter]) > 1:
                gradients[letter], normals[letter] = count * gradients[letter], count * normal
        return evaluation._replace(gradient=self.pack(gradients), normals=normals)

    def best_factor(self, letter: str, factors: Factors, memo: Memo) -> Array:
        return self._solve(letter, *self.equations(letter, factors, memo))

    def diagonal(self, evaluation: Evaluation) -> Array:
        diagonal = np.empty_like(evaluation.point)
        for letter, span in self.spans.items():
            diagonal[..., span] = rowwise.diagonals(evaluation.normals[letter])
        return diagonal

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        shift = LEAST_DAMPING + (0 if damping is None else damping[:, None, None])
        return self._inverse(evaluation, shift)

    def _inverse(
        self, evaluation: Evaluation, damping: Array | float, is_free: Array | None = None
    ) -> Operator:
        """Of the normal matrices, over the free entries of each row where that is affordable."""
        normals, (fits, rank, size) = evaluation.normals, evaluation.point.shape
        if any(self._is_long(letter, evaluation) for letter in self.letters):
            inverses = [
                (span, rowwise.inverse(rowwise.regularised(normals[letter], damping)))
                for letter, span in self.spans.items()
            ]
            return lambda vector: np.concatenate(
                [inverse(vector[..., span]) for span, inverse in inverses], axis=2
            )
        matrices = np.empty((fits, rank, rank, size))
        for letter, span in self.spans.items():
            matrices[..., span] = normals[letter]
        matrices = rowwise.regularised(matrices, damping)
        if is_free is not None:
            matrices = rowwise.restricted(matrices, is_free)
        return rowwise.inverse(matrices)

    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        factors = self.factors(evaluation)
        normal = self._normals(self.linear, factors, {}, self.mask)
        inverse = rowwise.inverse(rowwise.regularised(normal))

        def product(vector: Array) -> Array:
            direct = self._echo(self._derivative(factors, self.unpack(vector)), factors)
            following = {self.linear: inverse(direct(self.linear))}
            indirect = self._echo(self._derivative(factors, following), factors)
            counts = self.symmetry.counts
            return self.pack(
                {name: counts[name] * (direct(name) - indirect(name)) for name in self.letters}
            )

        return product

    def on(self, tensor: Tensor) -> Self:
        """The same problem for a stand-in of the same shape."""
        other = copy(self)
        IncompleteObjective.__init__(other, tensor, self.symmetry, self.ridge, self.linear)
        return other

    def with_ridge(self, ridge: Any) -> Self:
        """One number, or a column with one for each component."""
        other = copy(self)
        other.ridge, other._is_ridged = ridge, True
        return other

    def own_energies(self, rows: Factors, weights: Array) -> Array:
        """What each term alone explains of the observed entries (see `solvers.probes`)."""
        gram = self.mask.normal_matrices(None, self.symmetry, rows, {}) / self.coverage
        return weights**2 / rowwise.diagonals(rowwise.invert(rowwise.regularised(gram)))[..., 0]

    def remainders(self, model: Factors, probes: Factors, steps: int) -> tuple[Factors, Array]:
        """Distinct rank-one fits to one model's residual, and what each explains, descending.

        A shared letter's plain step may swing between two vectors, so it is shifted.
        """
        masked = self.mask.apply(rows_by_mode(self.symmetry, model))
        rows = {letter: self._admissible(letter, own) for letter, own in probes.items()}
        memo: Memo = {}
        for letter in self.symmetry.letters * steps:
            memo = {} if letter == self.symmetry.letters[0] else memo
            image = self.tensor.contract_but(letter, self.symmetry, rows, memo) / self.norms
            image -= masked.contract_but(letter, self.symmetry, rows, memo)
            squares = {name: own**2 for name, own in rows.items()}
            normal = self.mask.contract_but(letter, self.symmetry, squares, {})
            old, ascent = rows[letter], image / (normal + PROBE_RIDGE * self.coverage)
            if (count := self.symmetry.counts[letter]) > 1:
                signs = self._signs(np.vecdot(image, old))[..., None]
                ascent = shifted(signs * unit_rows(ascent), old, count)
            found = self._admissible(letter, ascent)
            rows[letter] = np.where(found.any(axis=2, keepdims=True), found, old)
        if count > 1:
            rows[letter] = found = old  # the last rows that were measured
        strengths = np.vecdot(image, found)
        strengths = np.maximum(self._signs(strengths) * strengths, 0)
        explained = strengths**2 / ((normal * found**2).sum(axis=2) + TINY)
        order = np.argsort(-explained[0])
        likeness = np.prod([own[0, order] @ own[0, order].T for own in rows.values()], axis=0)
        order = order[~are_repeats(likeness, SAME_TERM)]
        distinct = {letter: own[:, order] for letter, own in rows.items()}
        return distinct, explained[0, order] / self.coverage

    def _signs(self, strengths: Array) -> Array:
        """The signs that the weights of terms with these products with the residual would take."""
        return np.copysign(1, strengths)

    def _admissible(self, letter: str, rows: Array) -> Array:
        """The nearest unit rows that the letter's factor may have."""
        return unit_rows(rows)

    def _solve(self, name: str, normal: Array, target: Array, nearby: Array | None = None) -> Array:
        return rowwise.solve(normal, target)

    def _is_long(self, letter: str, evaluation: Evaluation) -> bool:
        """Whether a matrix for each of its rows would cost much more than a pass."""
        entries = self.sizes[letter] * evaluation.point.shape[1] ** 2
        return entries > max(self.tensor.work // 8, ROW_MATRIX_ENTRIES)

    def _normals(self, name: str, factors: Factors, memo: Memo, mask: Mask) -> Array:
        letter = None if name == WEIGHTS else name
        normal = mask.normal_matrices(letter, self.symmetry, factors, memo)
        if mask is self.mask and self.coverage < 1:
            normal = normal * (self.seen.get(name, True) / self.coverage)
        if self._is_ridged:
            rows = [factors.get(other) for other in self.symmetry.spec]
            rowwise.diagonals(normal)[...] += self.ridge * self._overlaps(name, rows, factors)
        if letter and WEIGHTS in factors:
            normal = normal * (factors[WEIGHTS] * factors[WEIGHTS].mT)[..., None]
        return normal

    def _target(self, name: str, factors: Factors, memo: Memo) -> Array:
        def contract(letter: str) -> Array:
            key = ("target", letter, *(id(factors.get(other)) for other in self.letters))
            if self.linear != WEIGHTS or key not in memo:
                image = self.tensor.contract_but(letter, self.symmetry, factors, memo)
                memo[key] = dict(factors), image / (self.norms * self.coverage)
            return memo[key][1]

        return self._for_name(name, factors, contract)

    def _for_name(self, name: str, factors: Factors, contract: Callable[[str], Array]) -> Array:
        """A contraction by letter, extended to the weights, which only scale the rows."""
        if name == WEIGHTS:
            return np.vecdot(contract(self.letters[0]), factors[self.letters[0]])[..., None]
        return contract(name) * factors[WEIGHTS] if WEIGHTS in factors else contract(name)

    def _derivative(self, factors: Factors, directions: Factors) -> list[list[Array]]:
        """The model's derivative as a sum of models: one for each mode whose factor moves."""
        rows = rows_by_mode(self.symmetry, factors)
        moves = rows_by_mode(self.symmetry, factors | directions)
        if WEIGHTS in directions:
            return [moves]
        return [
            [*rows[:mode], moves[mode], *rows[mode + 1 :]]
            for mode, letter in enumerate(self.symmetry.spec)
            if letter in directions
        ]

    def _echo(self, models: list[list[Array]], factors: Factors) -> Callable[[str], Array]:
        """For any factor, the contraction of the masked sum of these models, with the ridge's."""
        masked = self.mask.apply([np.concatenate(own, axis=1) for own in zip(*models, strict=True)])
        memo: Memo = {}

        def contract(letter: str) -> Array:
            image = masked.contract_but(letter, self.symmetry, factors, memo) / self.coverage
            for rows in models if self._is_ridged else ():
                kept = rows[self.symmetry.modes[letter][0]]
                image += self.ridge * self._overlaps(letter, rows, factors) * kept
            return image

        return lambda name: self._for_name(name, factors, contract)

    def _overlaps(self, name: str, rows: Sequence[Array | None], factors: Factors) -> Array:
        """Each component's inner product with that of `rows`, but for the name's first mode."""
        kept, product = self.symmetry.spec.find(name), np.ones(1)
        for mode, (letter, own) in enumerate(zip(self.symmetry.spec, rows, strict=True)):
            if mode != kept and own is not None:
                product = product * np.vecdot(own, factors[letter])
        return product[..., None]
