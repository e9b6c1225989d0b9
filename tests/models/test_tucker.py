import json
from itertools import product

import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from benchmarks.tucker_cases import gradient_norm, multiply
from sopd_cli import SopdError
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.tucker.hosvd import smallest_ranks
from sopd_cli.tensors.dense import DenseTensor, symmetrize
from sopd_cli.tensors.long_mode import shortened

ITERATIVE = ("auto", "hooi", "als", "newton")
PATTERNS = [
    ("ijk", (9, 10, 11), (3, 4, 5)),
    ("iik", (10, 10, 7), (3, 3, 4)),
    ("kii", (6, 9, 9), (2, 3, 3)),
    ("iii", (8, 8, 8), (3, 3, 3)),
    ("ijij", (5, 6, 5, 6), (2, 3, 2, 3)),
    ("ij", (12, 15), (4, 4)),
]
LARGE = [("ijk", (70, 80, 90), (4, 6, 5)), ("kii", (50, 100, 100), (4, 6, 6))]


def planted(spec, shape, ranks, noise=0.0, seed=0):
    random, symmetry = np.random.default_rng(seed), parse_symmetry(spec)
    pairs = dict(zip(spec, zip(shape, ranks, strict=True), strict=True))
    factors = {name: np.linalg.qr(random.standard_normal(pair))[0] for name, pair in pairs.items()}
    core, draws = (symmetrize(random.standard_normal((1, *s)), symmetry)[0] for s in (ranks, shape))
    tensor = multiply(core, [factors[letter].T for letter in spec])
    return tensor + draws * noise * np.linalg.norm(tensor) / np.linalg.norm(draws)


def checked_error(tensor, result):
    """The error of the result's arrays, which must be the one that it reports."""
    model = multiply(result.arrays["core"], [result.factors[name].T for name in result.symmetry])
    error = np.sqrt(np.nansum((tensor - model) ** 2) / np.nansum(tensor**2))
    assert result.relative_error == pytest.approx(error, rel=1e-9, abs=1e-14)
    for factor in result.factors.values():
        known = np.nan_to_num(factor)
        np.testing.assert_allclose(known.T @ known, np.eye(factor.shape[1]), atol=1e-12)
    return error


def with_gaps(tensor, share):
    return np.where(np.random.default_rng(5).random(tensor.shape) < share, np.nan, tensor)


@pytest.mark.parametrize("method", ["hosvd", *ITERATIVE])
@pytest.mark.parametrize("pattern", PATTERNS + LARGE, ids=str)
def test_recovers_planted_subspaces(pattern, method):
    tensor = planted(*pattern)
    result = sopd_cli.tucker(tensor, rank=pattern[2], method=method)
    assert checked_error(tensor, result) < 1e-12
    assert (result.status, result.rank) == ("converged", pattern[2])
    assert len(result.factors) == len(set(pattern[0]))


@pytest.mark.parametrize("pattern", PATTERNS + LARGE, ids=str)
def test_methods_reach_one_stationary_model(pattern):
    tensor = planted(*pattern, noise=0.3)
    first, *others = (
        sopd_cli.tucker(tensor, rank=pattern[2], method=m, tol=1e-14) for m in ITERATIVE
    )
    assert gradient_norm(tensor, [first.factors[name] for name in first.symmetry]) < 1e-6
    for other in others:
        assert checked_error(tensor, other) == pytest.approx(first.relative_error, rel=1e-10)
        np.testing.assert_allclose(other.arrays["core"], first.arrays["core"], atol=1e-5)
    direct = sopd_cli.tucker(tensor, rank=pattern[2], method="hosvd")
    assert (
        first.relative_error - 1e-12 <= checked_error(tensor, direct) < 1.01 * first.relative_error
    )


@pytest.mark.parametrize("method", ["hooi", "als", "newton"])
@pytest.mark.parametrize("spec", ["iii", "iik"])
def test_shared_factors_never_raise_the_error(spec, method):
    for seed in range(3):
        tensor = planted(spec, (7, 7, 7), (2, 2, 2), noise=30, seed=seed)
        result = sopd_cli.tucker(tensor, rank=2, method=method, init="random")
        assert np.diff(result.convergence["relative_error"]).max() < 1e-13
        assert result.status == "converged"
        core = result.arrays["core"]
        np.testing.assert_allclose(core, core.swapaxes(0, 1), atol=1e-13)


