"""What the observed entries say of one Tucker fit.

It convinces if what is left offers much less than every direction of the model, and none of those
hides in the gaps. A slice's *leverage* is the share of its own direction that the model's subspace
holds. Near 1, the slice has a direction to itself, and is free to take any values in its gaps.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.models.drowning import drowned_energy, zeros_outweigh
from sopd_cli.models.problem import Problem
from sopd_cli.models.tucker.doubt import is_doubtful
from sopd_cli.models.tucker.gaps.starts import SCARCE, Starts
from sopd_cli.models.tucker.outcome import orthonormalised
from sopd_cli.objectives.tucker import CORE, TuckerObjective, weakest_energy
from sopd_cli.solvers.loop import Fits
from sopd_cli.tensors.incomplete import MaskedTensor
from sopd_cli.tensors.misfit import misfit

CHEAP_RACE = 100_000  # entries
SPIKE = 0.2  # of its mean over the slices, below which 1 − leverage calls for such a race
SPREAD = 0.05  # the most that one fibre may hold of a direction, times the missing share


class Scrutiny:
    def __init__(self, problem: Problem, fit: Fits, goal: float) -> None:
        self.given, self.tensor, self.symmetry = problem.given, problem.tensor, problem.symmetry
        self.fit, self.is_exact = fit, bool(fit.error[0] <= goal)
        self.model = orthonormalised(self.symmetry, fit.factors)

    def is_convincing(self) -> bool:
        if self.is_exact or not self.is_modest():
            return self.is_exact
        weakest = weakest_energy(self.model[CORE], range(self.symmetry.order))[0]
        if self.fit.error[0] ** 2 < weakest * self.tensor.coverage:
            return True
        return not self.fit.is_unfinished[0] and self._has_no_rival()

    def is_modest(self) -> bool:
        """Whether no part of the model seems to hide in the gaps."""
        if np.linalg.norm(self.model[CORE]) ** 2 * self.tensor.coverage > 2:
            return False
        rests = (1 - self._leverages(letter) for letter in self.symmetry.letters)
        has_spike = any(own.min() + 1e-9 < SPIKE * own.mean() for own in rests)
        return self.tensor.work > CHEAP_RACE or not has_spike

    def suits_refilling(self) -> bool:
        """Whether a race would be dear, and the gaps hide as much of the model as chance would."""
        if self.tensor.work <= CHEAP_RACE or self.fit.is_unfinished[0] or not self.is_modest():
            return False
        peaks = sorted(self._leverages(letter).max() for letter in self.symmetry.spec)
        return bool(peaks[0] * peaks[1] * (1 - self.tensor.coverage) < SPREAD)

    def may_be_drowned(self, starts: Starts) -> bool:
        """Whether a direction is faint beside the noise that zeros in the gaps make."""
        tensor, symmetry = self.tensor, self.symmetry
        if self.is_exact or starts.is_clear or not zeros_outweigh(tensor, self.fit.error[0]):
            return False
        core = starts.tensor.project([self.model[letter] for letter in symmetry.spec])
        weakest = weakest_energy(core / tensor.norms[0], range(symmetry.order))[0]
        return bool(weakest / tensor.coverage < drowned_energy(tensor, symmetry))

    def _has_no_rival(self) -> bool:
        """`doubt` on the misfit, in which a direction shows with the observed share of its size."""
        given, model = self.given, self.model
        if given.coverage < SCARCE or not isinstance(given, MaskedTensor):
            return False
        core = model[CORE] * given.norms[0]
        residual = misfit(given, core, [model[letter] for letter in self.symmetry.spec])
        ranks = {letter: model[letter].shape[1] for letter in self.symmetry.letters}
        objective = TuckerObjective(residual, self.symmetry, ranks, given.norms)
        shown = self.fit._replace(factors=model | {CORE: core * given.coverage})
        return not is_doubtful(objective, shown)[0]

    def _leverages(self, letter: str) -> Array:
        return np.vecdot(self.model[letter].mT, self.model[letter].mT)
