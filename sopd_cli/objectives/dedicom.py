"""The DEDICOM problem: each slice Xₖ ≈ A Dₖ R Dₖ Aᵀ, with diagonal Dₖ.

It has Tucker form, with A on both modes of actors and the core Cₖ = dₖdₖᵀ ∘ R. So with Pₖ the pull
on Cₖ, the gradient is Σₖ Pₖ ∘ dₖdₖᵀ for R, and (Pₖ ∘ R + (Pₖ ∘ R)ᵀ) dₖ for dₖ. An evaluation takes
the products XₖA and XₖᵀA, and never forms a slice of the model.

Put G = AᵀA, F = RDₖ and H = DₖR. The normal matrix of dₖ is

    G ∘ (FGFᵀ + HᵀGH) + FG ∘ GH + (FG ∘ GH)ᵀ.

That of R is Σₖ DₖGDₖ ⊗ DₖGDₖ. It is approximated by one Kronecker product with the same diagonal.
"""

import numpy as np

from sopd_cli.algebra import rowwise
from sopd_cli.algebra.arrays import TINY, Array, Factors
from sopd_cli.algebra.multilinear import mode_product
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.tucker_form import Bases, Pulls, TuckerForm
from sopd_cli.tensors.base import Tensor

ACTORS, RELATIONS, SCALES = "actors", "relations", "scales"
DAMPING = 1e-6
SCALE_DAMPING = 1e-3  # of the mean slice's curvature, since a slice's own vanishes with its scales


class DedicomObjective(TuckerForm):
    """The unknowns are actors (rank, size), relations (rank, rank) and scales (rank, slices)."""

    def __init__(
        self,
        tensor: Tensor,
        symmetry: Symmetry,
        rank: int,
        norm: float | None = None,
        *,
        nonnegative: bool = False,
    ) -> None:
        self.symmetry, self.rank = symmetry, rank
        self.lowest = 0.0 if nonnegative else None
        self.pair = symmetry.modes[symmetry.shared[0]]
        self.others = tuple(mode for mode in range(symmetry.order) if mode not in self.pair)
        self.slices = slices = tensor.shape[self.others[0]] if self.others else 1
        size = tensor.shape[self.pair[0]]
        shapes: dict = {ACTORS: (rank, size), RELATIONS: (rank, rank), SCALES: (rank, slices)}
        super().__init__(tensor, shapes, norm)
        self.coverages = {ACTORS: self.coverage(self.pair), SCALES: self.coverage(self.others)}

    def form(self, unknowns: Factors) -> tuple[Array, Bases]:
        return dedicom_form(unknowns, self.symmetry)

    def as_slices(self, core: Array) -> Array:
        """(fits, rank, rank, slices), from a core whose modes are in the tensor's order."""
        return np.moveaxis(core, self.others[0] + 1, -1) if self.others else core[..., None]

    def slopes(self, unknowns: Factors, pulls: Pulls) -> Factors:
        scales, on_slices = unknowns[SCALES], self.as_slices(pulls.core)
        weighted = on_slices * unknowns[RELATIONS][..., None]
        return {
            ACTORS: pulls.bases[self.pair[0]] + pulls.bases[self.pair[1]],
            RELATIONS: np.vecdot(on_slices * scales[:, None], scales[:, :, None]),
            SCALES: rowwise.multiply(weighted + weighted.swapaxes(1, 2), scales),
        }

    def normals(self, unknowns: Factors, by_mode: dict[int, Array]) -> Factors:
        actors, scales = unknowns[ACTORS], unknowns[SCALES]
        gram = actors @ actors.mT
        by_actors = by_mode[self.pair[0]] + by_mode[self.pair[1]]
        by_scales = scale_normals(gram, unknowns[RELATIONS], scales)
        diagonal = rowwise.diagonals(by_scales)
        diagonal += SCALE_DAMPING * diagonal.mean(axis=2, keepdims=True)
        energies = scales**2 * gram.diagonal(0, 1, 2)[..., None]
        spread = energies @ energies.mT * self.tensor.coverage
        return {
            ACTORS: rowwise.regularised(by_actors[..., None], DAMPING),
            SCALES: rowwise.regularised(by_scales, DAMPING),
            RELATIONS: spread + DAMPING * spread.mean(axis=(1, 2), keepdims=True) + TINY,
            "overlap": gram * (scales @ scales.mT),
        }

    def evaluate(self, point: Array) -> Evaluation:
        return super().evaluate(point if self.lowest is None else np.maximum(point, self.lowest))

    def diagonal(self, evaluation: Evaluation) -> Array:
        normals, parts = evaluation.normals, self.factors(evaluation)
        diagonals = {
            name: np.broadcast_to(rowwise.diagonals(normals[name]) * share, parts[name].shape)
            for name, share in self.coverages.items()
        }
        return self.blocks.pack(diagonals | {RELATIONS: normals[RELATIONS]})

    def is_free(self, evaluation: Evaluation) -> Array:
        """Which entries a Newton step in them alone would leave above zero."""
        return evaluation.gradient <= self.diagonal(evaluation) * evaluation.point

    def preconditioner(self, evaluation: Evaluation) -> Operator:
        normals = dict(evaluation.normals)
        is_free = None if self.lowest is None else self.is_free(evaluation)
        if is_free is not None:
            parts = self.blocks.unpack(is_free)
            normals |= {
                name: rowwise.restricted(normals[name], parts[name]) for name in self.coverages
            }
        inverses = {name: rowwise.inverse(normals[name].copy()) for name in self.coverages}
        lengths = np.sqrt(normals["overlap"].diagonal(0, 1, 2) + TINY)
        cosines = normals["overlap"] / lengths[:, None] / lengths[..., None]
        damped = (cosines + DAMPING * np.eye(self.rank))[..., None]
        apart = rowwise.invert(rowwise.regularised(damped))[..., 0]
        spread = np.sqrt(normals[RELATIONS])

        def apply(vector: Array) -> Array:
            parts = self.blocks.unpack(vector if is_free is None else vector * is_free)
            for name, share in self.coverages.items():
                parts[name] = inverses[name](parts[name]) / share
            parts[RELATIONS] = apart @ (parts[RELATIONS] / spread) @ apart / spread
            return self.blocks.pack(parts) if is_free is None else self.blocks.pack(parts) * is_free

        return apply


