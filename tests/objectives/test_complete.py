import numpy as np
import pytest
from numpy.testing import assert_allclose

import sopd_cli
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.objectives.base import component_sizes, rows_by_mode
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor

SIZES = {"i": 4, "j": 3, "k": 5, "l": 2}
pytestmark = pytest.mark.parametrize(
    "spec", ["ij", "iik", "kii", "ijk", "iii", "ijij", "ijil", "iiii", "iiik"]
)


def setting(spec, noise, ridge=0.0):
    array, truth = sopd_cli.generate(spec, [SIZES[letter] for letter in spec], 2, noise=noise)
    objective = CompleteObjective(open_tensor(Data(array)), parse_symmetry(spec), ridge)
    point = objective.pack({letter: columns.T[None] for letter, columns in truth.factors.items()})
    return array, objective, point, np.random.default_rng(1).standard_normal(point.shape)


@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_the_loss_is_that_of_the_model(spec, ridge):
    array, objective, point, direction = setting(spec, 0.3, ridge)
    evaluation = objective.evaluate(point + direction)
    factors = objective.factors(evaluation)
    error = np.linalg.norm(
        array / np.linalg.norm(array) - expand(rows_by_mode(objective.symmetry, factors))
    )
    penalty = ridge * (component_sizes(objective.symmetry, factors) ** 2).sum()
    assert_allclose([evaluation.error[0], evaluation.loss[0] ** 2], [error, error**2 + penalty])


@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_the_gradient_equals_finite_differences(spec, ridge):
    _, objective, point, direction = setting(spec, 0.3, ridge)
    ahead, behind = (objective.evaluate(point + h * direction).loss ** 2 / 2 for h in (1e-6, -1e-6))
    slope = (objective.evaluate(point).gradient * direction).sum()
    assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5)


def test_gauss_newton_is_the_hessian_where_the_residual_vanishes(spec):
    _, objective, point, direction = setting(spec, 0.0)
    ahead, behind = (objective.evaluate(point + h * direction).gradient for h in (1e-6, -1e-6))
    product = objective.gauss_newton(objective.evaluate(point))(direction)
    assert_allclose(product, (ahead - behind) / 2e-6, atol=1e-6)
