import json
from dataclasses import replace
from itertools import combinations

import h5py
import numpy as np
import pytest

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.algebra.arrays import unit_rows
from sopd_cli.analysis import kruskal
from sopd_cli.analysis.residuals import slice_errors


def told(diagnostics, words):
    return any(words in finding for finding in diagnostics["findings"])


def kruskal_by_enumeration(rows):
    def holds(size):
        subsets = combinations(range(len(rows)), size)
        return all(np.linalg.matrix_rank(rows[list(own)]) == size for own in subsets)

    return max([size for size in range(1, len(rows) + 1) if holds(size)], default=0)


@pytest.mark.parametrize("seed", range(20))
def test_kruskal_rank_is_exact_where_cheap_and_a_bound_elsewhere(seed):
    random = np.random.default_rng(seed)
    rows = unit_rows(random.integers(-1, 3, random.integers(2, 7, 2)).astype(float))
    expected = kruskal_by_enumeration(rows)
    assert kruskal.kruskal_rank(rows) == (expected, True)
    value, is_exact = kruskal.kruskal_rank(rows, search_work=0)
    assert value == expected if is_exact else value <= expected


@pytest.mark.parametrize(
    ("spec", "shape", "rank", "shown"),
    [
        ("iik", (5, 5, 4), 6, True),
        ("iik", (5, 5, 3), 6, False),
        ("ijk", (3, 1, 4), 1, True),
        ("ij", (5, 6), 2, False),
        ("iiii", (20,) * 4, 60, False),
    ],
)
def test_uniqueness_is_shown_or_not_shown(spec, shape, rank, shown):
    found = sopd_cli.diagnose(sopd_cli.generate(spec, shape, rank)[1])
    assert found["uniqueness_shown"] == shown
    assert found["kruskal_exact"] == (rank < 60)
    assert not told(found, "not unique")


def test_shares_and_conditioning_are_those_of_the_full_terms():
    tensor, truth = sopd_cli.generate("iiii", (4,) * 4, 3, weights="signed", collinearity=0.8)
    terms = np.einsum("ar,br,cr,dr->abcdr", *[truth.factors["i"]] * 4).reshape(-1, 3)
    found = sopd_cli.diagnose(truth)
    expected = tensor.ravel() @ terms * truth.weights / np.vdot(tensor, tensor)
    np.testing.assert_allclose(found["shares"], expected)
    assert found["condition_number"] == pytest.approx(np.linalg.cond(terms))
    assert found["most_alike"]["cosine"] == pytest.approx(0.8)


def test_a_tensor_without_a_best_model_is_degenerate():
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1
    found = sopd_cli.diagnose(sopd_cli.decompose(tensor, rank=2))
    assert found["degenerate"] and told(found, "The fit is degenerate")
    assert found["most_opposed"]["cosine"] < -0.99


@pytest.mark.parametrize(
    ("name", "rank", "degenerate"),
    [("aarhus_layers", 8, True), ("amino", 3, False), ("helm_scalar_products", 2, False)],
)
def test_degeneracy_of_real_data(shared, name, rank, degenerate):
    found = sopd_cli.diagnose(sopd_cli.decompose(np.load(shared / f"data/{name}.npy"), rank=rank))
    assert found["degenerate"] == degenerate
    assert told(found, "is not degenerate") != degenerate


@pytest.mark.parametrize("scale", [1, 1e150])
def test_every_small_result_names_a_faulty_slice(scale):
    tensor, _ = sopd_cli.generate("iik", (10, 10, 12), 3, noise=0.02)
    fault = np.random.default_rng(1).standard_normal((10, 10))
    tensor[..., 4] += 0.3 * (fault + fault.T)
    result = sopd_cli.decompose(scale * tensor, rank=3)
    residual = tensor - result.to_tensor() / scale
    expected = np.linalg.norm(residual, axis=(0, 1)) / np.linalg.norm(tensor)
    np.testing.assert_allclose(slice_errors(result)["k"], expected)
    result.labels["k"] = list("abcdefghijkl")
    assert told(sopd_cli.diagnose(result), "Slice 5 (e) of k")


def test_a_large_result_leaves_slices_for_a_request():
    tensor, _ = sopd_cli.generate("ijk", (90, 100, 110), 2, noise=0.1)
    result = sopd_cli.decompose(tensor, rank=2)
    assert told(sopd_cli.diagnose(result), "--tensor")
    assert {row["letter"] for row in sopd_cli.diagnose(result, tensor)["worst_slices"]} == {*"ijk"}
    assert not result.arrays


@pytest.mark.parametrize("order", ["C", "F"])
def test_core_consistency_is_that_of_the_least_squares_core(order):
    tensor, truth = sopd_cli.generate("ijk", (4, 5, 6), 3, noise=0.2)
    first, second, third = truth.factors.values()
    design = np.kron(np.kron(first * truth.weights, second), third)
    core = np.linalg.lstsq(design, tensor.ravel())[0].reshape(3, 3, 3)
    core[range(3), range(3), range(3)] -= 1
    found = sopd_cli.diagnose(truth, np.asarray(tensor, order=order))["core_consistency"]
    assert found == pytest.approx(100 - 100 * (core**2).sum() / 3, abs=1e-9)


def test_gaps_do_not_lower_core_consistency():
    tensor, _ = sopd_cli.generate("ijk", (8, 9, 10), 3, noise=0.01)
    tensor[np.random.default_rng(0).random(tensor.shape) < 0.3] = np.nan
    tensor[:, 2] = np.nan
    found = sopd_cli.diagnose(sopd_cli.decompose(tensor, rank=3), tensor)
    assert found["core_consistency"] > 99 and found["uniqueness_shown"]


