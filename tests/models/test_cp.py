"""Properties of the CP fit, across the table of methods and the patterns of symmetry."""

import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from sopd_cli import SopdError, decompose, generate, tucker
from sopd_cli.models.cp.settings import CpSettings

SIZES = {"i": 7, "j": 6, "k": 8, "l": 9}
PATTERNS = "ii ij iik ijj iji ijk iii iikk ijij ijji ijil iiik iiii iiiii iikkl iiiiii".split()  # noqa: SIM905


def planted(spec, rank=4, **options):
    return generate(spec, [SIZES[letter] for letter in spec], rank, weights="signed", **options)


def true_error(array, result):
    letters = "abcdef"[: array.ndim]
    factors = [result.factors[letter] for letter in result.symmetry]
    model = np.einsum(
        f"r,{','.join(f'{x}r' for x in letters)}->{letters}", result.weights, *factors
    )
    return np.linalg.norm(array - model) / np.linalg.norm(array)


def assert_same_model(found, expected, tolerance):
    for letter, columns in expected.factors.items():
        order = np.abs(columns.T @ found.factors[letter]).argmax(axis=1)
        assert_allclose(found.factors[letter][:, order], columns, atol=tolerance)
        assert_allclose(found.weights[order], expected.weights, rtol=tolerance)


@pytest.mark.parametrize("spec", PATTERNS)
def test_the_default_recovers_exact_tensors(spec):
    for seed in range(3):
        array, truth = planted(spec, 6, seed=seed)
        result = decompose(array, rank=6, symmetry=spec)
        assert (result.status, true_error(array, result) < 1e-10) == ("converged", True)
        if len(spec) > 2:
            assert_same_model(result, truth, 1e-7)


@pytest.mark.parametrize(
    ("method", "spec"), list(product(CpSettings.methods[1:], ["iik", "ijij", "iiii", "iiik"]))
)
def test_every_method_recovers_planted_factors(method, spec):
    array, truth = planted(spec)
    result = decompose(array, rank=4, symmetry=spec, method=method, starts=6, max_iterations=600)
    assert_same_model(result, truth, 1e-7)
    assert len(result.starts["status"]) == 6
    assert "dropped" not in result.starts["status"]


@pytest.mark.parametrize("method", CpSettings.methods)
def test_the_reported_error_is_that_of_the_arrays(method):
    array, _ = planted("iik", noise=0.2)
    result = decompose(array, rank=4, method=method, max_iterations=5)
    assert result.relative_error == pytest.approx(true_error(array, result), rel=1e-10)
    assert result.iterations <= 5
    assert result.convergence["relative_error"][-1] == pytest.approx(result.relative_error)


def test_named_methods_share_their_random_start():
    array, _ = planted("iik", noise=0.2)
    firsts = [
        decompose(array, rank=4, method=method, max_iterations=1).convergence["relative_error"][0]
        for method in CpSettings.methods[1:]
    ]
    assert_allclose(firsts, firsts[0])


@pytest.mark.parametrize("spec", PATTERNS[2:-1])
def test_the_default_reaches_the_optimum_of_noisy_data(spec):
    array, truth = planted(spec, noise=0.2, collinearity=0.5)
    refined = decompose(array, rank=4, symmetry=spec, init=truth, method="gauss-newton")
    assert decompose(array, rank=4).relative_error <= refined.relative_error * 1.0001


