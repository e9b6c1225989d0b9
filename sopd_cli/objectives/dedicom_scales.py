"""DEDICOM's scales for a fixed factor A and relations R: one small problem per slice.

A slice's squared error is quadratic in its core C = ddᵀ ∘ R. The pull on the core is
P = Aᵀ (model − X) A over the observed entries, and without gaps P = G C G − AᵀXA, for G = AᵀA. So
between any two cores the squared error changes by exactly ⟨C′ − C, P′ + P⟩, in which nothing large
cancels. With S = P ∘ R + (P ∘ R)ᵀ, half of it has the gradient S d and the Hessian JᵀJ + S.
"""

from typing import NamedTuple, Self

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, Array, Factors
from sopd_cli.algebra.multilinear import multilinear, on_modes
from sopd_cli.objectives.dedicom import (
    ACTORS,
    RELATIONS,
    SCALES,
    DedicomObjective,
    scale_normals,
    slice_cores,
)


class Slices(NamedTuple):
    """The last axis runs over the slices."""

    scales: Array  # (fits, rank, slices)
    cores: Array  # (fits, rank, rank, slices)
    pulls: Array
    explained: Array  # (fits, slices): the squared error that the model removes

    @property
    def error(self) -> Array:
        return np.sqrt(np.maximum(1 - self.explained.sum(axis=1), EPSILON))

    @property
    def loss(self) -> Array:
        return self.error


class ScalesObjective:
    def __init__(self, whole: DedicomObjective, model: Factors) -> None:
        """`model` is a single fit."""
        self.whole, self.model, self.is_bounded = whole, model, whole.lowest is not None
        tensor, actors = whole.tensor, model[ACTORS]
        self.gram, self.relations = actors @ actors.mT, model[RELATIONS]
        projected = tensor.project(on_modes(actors, whole.pair, len(tensor.shape)))
        self.targets = np.ascontiguousarray(whole.as_slices(projected)) / whole.norm
        self.energies = tensor.slice_energies(whole.others[0]) / whole.norm**2

    def select(self, members: Array) -> Self:
        return self

    def images(self, cores: Array) -> Array:
        """The pulls of these cores on themselves, as if there were no gaps."""
        return multilinear(cores, [self.gram, self.gram])

    def evaluate(self, scales: Array) -> Slices:
        cores, whole = slice_cores(self.relations, scales), self.whole
        if whole.tensor.has_gaps:
            actors = self.model[ACTORS].repeat(len(scales), axis=0)
            form = whole.form(self.model | {ACTORS: actors, SCALES: scales})
            pulls = whole.as_slices(whole.measure(*form)[1].core)
        else:
            pulls = self.images(cores) - self.targets
        return Slices(scales, cores, pulls, by_slice(cores, self.targets - pulls))

    def curvatures(self, at: Slices) -> tuple[Array, Array]:
        """JᵀJ and S. With gaps, JᵀJ is that of a complete slice, times the observed share."""
        normals = scale_normals(self.gram, self.relations, at.scales)
        weighted = at.pulls * self.relations[..., None]
        return normals * self.whole.coverages[SCALES], weighted + weighted.swapaxes(1, 2)


def by_slice(left: Array, right: Array) -> Array:
    """The inner products of two sets of cores, (fits, slices)."""
    return np.einsum("fpqk,fpqk->fk", left, right)
