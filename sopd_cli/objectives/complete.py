"""The objective for a tensor without gaps, where Gram matrices replace the model.

Let Aₗ be the factor of letter l, which occurs cₗ times, Gₗ = AₗAₗᵀ, and C the eliminated factor.
Write Γ for the Hadamard product of the Gₗ over all modes but C's, and Γ₋ₗ for that product with one
copy of Gₗ left out. With Mₗ the tensor contracted on every mode but one of l's,

    C = Γ⁻¹ M꜀,        ‖T − model‖² = ‖T‖² − 2⟨M꜀, C⟩ + ⟨Γ, CCᵀ⟩,
    ∇ₗ = cₗ (Nₗ Aₗ − Mₗ),   where Nₗ = Γ₋ₗ ∘ CCᵀ is the normal matrix of ALS.

For a direction V, put Xₗ = Aₗ Vₗᵀ. Keeping C optimal to first order moves it by
Ċ = −Γ⁻¹ (Σₗ cₗ Γ₋ₗ ∘ Xₗ) C, and then

    (JᵀJ V)ₗ = cₗ [Nₗ Vₗ + (Σₘ (cₘ − δₗₘ) Γ₋ₗ₋ₘ ∘ CCᵀ ∘ Xₘ + Γ₋ₗ ∘ CĊᵀ) Aₗ].

None of that touches the tensor. A ridge on the weights multiplies the diagonal of every Γ by
1 + ridge. The formula for the residual cancels, so a small one is computed from the entries.
"""

from functools import cache
from typing import Any

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import EPSILON, TINY, Array, Factors, inner, is_any
from sopd_cli.algebra.namespaces import namespace, vecdot
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS, Evaluation, Objective, Operator, rows_by_mode
from sopd_cli.tensors.base import Memo, Tensor

# The Gram formula is trusted while the squared residual is this share of the terms that cancel.
GRAM_FLOOR = 1e-9
LEAST_DAMPING = 16 * EPSILON


