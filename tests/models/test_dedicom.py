import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.api.fitting import fit
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.objectives.dedicom import DedicomObjective
from sopd_cli.objectives.tucker_gaps import IncompleteTucker
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor


def rebuilt(actors, relations, scales):
    return np.einsum(
        "ip,kp,pq,kq,jq->ijk", actors, scales, relations, scales, actors, optimize=True
    )


def planted(seed=0, size=14, slices=6, rank=3, kind="positive"):
    random = np.random.default_rng(seed)
    actors, relations = random.standard_normal((size, rank)), random.standard_normal((rank, rank))
    scales = random.uniform(0.3, 1.7, (slices, rank))
    if kind == "signed":
        scales *= random.choice([-1, 1], scales.shape)
    if kind == "nonnegative":
        actors, relations = np.maximum(actors, 0), np.abs(relations)
    return actors, relations, scales


def checked_error(tensor, result):
    model = rebuilt(result.factors["i"], result.arrays["relations"], result.arrays["scales"])
    error = np.sqrt(np.nansum((np.atleast_3d(tensor) - model) ** 2) / np.nansum(tensor**2))
    assert result.relative_error == pytest.approx(error, rel=1e-8, abs=1e-14)
    return error


@pytest.mark.parametrize("kind", ["positive", "signed", "nonnegative"])
@pytest.mark.parametrize("seed", range(2))
def test_recovers_planted_groups(kind, seed):
    actors, *rest = planted(seed, kind=kind)
    tensor = rebuilt(actors, *rest)
    result = sopd_cli.dedicom(tensor, rank=3, nonnegative=kind == "nonnegative")
    assert checked_error(tensor, result) < 1e-10
    cosines = result.factors["i"].T @ (actors / np.linalg.norm(actors, axis=0))
    np.testing.assert_allclose(np.abs(cosines).max(axis=0), 1, atol=1e-9)
    np.testing.assert_allclose((result.arrays["scales"] ** 2).mean(axis=0), 1)
    if kind != "signed":
        assert result.arrays["scales"].min() > 0
    if kind == "nonnegative":
        assert min(result.factors["i"].min(), result.arrays["relations"].min()) >= 0


def test_equal_solutions_give_equal_arrays():
    tensor = rebuilt(*planted(kind="signed"))
    first = sopd_cli.dedicom(tensor, rank=3)
    stacked = np.moveaxis(tensor, 2, 0)
    for given, scale in (
        (coo_array(tensor), 1),
        (stacked, 1),
        (np.asfortranarray(tensor) * 1e-150, 1e-150),
    ):
        other = sopd_cli.dedicom(given, rank=3, seed=4)
        np.testing.assert_allclose(other.factors["i"], first.factors["i"], atol=1e-7)
        np.testing.assert_allclose(other.arrays["scales"], first.arrays["scales"], atol=1e-7)
        np.testing.assert_allclose(
            other.arrays["relations"] / scale, first.arrays["relations"], atol=1e-6
        )
        assert other.to_tensor().shape == given.shape


def test_one_matrix():
    matrix = rebuilt(*planted())[..., 0]
    result = sopd_cli.dedicom(matrix, rank=3)
    assert checked_error(matrix, result) < 1e-10
    assert result.arrays["scales"].tolist() == [[1, 1, 1]]
    np.testing.assert_allclose(result.factors["i"].T @ result.factors["i"], np.eye(3), atol=1e-12)
    np.testing.assert_allclose(result.to_tensor(), matrix, atol=1e-8)


def test_a_stack_of_one_is_one_matrix():
    actors = sopd_cli.dedicom(rebuilt(*planted(slices=1)), rank=3).factors["i"]
    np.testing.assert_allclose(actors.T @ actors, np.eye(3), atol=1e-12)