def slice_cores(relations: Array, scales: Array) -> Array:
    """dₖdₖᵀ ∘ R, (fits, rank, rank, slices)."""
    return scales[:, :, None] * relations[..., None] * scales[:, None]


def dedicom_form(unknowns: Factors, symmetry: Symmetry) -> tuple[Array, Bases]:
    slices = slice_cores(unknowns[RELATIONS], unknowns[SCALES])
    bases = [unknowns[ACTORS] if letter in symmetry.shared else None for letter in symmetry.spec]
    if not symmetry.unshared:
        return slices[..., 0], bases
    return np.moveaxis(slices, -1, symmetry.spec.index(symmetry.unshared[0]) + 1), bases


def term_sizes(unknowns: Factors) -> Array:
    """The norm of each relation's own part of the model, (fits, rank, rank)."""
    energies = unknowns[SCALES] ** 2 * np.vecdot(unknowns[ACTORS], unknowns[ACTORS])[..., None]
    return np.abs(unknowns[RELATIONS]) * np.sqrt(energies @ energies.mT)


def scale_normals(gram: Array, relations: Array, scales: Array) -> Array:
    """(fits, rank, rank, slices). The slices stay last, so that each product runs over them all."""

    def around_scales(left: Array, right: Array) -> Array:
        return (left[:, :, None] * right.mT[:, None]) @ scales[:, None]

    forward, backward = around_scales(relations, gram), around_scales(gram, relations)
    normals = mode_product(forward * scales[:, None], relations, 1)
    normals += mode_product(backward * scales[:, :, None], relations.mT, 0)
    normals *= gram[..., None]
    forward *= backward
    normals += forward
    normals += forward.swapaxes(1, 2)
    return normals