@pytest.mark.parametrize(
    ("spec", "shape", "rank"),
    [
        ("iiii", (10,) * 4, 40),
        ("iiiiii", (6,) * 6, 30),
        ("iik", (10, 10, 40), 30),
        ("iik", (12, 12, 3), 12),
        ("iik", (10, 10, 6), 14),
        ("ijkl", (5, 6, 7, 8), 15),
        ("iii", (10,) * 3, 13),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_ranks_above_a_size(spec, shape, rank, noise):
    array, truth = generate(spec, shape, rank, weights="signed", noise=noise)
    assert true_error(array, decompose(array, rank=rank)) <= truth.relative_error + 1e-10


@pytest.mark.parametrize("scale", [1e-150, 1e150, 1e-300, 1e300, -3.0])
def test_scaling_the_input_scales_the_weights(scale):
    array, _ = planted("iikk", noise=0.1)
    plain, scaled = decompose(array, rank=4), decompose(array * scale, rank=4)
    assert_allclose(scaled.weights, plain.weights * scale, rtol=1e-4)
    assert scaled.relative_error == pytest.approx(plain.relative_error)
    assert scaled.norm == pytest.approx(plain.norm * abs(scale))


def test_permuting_the_input_permutes_the_factors():
    array, _ = planted("iik", noise=0.1)
    plain = decompose(array, rank=4)
    assert_same_model(decompose(array.transpose(2, 0, 1), rank=4, symmetry="kii"), plain, 1e-3)
    assert_same_model(decompose(np.asfortranarray(array), rank=4), plain, 1e-3)


def test_equal_calls_give_equal_arrays():
    array = np.random.default_rng(0).standard_normal((5, 6, 7))
    first, second = (decompose(array, rank=3) for _ in range(2))
    assert_array_equal(first.factors["j"], second.factors["j"])
    assert len(first.starts["status"]) > 1


@pytest.mark.parametrize("dtype", [bool, "u1", ">i4", "f2", ">f8"])
def test_any_real_dtype(dtype):
    rows = np.array([[1, 1, 0, 0], [0, 0, 1, 0]])
    array = np.einsum("ri,rj,rk->ijk", rows, rows, [[1, 0, 1], [1, 1, 0]])
    assert true_error(array, decompose(array.astype(dtype), rank=2)) < 1e-10


@pytest.mark.parametrize("method", CpSettings.methods)
def test_zeros_give_zero_weights(method):
    result = decompose(np.zeros((4, 4, 5)), rank=2, method=method)
    assert (result.status, result.relative_error, *result.weights) == ("converged", 0, 0, 0)
    assert_allclose(np.linalg.norm(result.factors["k"], axis=0), 1)


@pytest.mark.parametrize("spec", PATTERNS[:-1])
@pytest.mark.parametrize("rank", [3, 5, 12])
def test_a_rank_above_the_true_one(spec, rank):
    array, _ = planted(spec, 2)
    result = decompose(array, rank=rank, symmetry=spec)
    assert (result.status, true_error(array, result) < 1e-9) == ("converged", True)


@pytest.mark.parametrize(
    "shape", [(6, 6, 1), (1, 1, 5), (1, 5, 6), (1, 1, 1), (5, 1), (4, 1, 4, 1)]
)
@pytest.mark.parametrize("rank", [1, 2])
def test_modes_of_size_one(shape, rank):
    array = np.random.default_rng(0).standard_normal(shape)
    matrix = array.squeeze() if array.squeeze().ndim == 2 else array.reshape(1, -1)
    tail = np.linalg.norm(np.linalg.svd(matrix)[1][rank:]) / np.linalg.norm(array)
    assert true_error(array, decompose(array, rank=rank)) == pytest.approx(
        tail, rel=1e-6, abs=1e-10
    )


@pytest.mark.parametrize("method", ["auto", "pcls"])
def test_the_papers_cumulant_has_negative_weights(method):
    mixing = np.array([[3**0.5, 1], [1, -(3**0.5)]]) / 2
    array = np.einsum("r,ri,rj,rk,rl->ijkl", [-2, -1.5], *[mixing] * 4)
    assert_allclose(decompose(array, rank=2, method=method).weights, [-2, -1.5])


def test_a_degenerate_fit_is_flagged_and_a_ridge_bounds_it():
    array = np.zeros((2, 2, 2))
    array[0, 0, 1] = array[0, 1, 0] = array[1, 0, 0] = 1
    for spec in ("iii", "ijk"):
        result = decompose(array, rank=2, symmetry=spec)
        assert (result.status, "--ridge" in result.warnings[0]) == ("degenerate", True)
        assert result.relative_error == pytest.approx(
            true_error(array, result), rel=1e-3, abs=1e-11
        )
        bounded = decompose(array, rank=2, symmetry=spec, ridge=1e-3)
        assert (bounded.status, np.abs(bounded.weights).max() < 10) == ("converged", True)


def test_components_that_no_tensor_needs_have_weight_zero():
    array = np.random.default_rng(0).standard_normal((2, 3, 9))
    result = decompose(array, rank=5000)
    assert (np.count_nonzero(result.weights), result.factors["k"].shape) == (6, (9, 5000))
    assert true_error(array, result) < 1e-10


def test_stopping_rules():
    array, _ = planted("iik", noise=0.2)
    assert decompose(array, rank=4, target_error=0.01).status == "stalled"
    early = decompose(array, rank=4, method="lbfgs", target_error=0.5)
    assert early.status == "converged"
    assert early.convergence["relative_error"][-2] > 0.5 >= early.relative_error
    for method in ("als", "auto"):
        endless = decompose(array, rank=4, method=method, tol=0, max_iterations=230)
        assert (endless.status, endless.iterations) == ("max_iterations", 230)


def test_the_stated_number_of_starts_runs():
    result = decompose(planted("iik", noise=0.2)[0], rank=4, starts=11)
    assert len(result.starts["status"]) == 11
    assert 1 < result.details["starts_at_best"] <= 11


def test_symmetrising_reports_the_error_against_the_given_tensor():
    array, _ = planted("iik")
    array += 1e-4 * np.random.default_rng(0).standard_normal(array.shape)
    with pytest.raises(SopdError, match="only nearly 'iik'"):
        decompose(array, rank=4)
    with pytest.raises(SopdError, match=r"lacks the symmetry.*--symmetry ijk"):
        decompose(array, rank=4, symmetry="iik")
    result = decompose(array, rank=4, symmetry="iik", symmetrize=True)
    assert result.relative_error == pytest.approx(true_error(array, result))


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.ones((3, 3, 3)), {"rank": 0}, "--rank"),
        (np.ones((3, 3, 3)), {"rank": 2.5}, "--rank"),
        (np.ones((3, 3, 3), complex), {}, "complex"),
        (np.full((3, 3, 3), "a"), {}, "text"),
        (np.full((3, 3, 3), np.inf), {}, "finite|Inf"),
        (np.ones(3), {}, "modes"),
        (np.ones((3, 0, 3)), {}, "empty"),
        (np.ones((5, 5, 2)), {"rank": 3, "method": "pcls"}, "gauss-newton"),
        (np.ones((3, 4, 5)), {"method": "pcls"}, "als"),
        (np.ones((3, 3, 3)), {"rank": 10**6}, "--rank"),
    ],
)
def test_refusals_name_their_cause(array, options, cause):
    with pytest.raises(SopdError, match=cause):
        decompose(array, **{"rank": 1} | options)


