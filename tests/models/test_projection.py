from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.tensors.data import Data

RANDOM = np.random.default_rng(0)
ROWS, SCORES = RANDOM.standard_normal((10, 3)), RANDOM.uniform(0.3, 2, (12, 3))
SIGNS, RELATIONS = RANDOM.choice([-1, 1], SCORES.shape), RANDOM.standard_normal((3, 3))
SIGNS[:8] = 1
NOISE = RANDOM.standard_normal((10, 10, 12))
CP = np.einsum("ir,jr,kr->ijk", ROWS, ROWS, SCORES)
DIRECTED = np.einsum("ip,kp,pq,kq,jq->ijk", ROWS, SCORES * SIGNS, RELATIONS, SCORES * SIGNS, ROWS)
DISTANCES = np.sqrt((ROWS[:, None] - ROWS) ** 2 @ SCORES.T)
MODELS = {
    "cp": (CP, lambda data: sopd_cli.decompose(data, rank=3, tol=1e-14)),
    "ridge": (CP, lambda data: sopd_cli.decompose(data, rank=3, ridge=0.01, tol=1e-14)),
    "nonnegative": (CP, lambda data: sopd_cli.decompose(data, rank=3, nonnegative="k", tol=1e-14)),
    "tucker": (CP, lambda data: sopd_cli.tucker(data, rank=3, tol=1e-14)),
    "dedicom": (DIRECTED, lambda data: sopd_cli.dedicom(data, rank=3, tol=1e-14)),
    "indscal": (DISTANCES, lambda data: sopd_cli.indscal(data, rank=3, tol=1e-14)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_fitted_data_gets_its_own_scores(name):
    tensor, fit = MODELS[name]
    tensor = tensor * (1 + 0.05 * (NOISE + NOISE.swapaxes(0, 1))) * 1e-120
    fitted = fit(tensor)
    result = sopd_cli.project(fitted, tensor, free="k")
    size = np.abs(fitted.scores("k")).max()
    np.testing.assert_allclose(result.scores("k") / size, fitted.scores("k") / size, atol=1e-5)
    assert result.relative_error == pytest.approx(fitted.relative_error, rel=1e-6)
    one = sopd_cli.project(fitted, tensor[..., 4])
    np.testing.assert_allclose(one.scores("k") / size, result.scores("k")[4:5] / size, atol=1e-5)
    if name != "indscal":
        residuals = np.linalg.norm(tensor - result.to_tensor(), axis=(0, 1))
        np.testing.assert_allclose(
            result.arrays["residuals"], residuals / np.linalg.norm(tensor, axis=(0, 1))
        )


@pytest.mark.parametrize("form", ["dense", "sparse", "gaps"])
@pytest.mark.parametrize("name", ["cp", "tucker", "dedicom", "indscal"])
def test_new_slices_of_the_same_model_fit_exactly(name, form):
    tensor, fit = MODELS[name]
    fitted, new = fit(tensor[..., :8]), tensor[..., 8:]
    is_gap = (NOISE + NOISE.swapaxes(0, 1))[..., :4] > 1.5
    given = {"dense": new, "sparse": coo_array(new), "gaps": np.where(is_gap, np.nan, new)}[form]
    result = sopd_cli.project(fitted, given)
    assert result.arrays["residuals"].max() < 1e-6
    np.testing.assert_array_equal(result.factors["i"], fitted.factors["i"])
    if name != "indscal":
        np.testing.assert_allclose(result.to_tensor(), new, atol=1e-6)


def test_bounds_hold_and_outliers_show():
    fitted = MODELS["nonnegative"][1](CP)
    new = np.stack([CP[..., 0], -CP[..., 0], np.full((10, 10), np.nan)], axis=2)
    result = sopd_cli.project(fitted, new)
    np.testing.assert_allclose(result.arrays["residuals"], [0, 1, np.nan], atol=1e-8)
    np.testing.assert_array_equal(result.scores("k")[1:], [[0] * 3, [np.nan] * 3])
    assert any("slice 3 of 'k'" in warning for warning in result.warnings)


def test_rows_are_matched_by_their_labels():
    names, order = list("abcdefghij"), RANDOM.permutation(10)
    fitted = replace(MODELS["cp"][1](CP), labels={"i": names})
    shuffled = [names[place] for place in order]
    result = sopd_cli.project(fitted, Data(CP[order][:, order], labels={0: shuffled, 1: shuffled}))
    np.testing.assert_allclose(result.scores("k"), fitted.scores("k"), atol=1e-7)
    with pytest.raises(SopdError, match="no row labelled 'z'"):
        sopd_cli.project(fitted, Data(CP, labels={0: ["z", *names[1:]]}))


def test_impossible_requests_are_refused():
    fitted = MODELS["cp"][1](CP)
    with pytest.raises(SopdError, match="needs 10×10×any"):
        sopd_cli.project(fitted, CP[1:, 1:])
    with pytest.raises(SopdError, match="give k"):
        sopd_cli.project(fitted, CP, free="i")
    with pytest.raises(SopdError, match="lacks the symmetry"):
        sopd_cli.project(fitted, DIRECTED)
    with pytest.raises(SopdError, match="holds a projection"):
        sopd_cli.project(sopd_cli.project(fitted, CP), CP)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_no_slice_of_a_poor_dedicom_fit_is_scored_worse_than_it_was_fitted(nonnegative):
    tensor = sopd_cli.generate("iik", (12, 12, 40), 6, noise=0.3)[0]
    fitted = sopd_cli.dedicom(tensor, rank=5, nonnegative=nonnegative, starts=1, max_iterations=100)
    result = sopd_cli.project(fitted, tensor, free="k")
    before, after = (
        np.linalg.norm(tensor - own.to_tensor(), axis=(0, 1)) for own in (fitted, result)
    )
    assert result.status == "converged" and (after <= before * (1 + 1e-6)).all()


def test_a_default_dedicom_fit_leaves_no_slice_a_better_optimum():
    tensor = sopd_cli.generate("iik", (12, 12, 40), 6, noise=0.3)[0]
    fitted = sopd_cli.dedicom(tensor, rank=4, nonnegative=True)
    result = sopd_cli.project(fitted, tensor, free="k")
    assert result.relative_error == pytest.approx(fitted.relative_error, rel=1e-4)


@pytest.mark.parametrize("name", ["cp", "tucker"])
@pytest.mark.parametrize("store", [np.asarray, coo_array])
def test_a_slice_with_gaps_is_scored_alike_beside_far_stronger_ones(name, store):
    fitted = MODELS[name][1](CP)
    new = np.where(NOISE > 0.5, np.nan, CP + NOISE + NOISE.swapaxes(0, 1))
    sizes = np.logspace(-6, 6, new.shape[2])
    even, uneven = (sopd_cli.project(fitted, store(own), free="k") for own in (new, new * sizes))
    np.testing.assert_allclose(uneven.scores("k") / sizes[:, None], even.scores("k"), rtol=1e-9)


def test_a_new_subject_with_only_zeros_and_gaps_has_no_weights():
    tensor, fit = MODELS["indscal"]
    new = np.zeros(tensor.shape[:2])
    new[0, 1] = new[1, 0] = np.nan
    result = sopd_cli.project(fit(tensor), new)
    assert result.status == "converged"
    assert not result.scores("k").any()


def test_under_a_ridge_a_slice_owes_nothing_to_the_gaps_of_others():
    fitted = MODELS["ridge"][1](CP)
    new = np.where(np.linspace(0, 3, 12) < NOISE, np.nan, CP)
    alone = [sopd_cli.project(fitted, new[..., k]).scores("k")[0] for k in range(12)]
    np.testing.assert_allclose(sopd_cli.project(fitted, new).scores("k"), alone, rtol=1e-9)


@pytest.mark.parametrize("name", ["cp", "tucker", "indscal"])
def test_asymmetric_slices_are_not_advised_to_give_a_symmetry(name):
    tensor, fit = MODELS[name]
    with pytest.raises(SopdError, match="add --symmetrize") as refusal:
        sopd_cli.project(fit(tensor), tensor * (1 + 0.01 * NOISE))
    assert "--symmetry" not in str(refusal.value)


@pytest.mark.parametrize("model", ["decompose", "tucker", "dedicom", "indscal"])
def test_a_projection_shares_no_array_with_its_model(model):
    points = np.random.default_rng(0).random((6, 3, 2))
    array = np.linalg.norm(points[:, None] - points, axis=3)
    fitted = getattr(sopd_cli, model)(array, rank=2, starts=1, max_iterations=3)
    projected = sopd_cli.project(fitted, array)
    for own in (projected.factors | projected.arrays).values():
        for other in (fitted.factors | fitted.arrays).values():
            assert not np.shares_memory(own, other)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("name", ["cp", "ridge", "nonnegative", "tucker", "dedicom"])
def test_a_score_that_gaps_hide_is_marked_and_small(name, noise):
    random = np.random.default_rng(1)
    rows = np.kron(np.eye(3), np.ones((5, 1))) * random.uniform(0.5, 1, (15, 3))
    scales, relations = random.uniform(1, 2, (12, 3)), RELATIONS if name == "dedicom" else np.eye(3)
    tensor = np.einsum("ip,kp,pq,kq,jq->ijk", rows, scales, relations, scales, rows)
    errors = random.normal(0, noise, tensor.shape)
    tensor += errors + errors.swapaxes(0, 1)
    fitted, new = MODELS[name][1](tensor), tensor[..., :3].copy()
    new[:5, :, 0] = new[:, :5, 0] = new[::2, ::2, 1] = np.nan
    result = sopd_cli.project(fitted, new, free="k")
    is_open, scores = result.arrays["undetermined"] > 0, result.scores("k")
    assert is_open[0].any() and not is_open[1:].any()
    assert name == "tucker" or is_open.sum() == 1
    assert any("gaps in slice 1 of 'k'" in warning for warning in result.warnings)
    size = np.abs(fitted.scores("k")).max()
    assert np.abs(scores).max() < 3 * size
    np.testing.assert_allclose(scores[~is_open], fitted.scores("k")[:3][~is_open], atol=0.1 * size)
    error = np.sqrt(np.nansum((new - result.to_tensor()) ** 2) / np.nansum(new**2))
    assert result.relative_error == pytest.approx(error, abs=1e-9) and error < 0.1


def test_a_hidden_weight_does_not_shrink_a_subjects_others():
    points = ROWS * np.where(np.arange(10)[:, None] < 3, 1, [0, 1, 1])
    distances = np.sqrt((points[:, None] - points) ** 2 @ SCORES.T)
    distances *= 1 + 0.003 * (NOISE + NOISE.swapaxes(0, 1))
    fitted = sopd_cli.indscal(distances, rank=3)
    distances[:3, :, 1:] = distances[:, :3, 1:] = np.nan
    result = sopd_cli.project(fitted, distances)
    assert result.arrays["undetermined"].sum(axis=1).tolist() == [0] + [3] * 11
    np.testing.assert_allclose(np.linalg.norm(result.to_tensor(), axis=(0, 1)), 1, atol=0.02)
