"""The scalar products where some dissimilarities are missing.

They are centred on the known pairs alone (`tensors.centred`). A subject's norm is unknown too, so
it is first taken from those pairs, and then from a fitted model with its residual, which is
orthogonal to it. Exact data thus gets the weights that it would have without gaps.
"""

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.models.problem import Problem, labels_by_letter
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.tensors.centred import CentredTensor, CentringMask
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_dense

SYMMETRY = parse_symmetry("iik")


class Gaps:
    def __init__(self, judgements: Judgements) -> None:
        """It takes over the judgements' values."""
        values, self.is_unscaled = judgements.values, judgements.settings.unscaled
        observed = ~np.isnan(values)
        self.mask = CentringMask(observed)
        products = self.mask.centre(np.nan_to_num(values, copy=False)[None])
        squares = np.einsum("fijk,fijk->k", products, products) / observed.mean(axis=(0, 1))
        products *= -judgements.unit / 2 if self.is_unscaled else -_normalising(squares)
        tensor = CentredTensor(open_dense(products), self.mask)
        labels = labels_by_letter(Data(values, labels=judgements.labels), SYMMETRY)
        self.problem = Problem(tensor, tensor, SYMMETRY, labels, judgements.warnings)

    def filled_in(self, space: Array) -> tuple[Problem, Factors]:
        """The problem at the scales that the best model in this space implies, and that model."""
        space = space - space.mean(axis=2, keepdims=True)  # distances leave the origin open
        problem, objective = self.problem, objective_of(self.problem)
        weights = objective.best_factor("k", {"i": space}, {}) * objective.norms
        if not self.is_unscaled:
            squares = problem.tensor.residual_squares([space, space, weights], 2)
            squares += np.sum(weights * ((space @ space.mT) ** 2 @ weights), axis=1)
            scales = _normalising(squares[0])
            tensor = CentredTensor(open_dense(problem.tensor.as_stack() * scales), self.mask)
            problem, weights = problem._replace(tensor=tensor, given=tensor), weights * scales
        return problem, {"i": space, "k": weights / objective_of(problem).norms}


def objective_of(problem: Problem) -> NonnegativeObjective:
    return NonnegativeObjective(problem.tensor, SYMMETRY, 0.0, "k")


def _normalising(squares: Array) -> Array:
    return 1 / np.sqrt(squares + (squares == 0))
