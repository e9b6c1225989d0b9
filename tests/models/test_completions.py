"""No model passes off wild values in the gaps as a fit."""

import numpy as np
import pytest
import xarray

import sopd_cli
from sopd_cli.errors import SopdError

FITS = [sopd_cli.decompose, sopd_cli.tucker, sopd_cli.dedicom]


def warns(result, words):
    return any(words in text for text in result.warnings)


def with_hub(strength, noise):
    """A matrix of rank 1 whose first diagonal entry dwarfs all others."""
    vector = np.append(strength, np.linspace(1, 2, 11))
    return np.outer(vector, vector) + noise * np.cos(np.outer(*[np.arange(12)] * 2))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("strength", "noise", "is_oversized"), [(2, 0.01, False), (20, 0.01, True), (20, 0, False)]
)
def test_an_inexact_model_that_lies_mostly_in_the_gaps_is_named(fit, strength, noise, is_oversized):
    result = fit(with_hub(strength, noise), rank=1, ignore_diagonal=True)
    assert result.status == "converged"
    assert warns(result, "over twice as large") == is_oversized


@pytest.mark.parametrize("fit", FITS)
def test_a_model_that_runs_away_is_degenerate(fit):
    star = np.zeros((12, 12))
    star[0, 1:] = star[1:, 0] = 1
    result = fit(star, rank=1, ignore_diagonal=True)
    assert result.status == "degenerate"
    assert not warns(result, "--max-iterations") and not warns(result, "over twice")


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("rank", "is_arbitrary"), [(1, False), (6, True)])
def test_a_model_with_more_numbers_than_data_is_named(fit, rank, is_arbitrary):
    random = np.random.default_rng(0)
    tensor = np.where(random.random((8, 8, 6)) < 0.8, np.nan, 1 + random.random((8, 8, 6)))
    options = {} if fit is sopd_cli.dedicom else {"symmetry": "ijk"}
    result = fit(tensor, rank=rank, starts=1, max_iterations=30, **options)
    assert warns(result, "more free numbers") == is_arbitrary


@pytest.mark.parametrize("spec", ["ijk", "iik", "ii", "ij"])
@pytest.mark.parametrize("further_gaps", [0, 0.3])
@pytest.mark.parametrize("is_bridged", [False, True])
def test_blocks_that_nothing_connects_are_named(spec, further_gaps, is_bridged):
    whole = sopd_cli.generate(spec, (14, 14, 6)[: len(spec)], 1)[0]
    tensor = np.where(np.random.default_rng(0).random(whole.shape) < further_gaps, np.nan, whole)
    tensor[:8, 8:] = tensor[8:, :8] = np.nan
    if is_bridged:
        tensor[2, 11] = whole[2, 11]
    for fit in sopd_cli.decompose, sopd_cli.tucker:
        assert warns(fit(tensor, rank=1, symmetry=spec), "nothing connects") != is_bridged
    finding, *_ = sopd_cli.diagnose(sopd_cli.decompose(tensor, rank=1, symmetry=spec))["findings"]
    assert ("leave this model open" in finding) != is_bridged


def test_tucker_searches_on_where_one_slice_has_a_direction_to_itself():
    factor = np.random.default_rng(16).random((2, 15, 3))[1]
    matrix = factor * [1, 0.1, 0.01] @ factor.T
    result = sopd_cli.tucker(matrix, rank=3, symmetry="ii", ignore_diagonal=True)
    np.testing.assert_allclose(result.to_tensor(), matrix, atol=1e-6)


def test_one_gap_doesnt_put_a_target_out_of_reach():
    tensor = np.random.default_rng(0).standard_normal((9, 6, 5))
    tensor[0, 0, 1] = np.nan
    result = sopd_cli.tucker(tensor, target_error=0.2)
    assert result.status == "converged" and result.relative_error <= 0.2
    with pytest.raises(SopdError, match="give --rank"):
        sopd_cli.tucker(tensor, target_error=0.2, method="hooi")


def test_a_basis_with_masked_entries_is_refused():
    design = np.ma.masked_equal([[1, 0], [1, -9999], [1, 2], [1, 3]], -9999)
    with pytest.raises(SopdError, match="masked entries"):
        sopd_cli.decompose(np.ones((2, 3, 4)), rank=1, basis={"k": design})


