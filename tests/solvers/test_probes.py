"""What the probes say of a model and its residual, against models whose answer is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sopd_cli import decompose, generate
from sopd_cli.algebra.arrays import unit_rows
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.solvers.probes import Terms, overlaps, own_energies, remainders, spanned
from sopd_cli.tensors.dense import DenseTensor

SIZE = 12


def orthogonal_model(spec, weights):
    """Its objective, and its terms in units of the tensor's norm."""
    random = np.random.default_rng(0)
    rows = {
        letter: np.linalg.qr(random.standard_normal((SIZE, len(weights))))[0].T[None]
        for letter in dict.fromkeys(spec)
    }
    first, *rest = (rows[letter] for letter in spec)
    stack = expand([first * np.reshape(weights, (1, -1, 1)), *rest])
    objective = CompleteObjective(DenseTensor(stack), parse_symmetry(spec))
    return objective, Terms(rows, np.array([weights]) / np.linalg.norm(weights))


def first_terms(model, count):
    rows = {letter: own[:, :count] for letter, own in model.rows.items()}
    return Terms(rows, model.weights[:, :count])


@pytest.mark.parametrize("spec", ["ijk", "iik", "iii", "iiii", "iikk"])
def test_the_residuals_terms_are_found_once_each_and_strongest_first(spec):
    objective, model = orthogonal_model(spec, [5.0, 4.0, -3.0, 2.0])
    found = remainders(objective, first_terms(model, 2), np.random.default_rng(1), 24, 30)
    assert_allclose(found.weights[0, :2], np.abs(model.weights[0, 2:]), rtol=1e-3)
    assert not found.weights[0, 2:].any()
    cosines = overlaps(objective, found.rows, model.rows)[0]
    assert_allclose(np.abs(cosines[[0, 1], [2, 3]]), 1, atol=1e-3)


def test_a_component_is_worth_its_square_alone_and_little_beside_a_twin():
    objective, model = orthogonal_model("ijk", [3.0, 2.0, 1.0])
    assert_allclose(own_energies(objective, model), model.weights**2)
    for rows in model.rows.values():
        rows[:, 2] = unit_rows(rows[:, 1] + 0.1 * rows[:, 2])
    assert (own_energies(objective, model)[0, 1:] < 1e-3 * model.weights[0, 1:] ** 2).all()


def test_components_that_share_one_terms_work_count_once():
    objective, model = orthogonal_model("ijk", [3.0, 2.0, 1.0])
    floor = np.full((1, 1), 1e-6)
    assert spanned(objective, model, floor) == 3
    for letter in "ij":
        model.rows[letter][:, 2] = model.rows[letter][:, 1]
    assert spanned(objective, model, floor) == 2


@pytest.mark.parametrize("spec", ["iik", "ijk"])
def test_spare_components_leave_the_true_ones_whole(spec):
    array, truth = generate(spec, (30, 30, 30), 4, noise=0.1, weights="positive")
    result = decompose(array, rank=8)
    cosines = np.prod([truth.factors[name].T @ result.factors[name] for name in spec], axis=0)
    assert (np.abs(cosines[:, :4]).max(axis=1) > 0.99).all()
    assert result.relative_error < decompose(array, rank=4).relative_error


def test_a_renewed_fit_is_refined_to_the_tolerance():
    random = np.random.default_rng(20)
    array = np.einsum("ir,jr,kr->ijk", *random.standard_normal((3, 40, 3)))
    array += 0.5 * array.std() * random.standard_normal(array.shape)
    result = decompose(array, rank=5, tol=1e-12)
    again = decompose(array, rank=5, tol=1e-12, init=result)
    assert again.relative_error == pytest.approx(result.relative_error, rel=1e-9)