def test_an_unobserved_slice_leaves_the_relations_as_they_are():
    tensor = rebuilt(*planted(size=8, rank=2))
    expected = sopd_cli.dedicom(tensor[..., 1:], rank=2).arrays["relations"]
    tensor[..., 0] = np.nan
    found = sopd_cli.dedicom(tensor, rank=2, starts=2).arrays["relations"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_cube_follows_its_labels_or_admits_to_a_guess():
    tensor, settings = rebuilt(*planted(size=4, slices=4, rank=1)).T, DedicomSettings(rank=1)
    assert "iik is a guess" in fit(Data(tensor), settings).warnings[0]
    labels = {0: list("1234"), 1: list("abcd"), 2: list("abcd")}
    result = fit(Data(tensor, labels=labels), settings)
    assert (result.symmetry, result.warnings) == ("kii", [])


def test_gaps_and_an_ignored_diagonal():
    tensor = rebuilt(*planted())
    holed = np.where(np.random.default_rng(0).random(tensor.shape) < 0.4, np.nan, tensor)
    holed[..., 2] = np.nan
    result = sopd_cli.dedicom(holed, rank=3)
    assert checked_error(holed, result) < 1e-10
    assert np.isnan(result.arrays["scales"][2]).all()
    assert "slice 3 of 'k'" in result.warnings[0]
    spoilt = tensor + 50 * np.eye(14)[..., None]
    for given in (spoilt, coo_array(spoilt)):
        np.testing.assert_allclose(
            sopd_cli.dedicom(given, rank=3, ignore_diagonal=True).to_tensor(), tensor, atol=1e-7
        )


@pytest.mark.parametrize(
    ("spec", "diagonals"),
    [("ii", [(0, 1)]), ("kii", [(1, 2)]), ("iii", [(0, 1, 2)]), ("ijij", [(0, 2), (1, 3)])],
)
def test_a_sparse_tensors_diagonals_are_left_out_as_a_dense_ones_are(spec, diagonals):
    random, symmetry = np.random.default_rng(0), parse_symmetry(spec)
    shape = [{"i": 6, "j": 5, "k": 4}[letter] for letter in spec]
    entries = random.standard_normal(shape) * (random.random(shape) < 0.6)
    entries[*range(len(spec))] = np.nan
    ranks = {letter: 2 + (letter == "i") for letter in symmetry.letters}
    dense, sparse = (
        IncompleteTucker(open_tensor(Data(own), diagonals=tuple(diagonals)), symmetry, ranks)
        for own in (entries, coo_array(entries))
    )
    assert sparse.tensor.is_sparse
    parts = {name: random.standard_normal((2, *own)) for name, own in dense.blocks.shapes.items()}
    expected, found = (own.evaluate(own.unit_point(parts)) for own in (dense, sparse))
    np.testing.assert_allclose(found.error, expected.error)
    np.testing.assert_allclose(found.gradient, expected.gradient, atol=1e-9)


@pytest.mark.parametrize("kind", ["dense", "sparse", "masked", "listed", "punctured"])
@pytest.mark.parametrize("model", ["dedicom", "tucker"])
def test_gradients_equal_finite_differences(model, kind):
    random = np.random.default_rng(0)
    entries = random.standard_normal((5, 4, 5)) * (random.random((5, 4, 5)) < 0.6)
    if kind in ("masked", "punctured"):
        entries[0, 1, 2] = np.nan
    data = Data(
        entries if kind in ("dense", "masked") else coo_array(entries),
        unlisted_missing=kind == "listed",
    )
    tensor = open_tensor(data, diagonals=((0, 2),) if kind == "punctured" else ())
    if model == "dedicom":
        objective = DedicomObjective(tensor, parse_symmetry("iki"), 2)
    else:
        objective = IncompleteTucker(tensor, parse_symmetry("ijk"), {"i": 2, "j": 3, "k": 2})
    shapes = objective.blocks.shapes
    point, direction = (
        objective.unit_point(
            {name: random.standard_normal((2, *shape)) / 2 for name, shape in shapes.items()}
        )
        for _ in range(2)
    )
    ahead, behind = (
        objective.evaluate(point + step * direction).loss ** 2 / 2 for step in (1e-6, -1e-6)
    )
    at = objective.evaluate(point)
    np.testing.assert_allclose(
        (at.gradient * direction).sum(axis=(1, 2)), (ahead - behind) / 2e-6, rtol=1e-6
    )
    np.testing.assert_allclose(
        at.loss**2, objective.exact_squares(*objective.form(objective.factors(at)))
    )


def test_a_sparse_tensor_stays_sparse():
    actors, relations, scales = planted(size=20, slices=4, rank=2)
    small, size = coo_array(rebuilt(actors, relations, scales)), 4000
    places = np.random.default_rng(0).permutation(size)
    coordinates = (places[small.coords[0]], places[small.coords[1]], small.coords[2])
    tracemalloc.start()
    result = sopd_cli.dedicom(coo_array((small.data, coordinates), (size, size, 4)), rank=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.relative_error < 1e-7
    assert peak < size * size * 8 / 4


def test_a_constraint_that_leaves_nothing_is_finite_and_named():
    result = sopd_cli.dedicom(-np.abs(rebuilt(*planted())), rank=2, nonnegative=True)
    assert result.relative_error == pytest.approx(1)
    assert not result.to_tensor().any()
    assert "no relations" in result.warnings[0]
    assert sopd_cli.dedicom(np.zeros((4, 4, 3)), rank=2).relative_error == 0


def test_starts_and_methods_are_honoured():
    tensor = rebuilt(*planted()) + 0.1 * np.random.default_rng(0).standard_normal((14, 14, 6))
    best = sopd_cli.dedicom(tensor, rank=3, starts=5)
    assert len(best.starts["status"]) == 5
    assert len(sopd_cli.dedicom(tensor, rank=3, method="lbfgs", starts=2).starts["status"]) == 2
    assert sopd_cli.dedicom(tensor, rank=3, init="svd").relative_error == pytest.approx(
        best.relative_error, 1e-5
    )
    assert sopd_cli.dedicom(tensor, rank=3, init=best).convergence["relative_error"][
        0
    ] == pytest.approx(best.relative_error)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 5, 6), {}, "square matrix"),
        ((4, 4, 4, 4), {}, "square matrix"),
        ((4, 4, 3), {"rank": 5}, "above the 4 actors"),
        ((4, 4, 4), {"symmetry": "iii"}, "two modes with one letter"),
        ((4, 4, 3), {"symmetrize": True}, "asymmetry itself"),
    ],
)
def test_impossible_requests_are_refused(shape, options, message):
    with pytest.raises(SopdError, match=message):
        sopd_cli.dedicom(np.ones(shape), **{"rank": 2} | options)