def test_named_dimensions_in_another_order_are_refused():
    tensor = xarray.DataArray(np.random.default_rng(0).random((4, 4, 4)), dims=[*"abc"])
    assert sopd_cli.decompose(tensor, rank=1, observed=tensor > 0.1).status == "converged"
    with pytest.raises(SopdError, match="transpose"):
        sopd_cli.decompose(tensor, rank=1, observed=(tensor > 0.1).transpose(*"cab"))
    with pytest.raises(SopdError, match="transpose"):
        sopd_cli.decompose([tensor[0], tensor[1].T], rank=1)


@pytest.mark.parametrize("shape", [(50, 45, 40), (2000, 9, 8)])
def test_a_large_tensor_is_searched_refilled_and_ends_no_higher(monkeypatch, shape):
    tensor = sopd_cli.generate("ijk", shape, 8, noise=0.3)[0]
    tensor[np.random.default_rng(0).random(shape) < 0.2] = np.nan
    refilled = sopd_cli.tucker(tensor, rank=4)
    monkeypatch.setattr("sopd_cli.models.tucker.gaps.scrutiny.SPREAD", 0)
    raced = sopd_cli.tucker(tensor, rank=4)
    assert len(refilled.starts["status"]) == 2 < len(raced.starts["status"])
    assert refilled.relative_error <= 1.0001 * raced.relative_error


def correlations(variables, factors):
    random = np.random.default_rng(0)
    scores = random.normal(size=(500, factors)) @ random.normal(size=(factors, variables))
    return np.corrcoef((scores + random.normal(size=scores.shape)).T)


@pytest.mark.parametrize("fit", FITS[:2])
@pytest.mark.parametrize(("rank", "is_arbitrary"), [(2, False), (5, True)])
def test_mirrored_entries_count_once(fit, rank, is_arbitrary):
    result = fit(correlations(8, 2), rank=rank, ignore_diagonal=True)
    assert warns(result, "more free numbers") == is_arbitrary


def test_a_factor_analysis_doesnt_choose_the_rank_that_fits_any_correlations():
    result = sopd_cli.decompose(correlations(12, 3), rank="auto", ignore_diagonal=True)
    assert result.rank == 3


def test_objects_that_no_judged_pair_connects_are_named():
    points = np.random.default_rng(0).normal(size=(12, 1, 2, 1)) * [[1, 2, 3], [2, 1, 1]]
    distances = np.linalg.norm(points - points.swapaxes(0, 1), axis=2)
    distances[:6, 7:] = distances[7:, :6] = np.nan
    assert not warns(sopd_cli.indscal(distances, rank=2, starts=1), "nothing connects")
    distances[:6, 6] = distances[6, :6] = np.nan
    assert warns(sopd_cli.indscal(distances, rank=2, starts=1), "nothing connects")


def test_a_target_below_a_slight_asymmetry_is_not_met():
    tensor = 1e7 + np.random.default_rng(0).normal(size=(9, 9, 5))
    result = sopd_cli.tucker(tensor, target_error=1e-8)
    assert result.symmetry == "iik" and result.status == "stalled"


def test_empty_slices_have_no_free_numbers():
    matrix = np.random.default_rng(0).normal(size=(20, 8))
    matrix[8:] = np.nan
    assert not any(warns(fit(matrix, rank=3), "more free numbers") for fit in FITS[:2])


def test_a_rank_that_no_core_can_use_does_no_harm_with_gaps():
    random = np.random.default_rng(0)
    tensor = np.where(random.random((50, 45, 40)) < 0.2, np.nan, random.normal(size=(50, 45, 40)))
    assert sopd_cli.tucker(tensor, rank=(1, 2, 3), max_iterations=200).rank == (1, 2, 3)


@pytest.mark.parametrize("fit", FITS[:2])
def test_exact_data_may_lie_mostly_in_the_gaps(fit):
    growth = np.exp(np.linspace(0, 6, 20))
    whole = np.einsum("i,j,k", growth, growth, np.linspace(1, 2, 20))
    is_future = np.add.outer(range(20), range(20)) > 19
    result = fit(np.where(is_future[..., None], np.nan, whole), rank=1)
    assert result.status == "converged"
    np.testing.assert_allclose(result.to_tensor(), whole, rtol=1e-5)
