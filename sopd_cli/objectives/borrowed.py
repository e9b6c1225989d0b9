"""The objective for a tensor with gaps, with the curvature of a complete one.

Where the observed entries are many, JᵀJ is close to its mean over masks. If the chance of an entry
is a product of one share qₘ per mode, that mean is the complete tensor's JᵀJ for the factors
Aₘ √qₘ, whose products need only Gram matrices. With the true gradient, Gauss-Newton on it still
ends at a true optimum, in a small part of the passes of L-BFGS.
"""

from functools import cached_property

import numpy as np

from sopd_cli.algebra import batched
from sopd_cli.algebra.arrays import Factors
from sopd_cli.objectives.base import Evaluation, Operator
from sopd_cli.objectives.complete import CompleteObjective, invert_gram
from sopd_cli.objectives.incomplete import IncompleteObjective


class BorrowedCurvature(IncompleteObjective):
    def gauss_newton(self, evaluation: Evaluation) -> Operator:
        factors, counts = self._weighted(self.factors(evaluation)), self.symmetry.counts
        normals = {
            name: counts[name] * self._normals(name, factors, {}, self.full_mask)[..., 0]
            for name in self.letters
        }
        at = evaluation._replace(point=self.pack(factors), linear=factors[self.linear])
        complete = CompleteObjective(self.tensor, self.symmetry, self.ridge)
        product, roots = complete.gauss_newton(at._replace(normals=normals)), self.pack(self._roots)
        return lambda vector: roots * product(roots * vector)

    def mismatch(self, factors: Factors) -> float:
        """By what share the gaps change the energy of any mixture of these terms, beyond that."""
        true = self.mask.normal_matrices(None, self.symmetry, factors, {})[..., 0] / self.coverage
        mean = self.full_mask.normal_matrices(None, self.symmetry, self._weighted(factors), {})
        return float(np.abs(batched.eigvals(invert_gram(mean[..., 0]) @ true) - 1).max())

    def _weighted(self, factors: Factors) -> Factors:
        return {name: rows * self._roots.get(name, 1) for name, rows in factors.items()}

    @cached_property
    def _roots(self) -> Factors:
        return {
            letter: np.sqrt(self.mask.relative_coverage(modes[0]))
            for letter, modes in self.symmetry.modes.items()
        }
