"""`--nonnegative`, for shared and unshared factors."""

import numpy as np
import pytest

import sopd_cli
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.cp import nonnegative
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.thin import ThinTensor

CASES = [
    ("ijk", "ijk"),
    ("ijk", "k"),
    ("ijk", "i"),
    ("iik", "ik"),
    ("iik", "k"),
    ("kii", "i"),
    ("iii", "i"),
    ("iiii", "i"),
    ("iikk", "k"),
]


def planted(spec, letters, noise=0.0, missing=0.0):
    random = np.random.default_rng(3)
    rows = {letter: random.standard_normal((1, 3, 10)) for letter in sorted(set(spec))}
    rows |= {letter: np.maximum(rows[letter] + 0.3, 0) for letter in letters}
    whole = expand([rows[letter] for letter in spec])[0]
    given = whole + noise * whole.std() * random.standard_normal(whole.shape)
    return whole, np.where(random.random(whole.shape) < missing, np.nan, given)


@pytest.mark.parametrize(("spec", "letters"), CASES)
@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_planted_factors_are_recovered(spec, letters, missing):
    whole, given = planted(spec, letters, missing=missing)
    result = sopd_cli.decompose(given, rank=3, symmetry=spec, nonnegative=letters)
    assert result.status == "converged"
    assert min(result.factors[letter].min() for letter in letters) >= 0
    np.testing.assert_allclose(result.to_tensor(), whole, atol=1e-6)


@pytest.mark.parametrize("method", ["auto", "lbfgs", "als"])
@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_the_conditions_of_optimality_hold(method, missing):
    _, given = planted("ijk", "ijk", noise=1.0, missing=missing)
    result = sopd_cli.decompose(given, rank=3, nonnegative="ijk", method=method, tol=1e-12)
    residual = np.nan_to_num(result.to_tensor() - given) / result.norm
    for letter, factor in result.factors.items():
        others = [name for name in "ijk" if name != letter]
        subscripts = f"ijk,{others[0]}r,{others[1]}r->{letter}r"
        slope = np.einsum(subscripts, residual, *map(result.factors.get, others))
        assert (factor == 0).any()
        np.testing.assert_allclose(np.minimum(factor, slope), 0, atol=1e-5)


@pytest.mark.parametrize("spec", ["ijk", "iii", "iiii"])
def test_a_zeroed_component_is_finite_and_named(spec):
    positive, negative = np.eye(2).repeat(3, axis=1)[:, None, None]
    tensor = (expand([positive] * len(spec)) - expand([negative] * len(spec)))[0]
    result = sopd_cli.decompose(tensor, rank=2, symmetry=spec, nonnegative=spec)
    assert result.weights[1] == 0 and result.relative_error == pytest.approx(0.5**0.5)
    np.testing.assert_allclose(np.linalg.norm(result.factors["i"], axis=0), 1)
    assert "1 of the 2 components at weight 0" in result.warnings[0]


def test_impossible_requests():
    tensor, _ = planted("iik", "ik")
    with pytest.raises(SopdError, match="'j', which is not in the symmetry 'iik'"):
        sopd_cli.decompose(tensor, rank=3, nonnegative="ijk")
    with pytest.raises(SopdError, match="use --method auto"):
        sopd_cli.decompose(tensor, rank=3, nonnegative="k", method="als")
    with pytest.raises(UsageError, match="auto, als, lbfgs"):
        sopd_cli.decompose(tensor, rank=3, nonnegative="k", method="pcls")


@pytest.mark.parametrize(("spec", "letters"), CASES)
@pytest.mark.parametrize("ridge", [0.0, 0.01])
def test_a_close_start_ends_in_a_few_newton_steps_at_the_optimum(spec, letters, ridge):
    _, given = planted(spec, letters, noise=0.01)
    options = {"symmetry": spec, "symmetrize": True, "nonnegative": letters, "ridge": ridge}
    result = sopd_cli.decompose(given, rank=3, starts=1, **options)
    assert set(result.convergence["stage"]) == {"gauss-newton"} and result.iterations <= 5
    assert min(result.factors[letter].min() for letter in letters) >= 0
    refined = sopd_cli.decompose(given, rank=3, init=result, tol=1e-14, **options)
    assert refined.status == "converged"
    np.testing.assert_allclose(result.to_tensor(), refined.to_tensor(), atol=1e-4 * given.max())