def test_named_methods_share_their_start():
    tensor = planted(*PATTERNS[0], noise=0.3)
    direct = sopd_cli.tucker(tensor, rank=3, method="hosvd").relative_error
    for init in ("auto", "random"):
        fits = [sopd_cli.tucker(tensor, rank=3, method=name, init=init) for name in ITERATIVE[1:]]
        (first,) = {fit.convergence["relative_error"][0] for fit in fits}
        assert (first == pytest.approx(direct)) == (init == "auto")


def test_newton_needs_far_fewer_iterations_on_a_flat_spectrum():
    tensor = np.random.default_rng(1).standard_normal((12, 12, 12))
    newton = sopd_cli.tucker(tensor, rank=4, method="newton", tol=1e-18)
    assert gradient_norm(tensor, list(newton.factors.values())) < 1e-10
    hooi = sopd_cli.tucker(
        tensor, rank=4, method="hooi", tol=0, max_iterations=5 * newton.iterations
    )
    assert gradient_norm(tensor, list(hooi.factors.values())) > 1e-10


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(
    ("spec", "shape", "planted_ranks", "ranks"),
    [
        ("ijk", (40, 14, 15), (3, 8, 8), (3, 4, 4)),  # the lead letter has nothing to gain
        ("ijkl", (9, 8, 8, 7), (1, 5, 5, 5), (1, 3, 3, 3)),
        ("ijk", (90, 80, 70), (6, 6, 6), (5, 5, 5)),
        ("iik", (14, 14, 40), (7, 7, 3), (4, 4, 3)),
    ],
)
def test_a_converged_fit_has_little_left_to_gain(spec, shape, planted_ranks, ranks, noise):
    for seed in range(3):
        tensor = planted(spec, shape, planted_ranks, noise, seed)
        result = sopd_cli.tucker(tensor, rank=ranks)
        further = sopd_cli.tucker(tensor, rank=ranks, init=result, method="newton", tol=1e-14)
        assert result.relative_error < further.relative_error * (1 + 1e-6)


@pytest.mark.parametrize("shape", [(25, 30, 35), (90, 100, 110), (12, 14, 16, 18)])
def test_a_clear_gap_takes_one_sweep(shape):
    tensor = planted("ijkl"[: len(shape)], shape, [4] * len(shape), noise=0.05)
    result = sopd_cli.tucker(tensor, rank=4)
    further = sopd_cli.tucker(tensor, rank=4, method="hooi", tol=1e-14)
    assert result.iterations == 1
    assert result.relative_error == pytest.approx(further.relative_error, rel=1e-8)


@pytest.mark.parametrize(("tol", "is_spared"), [(1e-8, True), (1e-10, False)])
def test_the_lead_takes_a_pass_only_where_it_can_gain(tol, is_spared, monkeypatch):
    tensor = planted("ijkl", (28, 30, 32, 34), [4] * 4, noise=0.15)
    further = sopd_cli.tucker(tensor, rank=4, method="hooi", tol=1e-14)
    project, sizes = DenseTensor.project, []
    monkeypatch.setattr(
        DenseTensor, "project", lambda own, bases: sizes.append(own.size) or project(own, bases)
    )
    result = sopd_cli.tucker(tensor, rank=4, tol=tol)
    assert (sizes.count(tensor.size) == 1) == is_spared  # one pass after that of the start
    assert result.relative_error == pytest.approx(further.relative_error, rel=tol)


@pytest.mark.parametrize("size", [24, 100])
def test_weak_directions_survive_the_gram_matrices(size):
    random, weights = np.random.default_rng(0), 0.01 ** np.arange(6)
    core = np.einsum("r,ri,rj,rk->ijk", weights, *[np.eye(6)] * 3)
    tensor = multiply(core, [np.linalg.qr(random.standard_normal((size, 6)))[0].T for _ in "ijk"])
    assert checked_error(tensor, sopd_cli.tucker(tensor, rank=6, tol=0, max_iterations=3)) < 1e-13
    assert sopd_cli.tucker(tensor, rank=6).relative_error < 5e-11