def test_reference_case_reaches_its_target(shared):
    cases = json.loads((shared / "data" / "reference.json").read_text())
    (case,) = (case for case in cases if case["model"] == "dedicom")
    tensor = np.load(shared / "data" / case["file"])
    result = sopd_cli.dedicom(tensor, rank=case["rank"])
    assert checked_error(tensor * 1.0, result) <= case["target"]
    assert result.status == "converged"
    is_inflated = np.abs(result.arrays["relations"]).max() * 26**0.5 > 10 * result.norm
    assert is_inflated == any("seldom active" in warning for warning in result.warnings)


def test_relations_that_grow_and_cancel_are_degenerate():
    actors, _, scales = planted(rank=2)
    actors[:, 1], scales[:, 1] = actors[:, 0] + 0.01 * actors[:, 1], scales[:, 0] * 1.01
    scales[::2, 1] *= 1.01
    relations = np.array([[1.0, 0], [0, -1]])
    arrays = {"relations": relations, "scales": scales}
    tensor = rebuilt(actors, relations, scales)
    truth = replace(
        sopd_cli.dedicom(tensor, rank=2, starts=1, max_iterations=1),
        factors={"i": actors},
        arrays=arrays,
    )
    result = sopd_cli.dedicom(tensor, rank=2, init=truth)
    assert result.status == "degenerate"
    assert result.warnings[-1].endswith("lower --rank.")  # the command has no --ridge


@pytest.mark.parametrize("kind", ["positive", "signed"])
def test_with_enough_slices_one_start_is_exact(kind):
    tensor = rebuilt(*planted(slices=12, rank=4, kind=kind))
    result = sopd_cli.dedicom(tensor, rank=4)
    assert checked_error(tensor, result) < 1e-10
    assert len(result.starts["status"]) == 1


@pytest.mark.parametrize(("size", "slices"), [(450, 4), (30, 900)])
def test_a_race_on_pooled_actors_or_sampled_slices_reaches_the_noise(size, slices):
    clean = rebuilt(*planted(size=size, slices=slices, kind="nonnegative"))
    noise = 0.05 * clean.std() * np.random.default_rng(1).standard_normal(clean.shape)
    tensor = clean + noise
    result = sopd_cli.dedicom(tensor, rank=3, nonnegative=True, starts=6)
    assert checked_error(tensor, result) < np.linalg.norm(noise) / np.linalg.norm(tensor)
    assert result.factors["i"].min() >= 0


@pytest.mark.parametrize("noise", [0, 0.05])
def test_an_ignored_diagonal_leaves_the_algebraic_start_enough(noise):
    tensor = rebuilt(*planted(size=40, slices=12))
    tensor += noise * tensor.std() * np.random.default_rng(1).standard_normal(tensor.shape)
    tensor[range(40), range(40)] = 100
    result = sopd_cli.dedicom(tensor, rank=3, ignore_diagonal=True)
    raced = sopd_cli.dedicom(tensor, rank=3, ignore_diagonal=True, starts=6)
    assert len(result.starts["status"]) == 1
    assert result.relative_error <= raced.relative_error * (1 + 1e-6) + 1e-10


def test_gaps_do_not_hide_a_group_from_every_start():
    tensor = rebuilt(*planted(16, size=12, slices=20, kind="nonnegative"))
    result = sopd_cli.dedicom(tensor, rank=3, nonnegative=True, ignore_diagonal=True)
    assert result.relative_error < 1e-6


def directed_groups(seed, slices, *, are_alike=False):
    random = np.random.default_rng(seed)
    actors, relations = random.normal(size=(20, 3)), random.normal(size=(3, 3))
    scales = random.uniform(0.3, 1.5, (slices, 3))
    if are_alike:
        scales[:, 1] = scales[:, 0]
    tensor = np.einsum("ap,kp,pq,kq,bq->abk", actors, scales, relations, scales, actors)
    return tensor + 0.05 * tensor.std() * random.normal(size=tensor.shape)


@pytest.mark.parametrize(
    ("slices", "are_alike", "words"), [(8, False, ""), (8, True, "Groups"), (2, False, "Two")]
)
def test_groups_that_can_be_mixed_are_named(slices, are_alike, words):
    result = sopd_cli.dedicom(directed_groups(0, slices, are_alike=are_alike), rank=3)
    assert [text.split()[0] for text in result.warnings if "mixtures" in text] == words.split()


def test_a_start_that_filled_gaps_misled_doesnt_end_the_search():
    result = sopd_cli.dedicom(directed_groups(3, 8), rank=3, ignore_diagonal=True)
    assert result.status == "converged" and result.relative_error < 0.06
