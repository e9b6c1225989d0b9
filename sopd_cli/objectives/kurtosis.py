"""The sum of the sources' absolute kurtoses, as a loss to minimise over orthonormal rows.

For a unit row q, κ = C(q, q, q, q) is both the kurtosis of that source and its least-squares
weight, so least squares maximises Σκ². That lets the most peaked sources, whose sample kurtosis is
the least certain, decide how each pair is turned. Maximising S = Σ|κ| weighs both of a pair alike:

    loss² = 1 / (1 + S),     ∇ᵣ ½loss² = −2 loss⁴ sign(κᵣ) C(q, q, q, ·),

and the curvature of row r is 2 loss⁴ |κᵣ|. The error remains that of the least-squares model.
"""

import numpy as np

from sopd_cli.algebra.arrays import TINY, Array, Factors, inner
from sopd_cli.objectives.base import Evaluation
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.tensors.base import Memo


class KurtosisObjective(CompleteObjective):
    """For `OrthogonalObjective` to wrap, on the fourth cumulant of white signals."""

    def _evaluate(self, point: Array, factors: Factors, memo: Memo, slope: bool) -> Evaluation:
        (letter,) = self.letters
        contracted = self.tensor.contract_but(letter, self.symmetry, factors, memo)
        kurtoses = np.vecdot(contracted, point)[..., None]
        loss = (1 + np.abs(kurtoses).sum(axis=(1, 2))) ** -0.5
        residual = self.tensor.residual_squares([point * kurtoses, point, point, point])
        # The residual is orthogonal to the model, so this needs no norm, which may be an estimate.
        error = np.sqrt(residual / (residual + inner(kurtoses, kurtoses) + TINY))
        scale = 2 * loss[:, None, None] ** 4
        gradient = -scale * np.sign(kurtoses) * contracted
        normals = {letter: scale * np.abs(kurtoses) * np.eye(point.shape[1])}
        return Evaluation(point, kurtoses / self.norms, error, loss, gradient, normals)
