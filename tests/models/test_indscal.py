import tracemalloc

import numpy as np
import pytest

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.api.fitting import fit
from sopd_cli.models.indscal.products import Judgements
from sopd_cli.models.indscal.refilling import Refilling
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


def test_a_fit_with_missing_pairs_resumes_exactly():
    class Impatient(sopd_cli.Monitor):
        is_time = False

        def report(self, progress):
            self.is_time = (progress.stage, progress.iteration) == ("refill", 3)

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


def test_an_estimate_that_runs_away_ends_the_fit_and_says_so():
    random = np.random.default_rng(0)
    points, weights = random.standard_normal((12, 2)), random.random((6, 2)) + 0.1
    distances = np.sqrt((points[:, None] - points) ** 2 @ weights.T)
    missing = np.triu(random.random((6, 12, 12)) < 0.1, 1).T
    distances[missing | missing.swapaxes(0, 1)] = np.nan
    result = sopd_cli.indscal(distances, rank=3)
    assert result.status == "degenerate" and result.iterations < 500
    assert "don't settle; lower --rank" in result.warnings[-1]


def test_a_start_from_a_result_keeps_its_estimates_of_missing_pairs():
    distances = planted()[2]
    is_gap = np.triu(np.random.default_rng(0).random((5, 9, 9)) < 0.25, 1).T
    distances[is_gap | is_gap.swapaxes(0, 1)] = np.nan
    first = sopd_cli.indscal(distances, rank=2)
    again = sopd_cli.indscal(distances, rank=2, init=first, max_iterations=3)
    assert max(first.relative_error, again.relative_error) < 1e-7


def test_an_estimate_far_beyond_the_data_is_held_finite_and_ends_the_fit():
    distances = planted()[2]
    distances[0, 1, 0] = distances[1, 0, 0] = np.nan
    judgements, method = Judgements(Data(distances), IndscalSettings(rank=2)), Refilling()
    state = method.start(judgements, {"i": planted()[0].T[None]})
    assert not method.diverging(judgements, state)
    state.memory[1][:] = np.inf
    assert method.diverging(judgements, state)
    assert np.isfinite(method.step(judgements, state).error)
