import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.api.fitting import fit
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.tensors.data import Data


def planted(objects=9, subjects=5):
    random = np.random.default_rng(0)
    space, weights = random.standard_normal((objects, 2)), random.uniform(0.2, 2, (subjects, 2))
    weights[0, 1] = 0
    return space - space.mean(axis=0), weights, np.sqrt((space[:, None] - space) ** 2 @ weights.T)


def matches(result, space):
    cosines = result.factors["i"].T @ (space / np.linalg.norm(space, axis=0))
    return np.abs(cosines).max(axis=0).min() > 1 - 1e-8


def test_recovers_the_space_and_the_weights():
    space, _, distances = planted()
    result = sopd_cli.indscal(distances, rank=2, unscaled=True)
    assert matches(result, space)
    found, found_weights = result.arrays["space"], result.arrays["subject_weights"]
    np.testing.assert_allclose(
        (found[:, None] - found) ** 2 @ found_weights.T, distances**2, atol=1e-7
    )
    assert found_weights.min() >= 0
    np.testing.assert_allclose(found_weights.mean(axis=0), 1)
    np.testing.assert_allclose(result.arrays["explained"], 1)


def test_every_form_of_the_data_gives_the_same_result():
    space, weights, distances = planted()
    expected = sopd_cli.indscal(distances, rank=2).scores("k")
    lower = np.where(np.tri(9, k=-1, dtype=bool)[..., None], distances, np.nan)
    forms = [
        (distances * [1e150, 3e150, 2e150, 1e149, 1e151], {}),
        (np.moveaxis(distances, 2, 0), {}),
        (distances**2, {"squared": True}),
        (np.einsum("ir,jr,kr->ijk", space, space, weights), {"scalar_products": True}),
        (lower, {}),
        (np.nan_to_num(lower), {"symmetrize": True}),
        (distances + 7 * np.eye(9)[..., None], {"ignore_diagonal": True}),
    ]
    for data, options in forms:
        np.testing.assert_allclose(
            sopd_cli.indscal(data, rank=2, **options).scores("k"), expected, atol=1e-7
        )


def test_a_cube_shows_which_mode_counts_subjects():
    space, _, distances = planted(6, 6)
    assert matches(sopd_cli.indscal(np.moveaxis(distances, 2, 0), rank=2), space)


def test_one_matrix_is_classical_scaling():
    distances = planted()[2][..., 1]
    result = sopd_cli.indscal(distances, rank=2, unscaled=True)
    found = result.arrays["space"]
    np.testing.assert_allclose(np.linalg.norm(found[:, None] - found, axis=2), distances, atol=1e-7)


def test_one_matrix_gets_its_principal_axes():
    distances, centring = np.ceil(3 * planted()[2][..., 1]), np.eye(9) - 1 / 9
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    expected = (vectors[:, -2:] * np.sqrt(values[-2:]))[:, ::-1]
    found = sopd_cli.indscal(distances, rank=2, unscaled=True).arrays["space"]
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-3)


def test_a_triangle_of_zeros_is_not_averaged_in():
    space, weights, _ = planted()
    products = np.einsum("ir,jr,kr->kij", space, space, weights)
    given = np.stack([np.tril(products[0]), np.triu(products[1]), *products[2:]])
    result = sopd_cli.indscal(given, rank=2, scalar_products=True, symmetrize=True, unscaled=True)
    np.testing.assert_allclose(result.to_tensor().T, products, atol=1e-7)


def test_zeros_and_similarities_get_a_warning():
    def warnings(values):
        return " ".join(Judgements(Data(values), IndscalSettings(rank=2)).warnings)

    distances = planted()[2]
    ratings = np.ceil(7 * distances / distances.max())
    assert not warnings(ratings)
    assert "like similarities" in warnings(np.where(ratings, 8 - ratings, np.nan))
    ratings[[0, 1], [1, 0], 2] = 0
    assert warnings(ratings).startswith("2 entries off the diagonal are 0")


def test_a_subject_without_judgements_is_called_by_name():
    data = Data(planted()[2] * [1, np.nan, 1, 1, 1], labels={2: list("abcde")})
    with pytest.raises(SopdError, match="subject 'b' has no"):
        fit(data, IndscalSettings(rank=2))


