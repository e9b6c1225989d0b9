"""A small stand-in for the tensor, on which starts race.

The actors are compressed onto their leading subspace. That would lose a bound at zero, so for a
non-negative model the actors that point the same way in the subspace are pooled instead. The pools
have no members in common, so they make a basis that is both orthonormal and non-negative, and a
non-negative model of the pools is one of the actors.

Many slices are sampled in proportion to their energy, and weighted to stand for the rest. Given the
factor and the relations, every slice's scales can be found on their own.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, unit_rows
from sopd_cli.algebra.multilinear import fibres, multilinear, on_modes
from sopd_cli.models.dedicom import starts
from sopd_cli.objectives.dedicom import ACTORS, RELATIONS, SCALES, DedicomObjective
from sopd_cli.tensors.dense import DenseTensor

SMALL_WORK = 2_000_000  # in one start's pass; up to here, the race respects gaps and bounds exactly
POOLS, POOLING_STEPS = 3, 4  # per vector of the subspace
FEW_SLICES, SLICES_PER_RELATION = 200, 8


class Arena:
    """`objective` is the whole one where nothing shrinks. `space` is the subspace, in its terms."""

    def __init__(self, whole: DedicomObjective, space: Array) -> None:
        self.whole, self.objective, self.space = whole, whole, space
        self._basis: Array | None = None
        self._all_slices: DedicomObjective | None = None
        tensor, (_, size, actors), is_bounded = whole.tensor, space.shape, whole.lowest is not None
        if (tensor.has_gaps or is_bounded) and tensor.work * whole.rank <= SMALL_WORK:
            return
        if actors > (2 * POOLS * size if is_bounded else size):
            self._compress(is_bounded)
        wanted = max(FEW_SLICES, SLICES_PER_RELATION * whole.rank**2)
        if whole.slices > 2 * wanted and tensor.norms[0]:
            self._all_slices = self.objective
            self.objective = self._on(_sampled_slices(self.objective, wanted))

    def lift(self, unknowns: Factors, owners: Array | None = None) -> Factors:
        """Models of the arena as models of the whole tensor."""
        if self.objective is self.whole:
            return unknowns
        if self._all_slices is not None:
            unknowns = unknowns | {SCALES: starts.scales_for(self._all_slices, unknowns)}
        if self._all_slices is not self.whole:  # it saw gaps as zeros
            unknowns = unknowns | {RELATIONS: unknowns[RELATIONS] / self.whole.tensor.coverage}
        actors = unknowns[ACTORS]
        return unknowns | {ACTORS: actors if self._basis is None else actors @ self._basis}

    def _compress(self, is_bounded: bool) -> None:
        whole, space = self.whole, self.space
        order = whole.symmetry.order
        core = whole.tensor.project(on_modes(space, whole.pair, order))
        self._basis, self.space = space, np.eye(space.shape[1])[None]
        if is_bounded:
            sides = [fibres(core, mode) for mode in whole.pair]
            strengths = np.sqrt(np.add(*(np.vecdot(side, side)[0] for side in sides)))
            self._basis = _pools(space[0] * strengths[:, None], POOLS * len(strengths))[None]
            self.space = space @ self._basis.mT
            core = multilinear(core, on_modes(self.space.mT, whole.pair, order))
        self.objective = self._on(core)

    def _on(self, entries: Array) -> DedicomObjective:
        whole, tensor = self.whole, DenseTensor(np.ascontiguousarray(entries))
        is_bounded = whole.lowest is not None
        return DedicomObjective(
            tensor, whole.symmetry, whole.rank, whole.norm, nonnegative=is_bounded
        )


def _pools(profiles: Array, count: int) -> Array:
    """Rows that each hold the lengths of some like columns, by k-means on their directions."""
    directions, lengths = unit_rows(profiles.T), np.linalg.norm(profiles, axis=0)
    centres, missed = [], lengths**2
    for _ in range(count):  # each from the actor that those before it serve worst
        centres.append(directions[missed.argmax()])
        missed = np.minimum(missed, lengths**2 - np.maximum(centres[-1] @ profiles, 0) ** 2)
    means = np.array(centres)
    for _ in range(POOLING_STEPS):
        parts = means @ profiles
        pools = np.maximum(parts, 0) * (parts.argmax(axis=0) == np.arange(count)[:, None])
        means = unit_rows(pools @ profiles.T)
    return unit_rows(pools)


def _sampled_slices(objective: DedicomObjective, count: int) -> Array:
    """Evenly spaced along the slices' running energy. Together they keep the tensor's norm."""
    tensor, (mode,) = objective.tensor, objective.others
    energies = tensor.slice_energies(mode)[0]
    running = np.cumsum(energies)
    marks = (np.arange(count) + 0.5) * running[-1] / count
    places, repeats = np.unique(np.searchsorted(running, marks), return_counts=True)
    weights = np.sqrt(repeats * running[-1] / count / (energies[places] + TINY))
    slices = np.moveaxis(tensor.as_stack().take(places, axis=mode + 1), mode + 1, -1)
    return np.moveaxis(slices * weights, -1, mode + 1)