@pytest.mark.parametrize("seed", [14, 18, 30])
def test_a_matrix_whose_bounds_block_a_turn_is_recovered(seed):
    random = np.random.default_rng(seed)
    factor = random.random((12, 3)) * (random.random((12, 3)) > 0.3)
    is_gap = np.triu(random.random((12, 12)) < 0.2)
    matrix = np.where(is_gap | is_gap.T, np.nan, factor @ factor.T)
    assert sopd_cli.decompose(matrix, rank=3, nonnegative="i").relative_error < 1e-9


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_a_race_on_the_stand_in_ends_at_the_tensors_optimum(missing, monkeypatch):
    random = np.random.default_rng(0)
    whole = expand([random.random((1, 6, size)) ** 4 for size in (24, 26, 28)])[0]
    given = whole + 0.1 * whole.std() * random.standard_normal(whole.shape)
    given[random.random(whole.shape) < missing] = np.nan
    plain = sopd_cli.decompose(given, rank=3, nonnegative="ijk")
    made = []
    monkeypatch.setattr(nonnegative, "DEAR_WORK", 0)
    monkeypatch.setattr(nonnegative, "ThinTensor", lambda *own: made.append(1) or ThinTensor(*own))
    result = sopd_cli.decompose(given, rank=3, nonnegative="ijk")
    assert made and min(factor.min() for factor in result.factors.values()) >= 0
    assert result.relative_error == pytest.approx(plain.relative_error, rel=1e-6)


def overlapping():
    """Eight components, to be fitted by five, whose factors then have 2500 entries."""
    random = np.random.default_rng(0)
    whole = expand([random.random((1, 8, size)) ** 3 for size in (480, 9, 11)])[0]
    return whole + 0.1 * whole.std() * random.standard_normal(whole.shape)


@pytest.mark.parametrize("ridge", [0.0, 0.01])
def test_a_race_by_hals_ends_where_one_by_lbfgs_does(ridge, monkeypatch):
    given, options = overlapping(), {"rank": 5, "nonnegative": "ijk", "ridge": ridge}
    result = sopd_cli.decompose(given, **options)
    assert "hals" in result.convergence["stage"] and result.status == "converged"
    assert min(factor.min() for factor in result.factors.values()) >= 0
    error = np.linalg.norm(given - result.to_tensor()) / np.linalg.norm(given)
    assert result.relative_error == pytest.approx(error, rel=1e-10)
    monkeypatch.setattr(nonnegative, "MANY_UNKNOWNS", np.inf)
    assert error == pytest.approx(sopd_cli.decompose(given, **options).relative_error, rel=1e-5)


def test_hals_logs_its_best_model_and_needs_no_help_to_converge():
    result = sopd_cli.decompose(overlapping(), rank=5, nonnegative="ijk", starts=2)
    stages, errors = result.convergence["stage"], result.convergence["relative_error"]
    assert (np.diff(errors[stages == "hals"]) < 1e-12).all()
    assert errors[stages == "hals"][-1] == pytest.approx(result.relative_error, rel=1e-6)


def test_a_component_without_weight_is_not_sent_far_away():
    random = np.random.default_rng(0)
    tensor = DenseTensor(planted("iik", "ik")[1][None])
    objective = NonnegativeObjective(tensor, parse_symmetry("iik"), 0.0, "ik")
    at = objective.evaluate(random.random((1, 8, 10)))
    is_idle = ~at.linear[0].any(axis=1)
    step = objective.preconditioner(at)(random.random((1, 8, 10)))[0]
    assert is_idle.any() and not step[is_idle].any() and step[~is_idle].any()


def test_a_dear_fits_start_leaves_a_local_optimum_while_still_on_the_core():
    random = np.random.default_rng(0)
    rows = [random.random((n, 42)) * (random.random((n, 42)) < 0.7) for n in (60, 70, 80)]
    clean = expand([own.T[None] for own in rows])[0]
    noise = 0.05 * clean.std() * random.standard_normal(clean.shape)
    result = sopd_cli.decompose(clean + noise, rank=42, nonnegative="k")
    assert result.relative_error < np.linalg.norm(noise) / np.linalg.norm(clean + noise)
    assert len(result.starts["status"]) == 1
