"""The complete stand-in for a tensor with gaps, and the curvature borrowed from a complete one."""

import numpy as np
import pytest

from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.objectives.borrowed import BorrowedCurvature
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.refilling import refilled, refilled_with

SHAPE, SYMMETRY = (36, 40, 44), parse_symmetry("ijk")


def planted(chance, weights=(1, 1, 1)):
    """The rows of a model, its tensor, and that tensor observed with this chance."""
    random = np.random.default_rng(0)
    rows = [random.standard_normal((1, 3, size)) for size in SHAPE]
    rows[0] *= np.reshape(weights, (3, 1))
    whole = expand(rows)
    return rows, whole, open_tensor(Data(whole[0], random.random(SHAPE) < chance))


UNEVEN = np.linspace(0.3, 1, SHAPE[0])[:, None, None]


@pytest.mark.parametrize("chance", [0.98, 0.6, UNEVEN])
def test_refilling_uncovers_a_component_that_zeros_drown(chance):
    _, whole, tensor = planted(chance, (1, 0.1, 0.01))
    ranks, sizes = dict.fromkeys("ijk", 3), dict.fromkeys("ijk", 7)
    found = refilled(tensor, SYMMETRY, ranks, lambda own: compress(own, SYMMETRY, sizes, None))
    assert found.is_clear
    assert np.linalg.norm(found.tensor.entries - whole) < 0.02 * np.linalg.norm(whole)


@pytest.mark.parametrize("chance", [0.6, UNEVEN])
def test_a_refilled_tensor_keeps_the_size_of_what_the_model_lacks(chance):
    rows, whole, tensor = planted(chance)
    known = [own[:, :2] for own in rows]
    lacking, shown = (
        whole - expand(known),
        refilled_with(tensor, expand(known)).entries - expand(known),
    )
    assert np.vdot(shown, lacking) / np.vdot(lacking, lacking) == pytest.approx(1, abs=0.05)


def test_borrowed_curvature_follows_the_coverage_of_slices():
    rows, _, tensor = planted(UNEVEN)
    true, borrowed = IncompleteObjective(tensor, SYMMETRY), BorrowedCurvature(tensor, SYMMETRY)
    factors = dict(zip("ijk", rows, strict=True))
    at = true.evaluate(true.unit_point(factors))
    vector = np.random.default_rng(1).standard_normal(at.point.shape)
    exact = true.gauss_newton(at)(vector)
    assert np.linalg.norm(borrowed.gauss_newton(at)(vector) - exact) < 0.1 * np.linalg.norm(exact)
    assert borrowed.mismatch(factors) < 0.1


def test_gaps_that_follow_a_component_are_a_mismatch():
    rows, _, _ = planted(1)
    term = np.abs(expand([own[:, :1] for own in rows])[0])
    tensor = planted(term < np.quantile(term, 0.98))[2]
    assert BorrowedCurvature(tensor, SYMMETRY).mismatch(dict(zip("ijk", rows, strict=True))) > 0.2