def test_low_consistency_blames_the_rank_only_where_the_sizes_leave_room():
    for true_rank, rank, advice in ((15, 15, "noise alone can cause"), (5, 7, "or fit noise")):
        tensor, _ = sopd_cli.generate("ijk", (20, 20, 20), true_rank, noise=0.1, seed=1)
        found = sopd_cli.diagnose(sopd_cli.decompose(tensor, rank=rank), tensor)
        assert found["core_consistency"] < 80 and told(found, advice)


def test_another_tensor_is_refused():
    tensor, truth = sopd_cli.generate("ijk", (4, 5, 6), 2)
    with pytest.raises(SopdError, match="4×5×5"):
        sopd_cli.diagnose(truth, tensor[..., :5])
    with pytest.raises(SopdError, match="norm"):
        sopd_cli.diagnose(truth, tensor + 1)


def test_components_without_weight_are_named():
    truth = sopd_cli.generate("ijk", (4, 5, 6), 2)[1]
    for weights in ([1.0, 0.0], [0.0, 0.0]):
        assert told(sopd_cli.diagnose(replace(truth, weights=np.array(weights))), "no weight")


def test_a_result_file_holds_its_diagnostics(tmp_path):
    result = sopd_cli.decompose(sopd_cli.generate("iik", (6, 6, 7), 2, noise=0.1)[0], rank=(1, 2))
    sopd_cli.save(result, tmp_path / "fit.h5")
    with h5py.File(tmp_path / "fit.h5") as file:
        for group, model in ((file, result), (file["ranks/1"], result.ranks[1])):
            assert json.loads(group.attrs["diagnostics"]) == sopd_cli.diagnose(model)


@pytest.mark.parametrize("model", ["tucker", "dedicom"])
def test_other_models_name_a_faulty_slice_on_request(model, tmp_path):
    tensor, _ = sopd_cli.generate("iik", (10, 10, 12), 2, noise=0.02, weights="positive")
    tensor[..., 4] += 0.02 * np.random.default_rng(1).standard_normal((10, 10))
    np.save(tmp_path / "tensor.npy", tensor)
    result = getattr(sopd_cli, model)(tensor, rank=2, starts=1)
    assert told(sopd_cli.diagnose(result), "--tensor")
    worst = sopd_cli.diagnose(result, tmp_path / "tensor.npy")["worst_slices"][0]
    squares = ((tensor - result.to_tensor()) ** 2).sum(axis=(0, 1))
    assert (worst["letter"], worst["slice"]) == ("k", 5)
    assert worst["share"] == pytest.approx(squares[4] / squares.sum())


def test_indscal_names_a_subject_who_judges_otherwise():
    random = np.random.default_rng(0)
    points = random.standard_normal((8, 2)) + 0.05 * random.standard_normal((6, 8, 2))
    points[3] = random.standard_normal((8, 2))
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).T
    found = sopd_cli.diagnose(sopd_cli.indscal(distances, rank=2))
    assert told(found, "Subject 4 fits worst") and told(found, "check it")


def test_slices_with_gaps_are_judged_per_observed_entry(tmp_path):
    random = np.random.default_rng(0)
    tensor, _ = sopd_cli.generate("ijk", (20, 18, 16), 3, noise=0.05)
    is_gap = random.random(tensor.shape) < 0.85
    is_fourth = np.arange(16) == 3
    result = sopd_cli.decompose(np.where(is_gap & ~is_fourth, np.nan, tensor), rank=3)
    sopd_cli.save(result, tmp_path / "fit.h5")
    found = sopd_cli.diagnose(tmp_path / "fit.h5")
    assert told(found, "none needs leaving out") and told(found, "per observed entry")
    tensor[..., 3] += 0.17 * tensor.std() * random.standard_normal((20, 18))
    result = sopd_cli.decompose(np.where(is_gap & is_fourth, np.nan, tensor), rank=3)
    assert told(sopd_cli.diagnose(result), "Slice 4 of k")


@pytest.mark.parametrize("is_proportional", [False, True])
def test_uniqueness_that_only_noise_gives_invites_no_interpretation(is_proportional):
    random = np.random.default_rng(0)
    factors = [random.standard_normal((size, 3)) for size in (20, 18, 16)]
    if is_proportional:
        factors[2][:, 1] = factors[2][:, 0]
    tensor = np.einsum("ir,jr,kr->ijk", *factors) + random.normal(0, 0.01, (20, 18, 16))
    found = sopd_cli.diagnose(sopd_cli.decompose(tensor, rank=3))
    assert found["uniqueness_shown"] and found["unique_beyond_noise"] != is_proportional
    assert told(found, "one by one") != told(found, "within the noise") == is_proportional


def test_degenerate_and_underdetermined_fits_invite_no_interpretation():
    truth = sopd_cli.generate("ijk", (8, 8, 8), 2)[1]
    assert told(sopd_cli.diagnose(replace(truth, status="degenerate")), "don't interpret")
    random = np.random.default_rng(0)
    tensor = np.where(random.random((8, 8, 8)) < 0.9, np.nan, random.standard_normal((8, 8, 8)))
    fitted = sopd_cli.decompose(tensor, rank=4, starts=1, max_iterations=5)
    assert told(sopd_cli.diagnose(replace(truth, warnings=fitted.warnings)), "complete tensors")
