"""CP fits of tensors with gaps and of sparse tensors, as users meet them."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli.api.fitting import fit
from sopd_cli.errors import SopdError
from sopd_cli.models.cp import plentiful
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.monitor import Monitor
from sopd_cli.tensors import masks, spectral
from sopd_cli.tensors.data import Data

SHAPES = {
    "ij": (30, 25),
    "ii": (30, 30),
    "ijk": (12, 13, 14),
    "iik": (14, 14, 12),
    "iii": (14, 14, 14),
    "ijij": (7, 8, 7, 8),
}


def planted(spec="iik", missing=0.3, noise=0.0, shape=None, rank=3):
    tensor, _ = sopd_cli.generate(spec, shape or SHAPES[spec], rank, noise=noise, seed=1)
    is_gap = np.random.default_rng(2).random(tensor.shape) < missing
    return tensor, np.where(is_gap, np.nan, tensor)


def observed_error(result, given):
    return np.sqrt(np.nansum((result.to_tensor() - given) ** 2) / np.nansum(given**2))


def network(size, members=12, rank=4):
    """Communities that are each active in two of six slices."""
    random, places, values = np.random.default_rng(0), [], []
    for r in range(rank):
        nodes, loadings = random.choice(size, members, replace=False), 1 + random.random(members)
        places.append(
            [grid.ravel() for grid in np.meshgrid(nodes, nodes, [r, r + 2], indexing="ij")]
        )
        values.append(np.einsum("i,j,k", loadings, loadings, 1 + random.random(2)).ravel())
    return coo_array((np.concatenate(values), tuple(np.hstack(places))), (size, size, 6))


@pytest.mark.parametrize("spec", SHAPES)
@pytest.mark.parametrize("missing", [0.02, 0.3, 0.55])
def test_gaps_are_completed(spec, missing):
    whole, given = planted(spec, missing)
    result = sopd_cli.decompose(given, rank=3)
    assert (result.symmetry, result.status) == (spec, "converged")
    np.testing.assert_allclose(result.to_tensor(), whole, atol=1e-7)


@pytest.mark.parametrize("method", ["als", "lbfgs", "ncg", "gauss-newton"])
@pytest.mark.parametrize("spec", ["ijk", "iik"])
def test_named_methods_reach_the_same_optimum(spec, method):
    _, given = planted(spec, noise=0.1)
    result = sopd_cli.decompose(given, rank=3, method=method, init="svd")
    assert result.relative_error == pytest.approx(observed_error(result, given), rel=1e-10)
    best = sopd_cli.decompose(given, rank=3)
    assert result.relative_error == pytest.approx(best.relative_error, rel=1e-5)


@pytest.mark.parametrize("spec", ["ijk", "iik"])
@pytest.mark.parametrize("gram_size", [600, 10])
def test_a_list_of_few_entries_is_enough(spec, gram_size, monkeypatch):
    monkeypatch.setattr(spectral, "GRAM_SIZE", gram_size)
    whole, given = planted(spec, 0.97, shape=(60, 60, 60))
    places = np.nonzero(~np.isnan(given))
    data = Data(coo_array((whole[places], places), whole.shape), unlisted_missing=True)
    np.testing.assert_allclose(sopd_cli.decompose(data, rank=3).to_tensor(), whole, atol=1e-6)


@pytest.mark.parametrize("faithful", [0.0, np.inf])
@pytest.mark.parametrize("spec", ["ijk", "iik"])
def test_races_on_a_smaller_tensor_find_the_optimum(spec, faithful, monkeypatch):
    monkeypatch.setattr(plentiful, "FAITHFUL", faithful)
    given, _ = planted(spec, shape=(20, 20, 300), rank=8)
    given[:5, 3:9, :20] = np.nan
    result, searched = (sopd_cli.decompose(given, rank=3, starts=n) for n in (None, 12))
    assert len(result.starts["status"]) > 1
    assert result.relative_error == pytest.approx(observed_error(result, given))
    assert result.relative_error <= 1.0001 * searched.relative_error


def test_pairs_of_components_may_go_in_parts(monkeypatch):
    monkeypatch.setattr(masks, "PARTIAL_ENTRIES", 1)
    _, given = planted("ijk", 0.1, rank=12)
    result = sopd_cli.decompose(given, rank=12, starts=1, max_iterations=3)
    assert result.relative_error == pytest.approx(observed_error(result, given))
    assert result.relative_error < 0.3


def test_what_lies_under_a_mask_has_no_effect():
    _, given = planted(noise=0.1)
    expected, observed = sopd_cli.decompose(given, rank=3), ~np.isnan(given)
    for hidden in (np.inf, 1e300):
        result = sopd_cli.decompose(np.where(observed, given, hidden), rank=3, observed=observed)
        np.testing.assert_array_equal(result.factors["i"], expected.factors["i"])


def test_mirrors_are_known_but_not_counted_twice():
    whole, _ = planted(noise=0.2)
    triangle = np.where(np.tri(14, dtype=bool)[..., None], whole, np.nan)
    triangle[:7] = whole[:7]
    result = sopd_cli.decompose(triangle, rank=3)
    assert result.norm == pytest.approx(np.sqrt(np.nansum(triangle**2)))
    # At the least-squares optimum over the given entries, the residual is orthogonal to each term.
    a, c = result.factors["i"], result.factors["k"]
    residual = np.nan_to_num(triangle - result.to_tensor())
    np.testing.assert_allclose(np.einsum("ijk,ir,jr->kr", residual, a, a), 0, atol=1e-9)
    slope = np.einsum("ijk,jr,kr->ir", residual + residual.swapaxes(0, 1), a, c)
    assert np.abs(slope).max() < 1e-3 * np.linalg.norm(residual)


def test_a_triangle_needs_its_symmetry_stated():
    whole, _ = planted()
    triangle = np.where(np.tri(14, dtype=bool)[..., None], whole, np.nan)
    with pytest.raises(SopdError, match="can't be measured; give --symmetry"):
        sopd_cli.decompose(triangle, rank=3)
    result = sopd_cli.decompose(triangle, rank=3, symmetry="iik")
    np.testing.assert_allclose(result.to_tensor(), whole, atol=1e-7)


@pytest.mark.parametrize(("shape", "missing"), [((14, 14, 12), 0.3), ((90, 90, 100), 0.0)])
def test_empty_and_thin_slices_are_named(shape, missing):
    whole, given = planted(missing=missing, shape=shape)
    given[2] = given[:, 2] = given[..., 4] = given[..., 6] = np.nan
    given[0, 1, 6] = whole[0, 1, 6]
    result = sopd_cli.decompose(given, rank=3)
    assert result.relative_error < 1e-9
    for letter, row in (("i", 2), ("k", 4)):
        assert list(np.flatnonzero(np.isnan(result.factors[letter]).any(axis=1))) == [row]
        np.testing.assert_allclose(np.nansum(result.factors[letter] ** 2, axis=0), 1)
    for warning, place in zip(result.warnings, ("3 of 'i'", "5 of 'k'", "7 of 'k'"), strict=True):
        assert f"slice {place}" in warning


def test_a_ridge_shrinks_as_it_does_without_gaps():
    whole, given = planted(missing=0.5, shape=(30, 30, 30))
    complete, partial = (sopd_cli.decompose(own, rank=3, ridge=0.2) for own in (whole, given))
    np.testing.assert_allclose(partial.weights, complete.weights, rtol=0.03)
    assert partial.relative_error == pytest.approx(observed_error(partial, given))


def test_a_matrix_with_gaps_has_orthogonal_factors():
    factors = sopd_cli.decompose(planted("ij", noise=0.1)[1], rank=3).factors
    np.testing.assert_allclose(factors["i"].T @ factors["i"], np.eye(3), atol=1e-3)


def test_pcls_is_refused_with_a_reason():
    with pytest.raises(SopdError, match="needs every entry"):
        sopd_cli.decompose(planted()[1], rank=3, method="pcls")
    with pytest.raises(SopdError, match="dense slice"):
        sopd_cli.decompose(network(20_000), rank=4, method="pcls")


def test_a_stack_with_gaps_keeps_its_symmetry_and_its_warnings():
    stack = np.stack([planted()[1]] * 3)
    stack[1, :, :, 0] = np.nan
    result = sopd_cli.decompose(stack, rank=3, each=True)
    assert result.symmetry == "iik" and result.relative_error.max() < 1e-9
    assert "1 of 3 tensors" in result.warnings[0]


@pytest.mark.parametrize("options", [{}, {"nonnegative": "k"}])
def test_an_interrupted_fit_resumes_to_the_same_model(options):
    class Impatient(Monitor):
        calls = 0

        def should_stop(self):
            self.calls += 1
            return self.calls > 45

    data, settings = Data(planted(missing=0.6, noise=0.5)[1]), CpSettings(rank=4, **options)
    partial = fit(data, settings, Impatient())
    assert partial.status == "interrupted"
    assert partial.relative_error == pytest.approx(observed_error(partial, data.entries))
    resumed, direct = fit(data, settings, resume=partial), fit(data, settings)
    np.testing.assert_allclose(resumed.weights, direct.weights, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "als", "lbfgs", "gauss-newton", "pcls", "pcls-power"])
def test_sparse_equals_dense(method):
    tensor = network(60)
    sparse, dense = (
        sopd_cli.decompose(own, rank=4, method=method) for own in (tensor, tensor.toarray())
    )
    assert sparse.symmetry == "iik"
    assert sparse.relative_error == pytest.approx(dense.relative_error, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"ignore_diagonal": True}, {"nonnegative": "ik"}])
def test_a_large_network_is_never_dense(options):
    tensor = network(20_000)
    if "ignore_diagonal" in options:
        tensor.data[tensor.coords[0] == tensor.coords[1]] = np.inf
    tracemalloc.start()
    result = sopd_cli.decompose(tensor, rank=4, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.symmetry, result.status) == ("iik", "converged")
    assert result.relative_error < 1e-9 and peak < 100e6


def test_the_normal_matrices_obey_the_memory_limit():
    tensor = np.random.default_rng(0).random((200, 30, 30))
    tensor[tensor < 0.1] = np.nan
    with pytest.raises(SopdError, match=r"gaps at rank 60 needs .* raise --max-memory"):
        sopd_cli.decompose(tensor, rank=60, max_memory=20_000_000)


@pytest.mark.parametrize(
    "options", [{}, {"nonnegative": "k"}, {"orthogonal": "i"}, {"basis": {"k": np.eye(30)[:, :9]}}]
)
@pytest.mark.parametrize("missing", [0, 0.01, 0.6])
def test_a_tolerance_of_zero_never_converges(options, missing):
    random = np.random.default_rng(0)
    tensor = np.einsum("ir,jr,kr->ijk", *(random.random((size, 3)) for size in (70, 60, 30)))
    tensor += 0.01 * random.standard_normal(tensor.shape)
    tensor[random.random(tensor.shape) < missing] = np.nan
    result = sopd_cli.decompose(tensor, rank=3, tol=0, max_iterations=70, **options)
    assert (result.status, result.iterations) == ("max_iterations", 70)


def test_the_command_suggests_and_ignores_a_diagonal(sopd):
    whole, _ = planted()
    given = whole.copy()
    given[np.arange(14), np.arange(14)] = 1
    np.save("a.npy", given)
    assert "--ignore-diagonal" in sopd("decompose a.npy -r 3 -o plain.h5").lines[0]["warnings"][0]
    assert sopd("decompose a.npy -r 3 --ignore-diagonal").lines[0]["warnings"] == []
    assert sopd("export a.sopd.h5 tensor -o filled.npy").exit_code == 0
    np.testing.assert_allclose(np.load("filled.npy"), whole, atol=1e-7)


def test_reference_cases(shared):
    for case in json.loads((shared / "data" / "reference.json").read_text()):
        if "missing" in case or "nonnegative" in case:
            given = np.load(shared / "data" / case["file"])
            letters = case.get("nonnegative", "")
            result = sopd_cli.decompose(given, rank=case["rank"], nonnegative=letters)
            assert observed_error(result, given) <= case["target"], case["file"]


@pytest.mark.parametrize(("seeds", "missing"), [(5, 0.03), (1, 0.3)])
def test_below_the_true_rank_the_best_components_are_chosen(seeds, missing):
    whole = sopd_cli.generate("ijk", (40, 44, 48), 10, noise=0.1, seed=7)[0]
    given = np.where(np.random.default_rng(7).random(whole.shape) < missing, np.nan, whole)
    best = sopd_cli.decompose(given, rank=5, init=sopd_cli.decompose(whole, rank=5))
    for seed in range(seeds):
        result = sopd_cli.decompose(given, rank=5, seed=seed)
        assert result.relative_error < 1.0001 * best.relative_error, seed


def test_a_sparse_tensor_may_list_most_of_its_entries_as_gaps():
    tensor = sopd_cli.generate("ijk", SHAPES["ijk"], 3, noise=0.3)[0]
    tensor[np.random.default_rng(0).random(tensor.shape) < 0.6] = np.nan
    errors = [sopd_cli.decompose(own, rank=4).relative_error for own in (coo_array(tensor), tensor)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


@pytest.mark.parametrize("spec", ["ii", "iik"])
def test_an_orthogonal_fit_finds_components_weaker_than_its_gaps(spec):
    random = np.random.default_rng(4)
    rows = np.linalg.qr(random.standard_normal((20, 4)))[0]
    weights = [1, -0.5, 0.03, -0.02] * random.uniform(0.5, 1, (6, 4))
    tensor = np.einsum("ir,jr,kr->ijk", rows, rows, weights)[
        ..., 0 if spec == "ii" else slice(None)
    ]
    tensor[random.random(tensor.shape) < 0.4] = np.nan
    assert sopd_cli.decompose(tensor, rank=4, symmetry=spec, orthogonal="i").relative_error < 1e-7


@pytest.mark.parametrize("fit", [sopd_cli.decompose, sopd_cli.tucker])
@pytest.mark.parametrize(("spec", "shape"), [("ijk", (20, 17, 23)), ("iik", (19, 19, 24))])
@pytest.mark.parametrize("seed", range(3))
def test_zeros_in_the_gaps_drown_no_weak_component(fit, spec, shape, seed):
    tensor = sopd_cli.generate(spec, shape, 3, spread=1e4, weights="positive", seed=seed)[0]
    observed = np.random.default_rng(seed).random(shape) > 0.3
    result = fit(tensor, rank=3, symmetry=spec, observed=observed)
    assert np.linalg.norm(result.to_tensor() - tensor) < 1e-8 * np.linalg.norm(tensor)


@pytest.mark.parametrize(("fit", "most"), [(sopd_cli.decompose, 12), (sopd_cli.tucker, 25)])
@pytest.mark.parametrize(("spec", "missing"), [("ijk", 0.03), ("ijk", 0.3), ("iik", 0.6)])
def test_plentiful_entries_need_one_short_descent(fit, most, spec, missing):
    tensor = sopd_cli.generate(spec, (40, 40, 44), 4, noise=0.02, collinearity=0.8, seed=1)[0]
    observed = np.random.default_rng(0).random(tensor.shape) > missing
    result = fit(tensor, rank=4, symmetry=spec, observed=observed)
    assert np.linalg.norm(result.to_tensor() - tensor) < 0.0205 * np.linalg.norm(tensor)
    assert result.starts["iterations"].sum() <= most


@pytest.mark.parametrize("seed", [1, 4])
def test_a_race_under_a_ridge_keeps_the_weak_component_of_its_first_fit(seed):
    options = {"noise": 0.01, "spread": 100, "weights": "positive", "seed": seed}
    tensor = sopd_cli.generate("ijk", SHAPES["ijk"], 3, **options)[0]
    tensor[np.random.default_rng(2).random(tensor.shape) < 0.6] = np.nan
    first = sopd_cli.decompose(tensor, rank=3)
    again = sopd_cli.decompose(tensor, rank=3, init=first, starts=2)
    assert again.relative_error <= first.relative_error * (1 + 1e-9) < 0.01