def test_missing_pairs_are_estimated():
    space, _, distances = planted()
    for first, second, subject in ((0, 1, 0), (2, 7, 1), (3, 4, 1), (5, 8, 4)):
        distances[first, second, subject] = distances[second, first, subject] = np.nan
    result = sopd_cli.indscal(distances, rank=2)
    assert matches(result, space)
    assert result.status == "converged"
    assert result.warnings[-1].startswith("4 dissimilarities are missing")
    assert result.convergence["stage"][-1] == "refill"
    limited = sopd_cli.indscal(distances, rank=2, tol=0, max_iterations=60)
    assert (limited.status, limited.iterations) == ("max_iterations", 60)
    projected = sopd_cli.project(result, distances, free="k")
    np.testing.assert_allclose(projected.scores("k"), result.scores("k"), atol=1e-7)


@pytest.mark.parametrize("moment", [("lbfgs", 3), ("refill", 0)])
def test_a_fit_with_missing_pairs_resumes_exactly(moment):
    class Impatient(sopd_cli.Monitor):
        is_time = False

        def report(self, progress):
            self.is_time = (progress.stage, progress.iteration) == moment

        def should_stop(self):
            return self.is_time

    distances = planted()[2] ** 0.9
    distances[[0, 1, 2, 7], [1, 0, 7, 2], 0] = np.nan
    data, settings = Data(distances), IndscalSettings(rank=2)
    partial = fit(data, settings, Impatient())
    assert partial.status == "interrupted"
    np.testing.assert_array_equal(
        fit(data, settings, resume=partial).factors["i"], fit(data, settings).factors["i"]
    )


@pytest.mark.parametrize("options", [{}, {"scalar_products": True}])
def test_the_data_is_copied_once(options):
    distances = np.moveaxis(planted(150, 100)[2], 2, 0).copy()
    sopd_cli.indscal(distances[:, :9, :9], rank=2, **options)  # whatever it imports
    tracemalloc.start()
    sopd_cli.indscal(distances, rank=2, starts=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * distances.nbytes


def test_weights_stay_non_negative():
    space, weights, _ = planted()
    weights[1, 0] = -0.5
    result = sopd_cli.indscal(
        np.einsum("ir,jr,kr->ijk", space, space, weights), rank=2, scalar_products=True
    )
    assert result.arrays["subject_weights"].min() == 0
    assert result.arrays["explained"].argmin() == 1
    assert result.arrays["explained"].mean() == pytest.approx(result.details["explained"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: -data, "negative dissimilarity"),
        (lambda data: 9 - data, "similarities"),
        (lambda data: data * np.tri(9)[..., None], "--symmetrize"),
        (lambda data: data[:8], "square matrix"),
        (lambda data: np.where(data > 2, np.inf, data), "infinite"),
        (lambda data: data * [1, np.nan, 1, 1, 1], "subject 2"),
    ],
)
def test_other_data_is_refused(spoil, message):
    with pytest.raises(SopdError, match=message):
        sopd_cli.indscal(spoil(planted()[2]), rank=2)


def test_helms_colours_form_a_circle(shared):
    result = sopd_cli.indscal(np.load(shared / "data" / "helm_dissimilarities.npy"), rank=2)
    assert round(100 * result.details["explained"], 1) == 90.8
    points = result.factors["i"] @ [1, 1j]
    turns = np.angle(np.roll(points, -1) / points)
    assert abs(np.sign(turns).sum()) == 10
    assert abs(turns.sum()) == pytest.approx(2 * np.pi)
    assert np.abs(points).max() < 1.5 * np.abs(points).min()
    weights = result.arrays["subject_weights"]
    ratios = weights[:, 1] / weights[:, 0]
    assert ratios[-5:].max() < ratios[:-5].min()


def with_gaps(seed, missing, noise=0.0, objects=20, subjects=8, rank=3, is_alike=False):
    """Whole dissimilarities and the same with gaps, which may be alike for all subjects."""
    random = np.random.default_rng(seed)
    points = random.standard_normal((objects, rank)) * 0.6 ** np.arange(rank)
    whole = np.sqrt((points[:, None] - points) ** 2 @ random.random((rank, subjects)))
    errors = np.triu(noise * random.standard_normal((subjects, objects, objects)), 1).T
    whole *= np.exp(errors + errors.swapaxes(0, 1))
    is_gap = np.triu(random.random((1 if is_alike else subjects, objects, objects)) < missing, 1).T
    return whole, np.where(is_gap | is_gap.swapaxes(0, 1), np.nan, whole)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("missing", "is_alike"), [(0.2, False), (0.7, False), (0.4, True)])
@pytest.mark.parametrize("unscaled", [False, True])
def test_exact_data_gives_the_same_model_with_gaps(seed, missing, is_alike, unscaled):
    whole, given = with_gaps(seed, missing, is_alike=is_alike)
    expected, result = (sopd_cli.indscal(own, rank=3, unscaled=unscaled) for own in (whole, given))
    assert result.status == "converged"
    for name in ("space", "subject_weights"):
        np.testing.assert_allclose(result.arrays[name], expected.arrays[name], atol=1e-6)