def test_a_sample_of_fibres_hides_nothing():
    tensor = planted("ijk", (200, 50, 50), (3, 3, 3))
    hidden = np.zeros_like(tensor)
    tensor[:, 0], tensor[:, :, 0], tensor[1] = 0, 0, 0
    hidden[1, 0, 0] = 10 * np.linalg.norm(tensor)
    assert sopd_cli.tucker(tensor + hidden, rank=3).relative_error < 0.1


@pytest.mark.parametrize("size", [14, 90])
@pytest.mark.parametrize("target", [1e-2, 1e-6, 1e-10, 1e-13])
def test_target_error_is_met_with_small_ranks(size, target):
    grid = np.arange(size) + 1.0
    tensor = 1 / (grid[:, None, None] + 2 * grid[:, None] + 3 * grid)
    result = sopd_cli.tucker(tensor, target_error=target, symmetry="ijk")
    assert checked_error(tensor, result) <= target
    smaller = [max(rank - 2, 1) for rank in result.rank]
    assert (
        sopd_cli.tucker(tensor, rank=smaller, symmetry="ijk", method="hosvd").relative_error
        > target
    )


def test_target_error_finds_planted_ranks():
    for pattern in (*LARGE, ("ijk", (300, 40, 40), (35, 6, 7))):
        result = sopd_cli.tucker(planted(*pattern, noise=0.01), target_error=0.0105)
        assert result.rank == pattern[2]
    stored = 35 * 6 * 7 + 300 * 35 + 40 * 13
    assert result.details["compression_ratio"] == pytest.approx(300 * 1600 / stored)


def test_rank_choice_equals_a_full_search():
    core = np.random.default_rng(0).standard_normal((4, 5, 3)) ** 3
    sizes = {"i": 9, "j": 6, "k": 20}
    for allowance in np.linspace(0, (core**2).sum(), 9):
        costs = [
            p * q * r + 9 * p + 6 * q + 20 * r
            for p, q, r in product(range(1, 5), range(1, 6), range(1, 4))
            if (core**2).sum() - (core[:p, :q, :r] ** 2).sum() <= allowance + 1e-9
        ]
        p, q, r = smallest_ranks(core, parse_symmetry("ijk"), sizes, allowance).values()
        assert p * q * r + 9 * p + 6 * q + 20 * r == min(costs)


def test_a_target_that_is_met_within_a_sweep_ends_it():
    tensor = planted(*LARGE[0], noise=0.1)
    best = sopd_cli.tucker(tensor, rank=LARGE[0][2]).relative_error
    result = sopd_cli.tucker(tensor, rank=LARGE[0][2], target_error=best * (1 + 1e-4))
    assert result.status == "converged" and result.iterations == 1
    assert best * (1 + 1e-9) < checked_error(tensor, result) <= best * (1 + 1e-4)


def test_an_unreachable_target_is_stalled():
    tensor = planted(*PATTERNS[0], noise=0.3)
    assert sopd_cli.tucker(tensor, rank=2, target_error=0.01).status == "stalled"


@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize("pattern", PATTERNS[:2], ids=str)
def test_gaps_are_completed(pattern, share):
    tensor = planted(pattern[0], (16, 16, 14), pattern[2])
    holed = with_gaps(tensor, share)
    for result in (
        sopd_cli.tucker(holed, rank=pattern[2]),
        sopd_cli.tucker(holed, target_error=1e-8),
    ):
        assert checked_error(holed, result) < 1e-8
        assert result.rank == pattern[2]
        np.testing.assert_allclose(result.to_tensor(), tensor, atol=1e-7)
    again = sopd_cli.tucker(holed, rank=pattern[2], init=result)
    assert again.convergence["relative_error"][0] < 1e-8


