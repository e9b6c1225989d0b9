"""Newton's method for a Tucker model, on one Grassmann manifold per letter, in a trust region.

The function is ½ error² = ½ − ½‖C‖², for a tensor of unit norm. Take a letter with factor U that
occurs c times, unfold Y and C = UY along its mode, and put N = CCᵀ and Π = I − UᵀU. A tangent V has
rows orthogonal to U's, and

    gradient = −c · CYᵀ Π,        Hessian · V = c · (NV − (ĊYᵀ + CẎᵀ) Π),

where Ẏ sums, over the other modes, the projection with that mode's V in place of its U, and
Ċ = VY + UẎ. Each term of Ẏ comes from the tensor projected on all modes but two, so once those are
held, a product with the Hessian takes no pass.

A step minimises the quadratic model by conjugate gradients, preconditioned by cN, and stops at the
edge of the trust region in that norm (Steihaug), also along negative curvature. The new factor is
U + V, orthonormalised. The solve tightens with the gradient, so convergence is superlinear.
"""

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import TINY, Array, Factors, inner
from sopd_cli.algebra.blocks import Blocks
from sopd_cli.algebra.multilinear import orthonormal_rows
from sopd_cli.algebra.products import unfold
from sopd_cli.algebra.trees import prefer
from sopd_cli.objectives.complete import rounding
from sopd_cli.objectives.tucker import Subspaces, TuckerObjective
from sopd_cli.solvers.gauss_newton import conjugate_gradients
from sopd_cli.solvers.hooi import TuckerMethod, TuckerState
from sopd_cli.solvers.method import State
from sopd_cli.tensors.partial import OpenPair

UNSEEN = 100  # times what a solve's residual shows, which flat directions may still gain
RIDGE = 1e-12  # of N's trace, for rows that the core doesn't use


class GrassmannNewton(TuckerMethod):
    name = "newton"

    def __init__(self, tol: float = 0.0) -> None:
        """No solve goes on for a gain far below `tol`."""
        self.tol = tol

    def first_memory(self, at: Subspaces) -> Array:
        """The radius is a change of the model, so it starts below both model and residual."""
        return at.error * np.sqrt(np.abs(1 - at.error**2)) / 4 + TINY

    def step(self, objective: TuckerObjective, state: TuckerState) -> TuckerState:
        old, radius = state.at, state.memory
        model = QuadraticModel(objective, old)
        step = model.best_step(radius, self.tol)
        predicted = -inner(step, 2 * model.gradient + model.hessian(step))  # in error²
        moves = model.blocks.unpack(step)
        trial = objective.evaluate(
            {letter: orthonormal_rows(rows + moves[letter]) for letter, rows in old.factors.items()}
        )
        noise = 4 * rounding(old.error)  # a step too small to measure is taken on trust
        ratio = (old.error**2 - trial.error**2 + noise) / (predicted + noise)
        length = np.sqrt(inner(step, model.metric(step)))
        radius = np.where(ratio > 0.75, np.maximum(radius, 2 * length), radius)
        radius = np.where(ratio >= 0.25, radius, length / 3)
        gain = np.abs(predicted) / (2 * old.error**2 + TINY)
        return State(prefer(ratio > 0, trial, old), gain, radius)


class QuadraticModel:
    """The gradient and the Hessian at one point, on tangents packed by `blocks`."""

    def __init__(self, objective: TuckerObjective, at: Subspaces) -> None:
        self.objective, self.factors, self.error = objective, at.factors, at.error
        self.blocks = Blocks({letter: rows.shape[1:] for letter, rows in at.factors.items()})
        spec = objective.symmetry.spec
        self.bases = [at.factors[letter] for letter in spec]
        pairs = {
            frozenset((kept, mode))
            for kept in objective.kept.values()
            for mode in range(len(spec))
            if mode != kept
        }
        self.partials = {pair: OpenPair(objective.tensor, self._bases_but(pair)) for pair in pairs}
        self.opened, self.cores, self.normals, slopes = {}, {}, {}, {}
        for letter, rows in at.factors.items():
            other = 0 if objective.kept[letter] else 1
            self.opened[letter] = opened = self._opened(letter, other, self.bases[other])
            self.cores[letter] = core = objective.symmetry.counts[letter] * (rows @ opened)
            self.normals[letter] = core @ (rows @ opened).mT
            slopes[letter] = -core @ opened.mT
        self.gradient = self._tangent(self.blocks.unpack(self._tangent(slopes)))  # it cancels
        self.metrics = {letter: batched.ridged(own, RIDGE) for letter, own in self.normals.items()}

    def hessian(self, vector: Array) -> Array:
        moves, spec, images = self.blocks.unpack(vector), self.objective.symmetry.spec, {}
        for letter, rows in self.factors.items():
            kept, opened = self.objective.kept[letter], self.opened[letter]
            first, *rest = (
                self._opened(letter, mode, moves[name])
                for mode, name in enumerate(spec)
                if mode != kept
            )
            change = sum(rest, first)
            core_change = spec.count(letter) * (moves[letter] @ opened + rows @ change)
            pull = core_change @ opened.mT + self.cores[letter] @ change.mT
            images[letter] = self.normals[letter] @ moves[letter] - pull
        return self._tangent(images)

    def metric(self, vector: Array) -> Array:
        return self._times(self.metrics, vector)

    def best_step(self, radius: Array, tol: float) -> Array:
        inverses = {letter: batched.inv(metric) for letter, metric in self.metrics.items()}

        def room(step: Array, direction: Array) -> Array:
            weighted = self.metric(direction)
            along, square = inner(step, weighted), inner(direction, weighted) + TINY
            left = np.maximum(radius**2 - inner(step, self.metric(step)), 0)
            return (np.sqrt(along**2 + square * left) - along) / square

        slope = np.sqrt(inner(self.gradient, self._times(inverses, self.gradient)))
        superlinear = np.clip(np.sqrt(slope / (self.error + TINY)), 1e-4, 0.1)
        enough = np.fmin(np.sqrt(tol / UNSEEN) * self.error / (slope + TINY), 0.5)
        return conjugate_gradients(
            self.hessian,
            lambda vector: self._times(inverses, vector),
            -self.gradient,
            np.fmax(superlinear, enough),
            room=room,
        )

    def _bases_but(self, kept: frozenset[int]) -> list[Array | None]:
        return [None if mode in kept else rows for mode, rows in enumerate(self.bases)]

    def _opened(self, letter: str, mode: int, rows: Array) -> Array:
        """The letter's unfolded Y, of the tensor at unit norm, with these rows for another mode."""
        kept = self.objective.kept[letter]
        stack = self.partials[frozenset((kept, mode))].along(mode, rows)
        return unfold(stack, [kept]) / self.objective.norms[:, None, None]

    def _tangent(self, moves: Factors) -> Array:
        along = {name: (moves[name] @ rows.mT) @ rows for name, rows in self.factors.items()}
        return self.blocks.pack({name: moves[name] - along[name] for name in along})

    def _times(self, matrices: Factors, vector: Array) -> Array:
        moves = self.blocks.unpack(vector)
        return self.blocks.pack({letter: matrices[letter] @ moves[letter] for letter in moves})