def test_the_error_with_gaps_is_the_least_over_their_values():
    _, given = with_gaps(0, 0.3, noise=0.1, objects=9, subjects=4, rank=2)
    result = sopd_cli.indscal(given, rank=2, unscaled=True)
    centring = np.kron(*[np.eye(9) - 1 / 9] * 2)

    def least_squares(model):
        for products, own in zip(-(given.T**2) / 2, model.T, strict=True):
            residual = centring @ np.nan_to_num(products - own).ravel()
            free = centring[:, np.isnan(products).ravel()]
            yield np.sum((residual - free @ np.linalg.lstsq(free, residual)[0]) ** 2)

    model = result.to_tensor()
    residuals, totals = (np.array([*least_squares(own)]) for own in (model, 0 * model))
    assert result.relative_error**2 == pytest.approx(residuals.sum() / totals.sum(), rel=1e-9)
    np.testing.assert_allclose(result.arrays["explained"], 1 - residuals / totals)
    np.testing.assert_allclose(result.arrays["space"].mean(axis=0), 0, atol=1e-12)


def test_a_spare_axis_with_gaps_leaves_exact_data_exact():
    result = sopd_cli.indscal(with_gaps(0, 0.1, rank=2)[1], rank=3)
    assert result.status == "converged" and result.relative_error < 1e-9


def test_a_subject_with_too_few_pairs_is_named():
    distances = planted()[2]
    kept = distances[0, 1, 3]
    distances[..., 3] = np.nan
    distances[0, 1, 3] = kept
    assert "observed in slice 4 of 'k'" in sopd_cli.indscal(distances, rank=2).warnings[-1]


def test_a_start_from_a_result_keeps_its_estimates_of_missing_pairs():
    distances = planted()[2]
    is_gap = np.triu(np.random.default_rng(0).random((5, 9, 9)) < 0.25, 1).T
    distances[is_gap | is_gap.swapaxes(0, 1)] = np.nan
    first = sopd_cli.indscal(distances, rank=2)
    again = sopd_cli.indscal(distances, rank=2, init=first, max_iterations=3)
    assert max(first.relative_error, again.relative_error) < 1e-7


def test_new_subjects_get_no_weight_on_an_axis_of_weight_zero():
    products = np.diag([2.0, -1, -1])
    fitted = sopd_cli.indscal(products, rank=2, scalar_products=True)
    fitted.factors["i"][:, 1] = 0, 1, 0
    projected = sopd_cli.project(fitted, np.eye(3), free="k")
    assert fitted.weights[1] == projected.arrays["subject_weights"][0, 1] == 0
    assert projected.relative_error == pytest.approx((2 / 3) ** 0.5)


def test_a_list_may_repeat_all_of_its_pairs_but_not_some(sopd):
    rows = [f"s{s},p{a},p{b},{s * (a - b)}" for s in (1, 2) for a in range(4) for b in range(a)]
    for name, more in (("all", rows), ("some", rows[:3])):
        Path(f"{name}.csv").write_text("\n".join(["subject,a,b,rating", *rows, *more]))
    assert sopd("indscal all.csv -r 1 -s kii --mirror").lines[0]["relative_error"] < 1e-9
    assert "average" in sopd("indscal some.csv -r 1 -s kii --mirror").stderr


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_range_chooses_the_axes_and_keeps_whole_models(missing):
    random, (*_, distances) = np.random.default_rng(1), planted(14, 8)
    errors = np.exp(0.02 * random.standard_normal(distances.shape))
    errors[random.random(errors.shape) < missing / 2] = np.nan
    distances = distances * errors * errors.swapaxes(0, 1)
    result = sopd_cli.indscal(distances, rank=range(1, 5), unscaled=True)
    assert (result.model, result.rank) == ("indscal", 2)
    assert result.details["rank_evidence"][1]["agreed"] > 1
    alone = sopd_cli.indscal(distances, rank=2, unscaled=True)
    np.testing.assert_allclose(result.arrays["space"], alone.arrays["space"], atol=1e-3)
    for rank, model in result.ranks.items():
        assert model.arrays["space"].shape == (14, rank) and model.options["unscaled"]


def test_starts_agree_though_only_the_winner_is_rescaled():
    *_, distances = planted(14, 8)
    distances = distances + 0.2 * distances.mean() * (1 - np.eye(14))[..., None]
    distances[[0, 1, 2, 5], [1, 0, 5, 2], :4] = np.nan
    assert sopd_cli.indscal(distances, rank=2, starts=4).details["starts_at_best"] == 4