@pytest.mark.parametrize("method", ["hooi", "als", "newton"])
@pytest.mark.parametrize("pattern", PATTERNS[:2], ids=str)
def test_named_methods_fill_gaps_in(pattern, method):
    holed = with_gaps(planted(*pattern, noise=0.1), 0.2)
    result = sopd_cli.tucker(holed, rank=pattern[2], method=method)
    expected = sopd_cli.tucker(holed, rank=pattern[2]).relative_error
    assert checked_error(holed, result) == pytest.approx(expected, rel=1e-6)
    assert np.diff(result.convergence["relative_error"]).max() < 1e-13


def test_few_observed_entries_and_an_empty_slice():
    tensor = planted("ijk", (50, 50, 50), (2, 2, 2))
    holed = with_gaps(tensor, 0.965)
    holed[3] = np.nan
    result = sopd_cli.tucker(holed, rank=2, symmetry="ijk")
    assert checked_error(holed, result) < 1e-9
    assert np.isnan(result.factors["i"]).any(axis=1).nonzero()[0].tolist() == [3]
    assert "slice 4" in result.warnings[0]
    np.testing.assert_allclose(result.to_tensor()[4:], tensor[4:], atol=1e-8)


@pytest.mark.parametrize("method", ["hosvd", *ITERATIVE])
def test_every_storage_gives_the_same_model(method):
    tensor = planted("iik", (12, 12, 7), (3, 3, 2), noise=0.1)
    tensor[np.abs(tensor) < 0.05] = 0
    expected = sopd_cli.tucker(tensor, rank=(3, 3, 2), method=method)
    for other, scale in (
        (coo_array(tensor), 1),
        (np.asfortranarray(tensor), 1),
        (tensor * 1e150, 1e150),
        (tensor * 1e-150, 1e-150),
    ):
        result = sopd_cli.tucker(other, rank=(3, 3, 2), method=method)
        slack = 1e-2 if method == "hosvd" else 1e-3
        assert result.relative_error == pytest.approx(expected.relative_error, rel=slack**2 * 50)
        np.testing.assert_allclose(
            result.arrays["core"] / scale, expected.arrays["core"], atol=slack
        )


def test_an_ignored_diagonal_has_no_effect():
    tensor = planted(*PATTERNS[1])
    spoilt = tensor + 5 * np.eye(10)[..., None]
    for given in (spoilt, coo_array(spoilt)):
        result = sopd_cli.tucker(given, rank=(3, 3, 4), ignore_diagonal=True)
        np.testing.assert_allclose(result.to_tensor(), tensor, atol=1e-7)


def test_symmetrized_errors_are_against_the_given_tensor():
    tensor = planted(*PATTERNS[1]) + 0.01 * np.random.default_rng(0).standard_normal((10, 10, 7))
    for options in ({"rank": (3, 3, 4)}, {"target_error": 0.05}):
        result = sopd_cli.tucker(tensor, symmetry="iik", symmetrize=True, **options)
        assert result.convergence["relative_error"][-1] == pytest.approx(
            checked_error(tensor, result)
        )


@pytest.mark.parametrize("method", ["hosvd", *ITERATIVE])
def test_awkward_tensors_get_a_finite_answer(method):
    zeros = sopd_cli.tucker(np.zeros((4, 5, 6)), rank=2, method=method)
    assert (zeros.relative_error, zeros.status) == (0, "converged")
    flat = np.random.default_rng(0).standard_normal((6, 1, 5))
    assert checked_error(flat, sopd_cli.tucker(flat, rank=(5, 1, 5), method=method)) < 1e-13
    for noise in (0, 0.1):
        tensor = planted("ijk", (8, 7, 6), (4, 2, 2), noise)
        result = sopd_cli.tucker(tensor, rank=(6, 2, 2), method=method)
        assert checked_error(tensor, result) <= noise + 1e-13
        assert "only 4 of the 6" in result.warnings[0]
        assert result.status == "converged"


