import numpy as np
import pytest
from numpy.testing import assert_allclose

from sopd_cli import SopdError, decompose, generate


def test_the_model_has_what_was_asked_for():
    array, truth = generate(
        "iikk", (6, 6, 7, 7), 4, noise=0.2, collinearity=0.9, weights="signed", spread=1000
    )
    clean = truth.to_tensor()
    assert_allclose(truth.weights, [1, -0.1, 0.01, -0.001])
    assert_allclose(np.abs(truth.factors["k"].T @ truth.factors["k"]), 0.9 + 0.1 * np.eye(4))
    assert_allclose(np.linalg.norm(array - clean), 0.2 * np.linalg.norm(clean))
    assert_allclose(np.linalg.norm(array - clean) / np.linalg.norm(array), truth.relative_error)
    assert_allclose(array, array.transpose(1, 0, 3, 2))


def test_a_start_doesnt_share_the_planted_stream():
    array, _ = generate("iii", (8, 8, 8), 3, seed=0)
    assert decompose(array, rank=3, method="als", seed=0, max_iterations=0).relative_error > 0.5


@pytest.mark.parametrize("wrong", [{"noise": -1}, {"collinearity": 1}, {"spread": 0}, {"count": 0}])
def test_wrong_options_are_named(wrong):
    with pytest.raises(SopdError, match=f"--{next(iter(wrong))}"):
        generate("iik", (3, 3, 4), 2, **wrong)