def test_real_tensors_reach_their_targets(shared):
    cases = json.loads((shared / "data" / "reference.json").read_text())
    for case in cases:
        if case["model"] == "cp" and not {"missing", "nonnegative"} & set(case):
            array = np.load(shared / "data" / case["file"]).astype(float)
            result = decompose(array, rank=case["rank"])
            assert result.symmetry == case["symmetry"]
            assert true_error(array, result) <= case["target"], case
            assert result.status == ("degenerate" if case.get("degenerate") else "converged"), case


def test_below_the_true_rank_every_seed_finds_the_same_components():
    tensor = generate("iik", (17, 17, 18), 17)[0]
    errors = [decompose(tensor, rank=9, seed=seed).relative_error for seed in range(10)]
    assert max(errors) <= min(errors) * (1 + 1e-4)


def test_a_rank_near_the_sizes_is_refused_where_its_compression_would_not_fit():
    tensor = generate("iik", (80, 80, 80), 70)[0]
    with pytest.raises(SopdError, match=r"rank 70 needs 16\.4 MB.*raise --max-memory"):
        decompose(tensor, rank=70, max_memory=3 * tensor.nbytes)
    assert decompose(tensor, rank=70, max_memory=4 * tensor.nbytes).relative_error < 1e-9


@pytest.mark.parametrize("fit", [decompose, tucker])
@pytest.mark.parametrize("lowest", [-1, 0])
def test_a_symmetric_matrix_gets_its_dominant_eigenvalues_without_a_race(fit, lowest):
    random = np.random.default_rng(0)
    vectors, values = (
        np.linalg.qr(random.normal(size=(650, 650)))[0],
        random.uniform(lowest, 1, 650),
    )
    matrix = vectors * values @ vectors.T
    result = fit((matrix + matrix.T) / 2, rank=5)
    kept = (1 - result.relative_error**2) * (values @ values)
    assert kept == pytest.approx(np.sort(values**2)[-5:].sum(), rel=1e-6 if lowest else 1e-3)
    assert len(result.starts["status"]) <= 2


@pytest.mark.parametrize("fit", [decompose, tucker])
def test_a_sparse_symmetric_matrix_gets_its_dominant_eigenvalues(fit):
    matrix = np.random.default_rng(0).normal(size=(200, 200))
    energies = np.sort(np.linalg.eigvalsh(matrix + matrix.T) ** 2)
    result = fit(coo_array(matrix + matrix.T), rank=10)
    assert result.relative_error**2 == pytest.approx(energies[:-10].sum() / energies.sum())


@pytest.mark.parametrize(("rank", "is_doubtful"), [(3, False), (5, True)])
def test_a_streamed_fit_tells_of_doubt_that_it_doesnt_search(tmp_path, rank, is_doubtful):
    np.save(path := tmp_path / "a.npy", generate("ijk", (150, 140, 130), 3, noise=0.5)[0])
    result = decompose(path, rank=rank, max_memory=20_000_000)
    assert any("compressed form" in text for text in result.warnings) == is_doubtful
