import numpy as np
import pytest

import sopd_cli
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.objectives.kurtosis import KurtosisObjective
from sopd_cli.objectives.orthogonal import OrthogonalObjective
from sopd_cli.tensors.dense import DenseTensor

CASES = [
    ("iiii", (6, 6, 6, 6), 6, "i"),
    ("iii", (12, 12, 12), 3, "i"),
    ("iik", (8, 8, 3), 8, "i"),
    ("iik", (5, 5, 9), 6, "k"),
    ("ijk", (6, 7, 20), 4, "k"),
    ("ijk", (6, 7, 8), 5, "ijk"),
    ("iikk", (6, 6, 5, 5), 4, "ik"),
]


def plant(spec, shape, rank, letters):
    random = np.random.default_rng(0)
    factors = {
        name: random.normal(size=(size, rank)) for name, size in zip(spec, shape, strict=True)
    }
    factors |= {name: np.linalg.qr(factors[name])[0] for name in letters}
    operands = [part for mode, name in enumerate(spec) for part in (factors[name], [mode, 9])]
    weights = random.uniform(1, 2, rank) * (-1) ** np.arange(rank)
    return np.einsum(*operands, weights, [9], range(len(spec)))


def assert_orthogonal(result, letters):
    for factor in map(result.factors.get, letters):
        assert np.allclose(factor.T @ factor, np.eye(result.rank), atol=1e-12)


@pytest.mark.parametrize(("spec", "shape", "rank", "letters"), CASES)
@pytest.mark.parametrize("method", ["auto", "gauss-newton", "lbfgs"])
def test_planted_orthogonal_models_are_recovered(spec, shape, rank, letters, method):
    tensor = plant(spec, shape, rank, letters)
    result = sopd_cli.decompose(tensor, rank=rank, orthogonal=letters, method=method, starts=3)
    assert_orthogonal(result, letters)
    assert np.linalg.norm(tensor - result.to_tensor()) < 1e-10 * np.linalg.norm(tensor)


@pytest.mark.parametrize(("spec", "shape", "rank", "letters"), CASES)
def test_the_constraint_holds_where_the_data_disagree(spec, shape, rank, letters):
    tensor = plant(spec, shape, rank, "")
    result = sopd_cli.decompose(tensor, rank=rank, orthogonal=letters)
    assert_orthogonal(result, letters)
    error = np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)
    assert result.status == "converged"
    assert 1e-3 < result.relative_error == pytest.approx(error, rel=1e-9)


@pytest.mark.parametrize("letters", ["i", "k"])
def test_gaps_are_left_out(letters):
    tensor = plant("ijk", (8, 9, 12), 3, letters)
    holed = np.where(np.random.default_rng(1).random(tensor.shape) < 0.2, np.nan, tensor)
    result = sopd_cli.decompose(holed, rank=3, orthogonal=letters)
    assert_orthogonal(result, letters)
    assert np.allclose(result.to_tensor(), tensor, atol=1e-8)


@pytest.mark.parametrize("kind", [CompleteObjective, KurtosisObjective])
def test_the_gradient_is_that_of_the_loss_after_the_constraint(kind):
    tensor = DenseTensor(plant("iiii", (5,) * 4, 7, "")[None])
    objective = OrthogonalObjective(kind(tensor, parse_symmetry("iiii")), "i")
    start, direction = np.random.default_rng(1).normal(size=(2, 1, 3, 5))
    at = objective.evaluate(start)
    ahead, behind = (objective.evaluate(at.point + t * direction).loss for t in (1e-6, -1e-6))
    assert (ahead**2 - behind**2) / 4e-6 == pytest.approx(np.sum(at.gradient * direction), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orthogonal": "j"}, "not in the symmetry 'iik'"),
        ({"orthogonal": "k"}, "can't have 4 orthogonal columns"),
        ({"orthogonal": "i", "method": "pcls"}, "can't keep a factor orthogonal"),
        ({"orthogonal": "i", "nonnegative": "k"}, "--nonnegative"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sopd_cli.SopdError, match=message):
        sopd_cli.decompose(plant("iik", (5, 5, 3), 4, "i"), rank=4, **options)


def test_a_large_tensor_with_gaps_is_searched_refilled(monkeypatch):
    tensor = sopd_cli.generate("ijk", (50, 40, 45), 4, noise=0.1, collinearity=0.4)[0]
    tensor[np.random.default_rng(0).random(tensor.shape) < 0.2] = np.nan
    refilled = sopd_cli.decompose(tensor, rank=4, orthogonal="i")
    monkeypatch.setattr("sopd_cli.models.cp.plentiful.FAITHFUL", 0)
    raced = sopd_cli.decompose(tensor, rank=4, orthogonal="i")
    assert len(refilled.starts["status"]) == 1 < len(raced.starts["status"])
    assert refilled.relative_error == pytest.approx(raced.relative_error, rel=1e-5)