class CompleteObjective(Objective):
    def __init__(
        self,
        tensor: Tensor,
        symmetry: Symmetry,
        ridge: float = 0.0,
        norms: Array | None = None,
        linear: str | None = None,
    ) -> None:
        """For a compressed tensor, the `norms` of the whole make errors those of the whole."""
        super().__init__(tensor, symmetry, ridge, linear)
        if norms is not None:
            self.norms = np.maximum(norms, TINY)[:, None, None]
            lost = 1 - (tensor.norms / norms) ** 2
            self.lost = np.where(lost > 100 * EPSILON, lost, 0.0)

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        grams = _grams(factors)
        gamma = self._gamma(grams)
        contracted = self._contract(self.linear, factors, memo)
        linear = _solve_gram(gamma, contracted)
        linear_gram = linear @ linear.mT
        squared_weights = vecdot(gamma.diagonal(0, 1, 2), linear_gram.diagonal(0, 1, 2))
        squared_norm = self.norms[:, 0, 0] > TINY  # 1, but for a tensor of zeros
        squared_loss = squared_norm - 2 * inner(contracted, linear) + inner(gamma, linear_gram)
        squared_error = squared_loss
        if self.ridge:
            squared_error = squared_loss - self.ridge / (1 + self.ridge) * squared_weights
        if is_any(squared_error < GRAM_FLOOR * (1 + squared_weights)):
            squared_error = self._squared_error(factors | {self.linear: linear})
            squared_loss = squared_error + self.ridge / (1 + self.ridge) * squared_weights
        loss = np.sqrt(squared_loss)
        error = np.sqrt(squared_error) if self.ridge else loss
        if not slope:
            return Evaluation(point, linear, error, loss)
        factors[self.linear] = linear
        gradients, normals = {}, {}
        for letter in self.letters:
            normals[letter] = normal = self._gamma(grams, letter) * linear_gram
            gradients[letter] = normal @ factors[letter] - self._contract(letter, factors, memo)
            if (count := self.symmetry.counts[letter]) > 1:
                gradients[letter], normals[letter] = count * gradients[letter], count * normal
        return Evaluation(point, linear, error, loss, self.pack(gradients), normals)

    def best_factor(self, letter: str, factors: Factors, memo: Memo) -> Array:
        others = {name: rows for name, rows in factors.items() if name != letter}
        return _solve_gram(self._gamma(_grams(others)), self._contract(letter, factors, memo))

    def diagonal(self, evaluation: Evaluation) -> Array:
        diagonal = np.empty_like(evaluation.point)
        for letter, span in self.spans.items():
            diagonal[..., span] = evaluation.normals[letter].diagonal(0, 1, 2)[..., None]
        return diagonal

    def preconditioner(self, evaluation: Evaluation, damping: Array | None = None) -> Operator:
        shift = 1e-12 if damping is None else damping[:, None, None] + 1e-12
        inverses = {letter: invert_gram(own, shift) for letter, own in evaluation.normals.items()}
        return lambda vector: self.pack(
            {letter: inverses[letter] @ vector[..., span] for letter, span in self.spans.items()}
        )

    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        factors, linear = self.unpack(evaluation.point), evaluation.linear
        grams, linear_gram, counts = _grams(factors), linear @ linear.mT, self.symmetry.counts
        inverse = invert_gram(self._gamma(grams), 1e-12)
        reduced = {name: counts[name] * self._gamma(grams, name) for name in factors}
        couplings = {
            (name, other): counts[name] * pairs * self._gamma(grams, name, other) * linear_gram
            for name in factors
            for other in factors
            if (pairs := counts[other] - (name == other))
        }
        is_thin = linear.shape[2] < linear.shape[1]

        def product(vector: Array) -> Array:
            directions = self.unpack(vector)
            crossed = {name: factors[name] @ directions[name].mT for name in factors}
            first, *rest = (reduced[name] * crossed[name] for name in factors)
            change = sum(rest, first)
            if is_thin:
                following = linear @ (inverse @ (change @ linear)).mT
            else:
                following = linear_gram @ (inverse @ change).mT
            blocks = {}
            for name in factors:
                mixing = reduced[name] * following
                for other in factors:
                    if (name, other) in couplings:
                        mixing -= couplings[name, other] * crossed[other]
                blocks[name] = evaluation.normals[name] @ directions[name] - mixing @ factors[name]
            return self.pack(blocks)

        return product

    def _gamma(self, grams: Factors, *left_out: str) -> Array:
        """The Hadamard product of Gram matrices over modes, less one copy per letter left out."""
        terms = [
            gram
            for name, gram in grams.items()
            for _ in range(self.symmetry.counts.get(name, 1) - left_out.count(name))
        ]
        if self.ridge or not terms:
            terms.append(1 + self.ridge * _identity(next(iter(grams.values()))))
        product = terms[0]
        for term in terms[1:]:
            product = product * term
        return product

    def _contract(self, name: str, factors: Factors, memo: Memo) -> Array:
        letter = self.letters[0] if name == WEIGHTS else name
        if self.linear != WEIGHTS:
            return self.tensor.contract_but(letter, self.symmetry, factors, memo) / self.norms
        # The weights only scale the rows, so one contraction serves them and the first letter.
        key = (WEIGHTS, letter, *(id(factors[shared]) for shared in self.letters))
        if key not in memo:
            rows = self.tensor.contract_but(letter, self.symmetry, factors, memo) / self.norms
            memo[key] = dict(factors), rows
        rows = memo[key][1]
        if name == WEIGHTS:
            return vecdot(rows, factors[letter])[..., None]
        return rows * factors[WEIGHTS]

    def _squared_error(self, factors: Factors) -> Array:
        first, *rest = rows_by_mode(self.symmetry, factors)
        squares = self.tensor.residual_squares([first * self.norms, *rest])
        return (np.sqrt(squares) / self.norms[:, 0, 0]) ** 2 + self.lost


def _grams(factors: Factors) -> Factors:
    return {name: rows @ rows.mT for name, rows in factors.items()}


def _identity(like: Array) -> Array:
    return _eye(namespace(like), like.shape[-1])


@cache
def _eye(xp: Any, rank: int) -> Array:
    return xp.eye(rank)


def invert_gram(normal: Array, damping: Array | float = LEAST_DAMPING) -> Array:
    return batched.inv(_damped(normal, damping))


def _solve_gram(normal: Array, targets: Array) -> Array:
    """Unlike a product with the inverse, this stays accurate where the rank is overstated."""
    return batched.solve(_damped(normal, LEAST_DAMPING), targets)


def _damped(normal: Array, damping: Array | float) -> Array:
    """The matrix with its diagonal raised, so that equal or zero rows don't make it singular."""
    return normal + (damping * normal + 1e-100) * _identity(normal)


def rounding(error: Array) -> Array:
    """How far rounding may move the square of this error."""
    return 8 * EPSILON * np.where(error < GRAM_FLOOR**0.5, error, 1.0)