@pytest.mark.parametrize("method", ["auto", "hosvd", "newton"])
def test_each_matches_single_fits(method):
    stack = np.array(
        [
            planted("iik", (6, 6, 5), (2, 2, 2), noise, seed)
            for seed, noise in enumerate((0, 0.2, 3, 0.1))
        ]
    )
    if method == "auto":
        stack[3, 0, 1, 2] = np.nan
    result = sopd_cli.tucker(stack, rank=2, each=True, method=method)
    alone = [sopd_cli.tucker(tensor, rank=2, method=method) for tensor in stack]
    np.testing.assert_allclose(result.to_tensor(), [own.to_tensor() for own in alone], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": (3, 11, 2)}, "11 vectors in a mode of size 10"),
        ({"rank": (3, 3)}, "one rank per mode"),
        ({"rank": (3, 2, 2)}, "share a factor"),
        ({"rank": 0}, "whole number"),
        ({}, "give --rank"),
        ({"rank": 2, "method": "hosvd", "starts": 3}, "direct"),
        ({"target_error": 0.1, "each": True}, "same ranks"),
        ({"rank": 2, "method": "hosvd", "ignore_diagonal": True}, "use --method auto"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(SopdError, match=message):
        sopd_cli.tucker(planted(*PATTERNS[1]), **options)


def test_reference_cases_reach_their_targets(shared):
    cases = json.loads((shared / "data" / "reference.json").read_text())
    for case, seed in product((case for case in cases if case["model"] == "tucker"), range(3)):
        tensor = np.load(shared / "data" / case["file"])
        assert (
            checked_error(tensor * 1.0, sopd_cli.tucker(tensor, rank=case["rank"], seed=seed))
            <= case["target"]
        )


def test_below_the_true_rank_the_default_is_no_worse_than_the_hosvd():
    for seed in range(12):
        tensor = sopd_cli.generate("ijk", (70, 90, 90), 5, noise=0.1, seed=seed)[0]
        direct = sopd_cli.tucker(tensor, rank=3, method="hosvd")
        assert sopd_cli.tucker(tensor, rank=3).relative_error <= direct.relative_error


def test_a_matrix_with_a_flat_spectrum_is_solved_at_once():
    matrix = np.random.default_rng(0).standard_normal((200, 200))
    result, values = sopd_cli.tucker(matrix, rank=10), np.linalg.svdvals(matrix)
    assert result.iterations <= 1
    assert result.relative_error == pytest.approx(np.linalg.norm(values[10:]) / result.norm)


@pytest.mark.parametrize("store", [np.asarray, coo_array])
def test_a_matrix_reaches_its_truncated_svd(store):
    matrix = sopd_cli.generate("ij", (700, 600), 12, noise=0.05, spread=10)[0]
    values = np.linalg.svd(matrix, compute_uv=False)
    result = sopd_cli.tucker(store(matrix), rank=4)
    best = np.linalg.norm(values[4:]) / np.linalg.norm(values)
    assert checked_error(matrix, result) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("ranks", [(1, 1, 1), (3, 3, 1), (1, 2, 2)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_a_square_core_does_not_hide_what_is_left_to_gain(ranks, seed):
    tensor = sopd_cli.generate("ijk", (15, 20, 18), 10, noise=0.05, seed=seed)[0]
    result = sopd_cli.tucker(tensor, rank=ranks, starts=1)
    further = sopd_cli.tucker(tensor, rank=ranks, init=result, method="newton", tol=1e-14)
    assert result.relative_error == pytest.approx(further.relative_error, rel=1e-6)


@pytest.mark.parametrize("store", [np.asarray, coo_array])
@pytest.mark.parametrize("nodes", [7, 400])
def test_a_hub_is_no_resting_place(nodes, store):
    """It leads the spectrum, but the best vector is half the hub and half its links in a layer."""
    star = np.zeros((nodes, nodes, 3))
    star[0, 1:] = star[1:, 0] = np.tile(np.diag([1, 2, 3]), (nodes // 3, 1))
    result = sopd_cli.tucker(store(star), rank=1)
    assert checked_error(star, result) == pytest.approx((1 - 9 / 28) ** 0.5)


@pytest.mark.parametrize("spec", ["ijk", "iik"])
def test_strong_white_noise_starts_no_race(spec):
    result = sopd_cli.tucker(planted(spec, (40, 40, 30), (4, 4, 4), noise=0.5), rank=4)
    assert len(result.starts["status"]) == 1


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_rank_that_no_core_can_use_is_kept(is_streamed, tmp_path):
    matrix = sopd_cli.generate("ij", (900, 1000), 11, noise=0.03, weights="signed")[0]
    np.save(path := tmp_path / "matrix.npy", matrix)
    options = {"rank": (1, 10), "max_memory": 10_000_000 if is_streamed else None}
    result = sopd_cli.tucker(path, **options)
    assert (result.rank, "passes" in result.details) == ((1, 10), is_streamed)
    assert "uses only 1 of the 10 columns" in result.warnings[0]
    again = sopd_cli.tucker(path, init=result, **options)
    assert checked_error(matrix, again) <= checked_error(matrix, result) + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_an_ignored_diagonal_leaves_a_covariance_its_weak_factor(seed):
    """Zeros on the diagonal make negative eigenvalues, which are stronger than that factor."""
    loadings = np.random.default_rng(seed).standard_normal((30, 4)) * np.geomspace(1, 0.3, 4)
    result = sopd_cli.tucker(loadings @ loadings.T + np.eye(30), rank=4, ignore_diagonal=True)
    assert result.relative_error < 1e-8


@pytest.mark.parametrize(
    ("spec", "shape"), [("ijk", (2500, 6, 7)), ("ijk", (6, 2500, 7)), ("iik", (6, 6, 3000))]
)
@pytest.mark.parametrize("order", "CF")
def test_a_long_mode_is_finished_on_a_stand_in_with_the_same_optimum(
    monkeypatch, spec, shape, order
):
    tensor = np.asarray(sopd_cli.generate(spec, shape, 2, noise=0.1)[0], order=order)
    stand_ins = []
    monkeypatch.setattr(
        "sopd_cli.models.tucker.long_mode.shortened",
        lambda own: stand_ins.append(own.shape) or shortened(own),
    )
    result = sopd_cli.tucker(tensor, rank=4)
    error = np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)
    assert stand_ins == [shape] and result.relative_error == pytest.approx(error, rel=1e-11)
    assert result.convergence["relative_error"][-1] == pytest.approx(error, rel=1e-9)
    monkeypatch.setattr("sopd_cli.models.tucker.long_mode.SHRINKAGE", np.inf)
    plain = sopd_cli.tucker(tensor, rank=4)
    assert result.relative_error == pytest.approx(plain.relative_error, rel=1e-6)


@pytest.mark.parametrize(("seed", "is_trapped"), [(0, True), (1, False)])
def test_a_compressed_races_winner_goes_on_only_if_it_beat_the_first_fit(seed, is_trapped):
    tensor = sopd_cli.generate("ijk", (48, 50, 52), 16, noise=0.1, seed=seed)[0]
    first, result = sopd_cli.tucker(tensor, rank=5, starts=1), sopd_cli.tucker(tensor, rank=5)
    assert len(result.starts["status"]) > 4
    assert (checked_error(tensor, result) < (1 - 1e-4) * first.relative_error) == is_trapped
    assert ("newton" in result.convergence["stage"]) == is_trapped


def test_a_sketched_hosvd_is_near_the_exact_one_without_a_gap():
    points = np.random.default_rng(0).standard_normal((700, 5))
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 8)
    energies = np.linalg.eigvalsh(kernel) ** 2
    exact = np.sqrt(energies[:-60].sum() / energies.sum())
    assert sopd_cli.tucker(kernel, rank=60, method="hosvd").relative_error < 1.01 * exact


def test_among_many_equal_components_it_does_no_worse_than_cp():
    tensor = sopd_cli.generate("ijk", (70, 60, 50), 30, noise=0.1)[0]
    errors = [fit(tensor, rank=4).relative_error for fit in (sopd_cli.tucker, sopd_cli.decompose)]
    assert errors[0] <= errors[1]
