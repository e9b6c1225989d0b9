from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError

TIMES = np.linspace(0, 1, 20)
CUBICS = TIMES[:, None] ** np.arange(4)


def planted(noise=0.0):
    random = np.random.default_rng(0)
    people, curves = random.standard_normal((8, 3)), CUBICS @ random.standard_normal((4, 3))
    tensor = np.einsum("ir,jr,kr->ijk", people, people, curves)
    draws = random.standard_normal(tensor.shape)
    return tensor + noise * (draws + draws.swapaxes(0, 1))


def checked_error(tensor, result, designs):
    error = np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)
    assert result.relative_error == pytest.approx(error, rel=1e-9, abs=1e-14)
    assert result.convergence["relative_error"][-1] == pytest.approx(error, abs=1e-7)
    for letter, design in designs.items():
        np.testing.assert_allclose(
            design @ result.arrays[f"coefficients/{letter}"], result.factors[letter], atol=1e-9
        )
    return error


def test_recovers_a_model_within_the_basis():
    result = sopd_cli.decompose(planted(), rank=3, basis={"k": CUBICS})
    assert checked_error(planted(), result, {"k": CUBICS}) < 1e-10


def test_the_fit_is_that_of_the_projected_tensor():
    tensor = planted(0.1)
    shared = np.random.default_rng(1).standard_normal((8, 6))
    designs = {"i": shared, "k": CUBICS}
    onto = [design @ np.linalg.pinv(design) for design in (shared, shared, CUBICS)]
    inside = np.einsum("ijk,ia,jb,kc->abc", tensor, *onto, optimize=True)
    expected = sopd_cli.decompose(inside, rank=2)
    for given in (tensor, coo_array(tensor)):
        result = sopd_cli.decompose(given, rank=2, basis=designs)
        checked_error(tensor, result, designs)
        np.testing.assert_allclose(result.factors["k"], expected.factors["k"], atol=1e-3)
    again = sopd_cli.decompose(tensor, rank=2, basis=designs, init=result)
    assert again.convergence["relative_error"][0] == pytest.approx(result.relative_error)


def test_only_the_span_matters():
    tensor = planted(0.1)
    expected = sopd_cli.decompose(tensor, rank=2, basis={"k": CUBICS})
    dependent = np.c_[CUBICS, CUBICS[:, 1] - CUBICS[:, 0], 0 * TIMES]
    for design in (CUBICS * [1e-6, 1, 1e3, 1e6], dependent):
        result = sopd_cli.decompose(tensor, rank=2, basis={"k": design})
        assert checked_error(tensor, result, {"k": design}) == pytest.approx(
            expected.relative_error, 1e-7
        )
    assert "6 columns but rank 4" in result.warnings[0]
    np.testing.assert_allclose(
        result.arrays["coefficients/k"], np.linalg.pinv(dependent) @ result.factors["k"], atol=1e-9
    )


def test_targets_are_against_the_whole_tensor():
    tensor = planted(0.1)
    best = sopd_cli.decompose(tensor, rank=3, basis={"k": CUBICS}).relative_error
    for share, status in ((1.01, "converged"), (0.999, "stalled"), (0.5, "stalled")):
        result = sopd_cli.decompose(tensor, rank=3, basis={"k": CUBICS}, target_error=share * best)
        assert result.status == status
        assert result.relative_error <= max(share, 1.0001) * best


def test_a_basis_that_misses_the_tensor_is_finite_and_named():
    tensor = planted()
    tensor[..., 0] = 0
    result = sopd_cli.decompose(tensor, rank=2, basis={"k": np.eye(20)[0]})
    assert (result.relative_error, result.weights.tolist()) == (pytest.approx(1), [0, 0])
    assert "no part within the basis" in result.warnings[0]


@pytest.mark.parametrize("method", ["auto", "lbfgs", "gauss-newton"])
def test_a_basis_bridges_gaps_and_unobserved_slices(method):
    whole = planted()
    given = np.where(np.random.default_rng(1).random(whole.shape) < 0.3, np.nan, whole)
    given[..., [0, 7, 8]] = np.nan
    result = sopd_cli.decompose(given, rank=3, basis={"k": CUBICS}, method=method, starts=4)
    np.testing.assert_allclose(result.to_tensor(), whole, atol=1e-6)
    np.testing.assert_allclose(CUBICS @ result.arrays["coefficients/k"], result.factors["k"])
    assert result.warnings == []
    with pytest.raises(SopdError, match="don't determine all 2"):
        sopd_cli.decompose(given, rank=3, basis={"k": np.eye(20)[:, 6:8]})


@pytest.mark.parametrize("options", [{}, {"nonnegative": "i"}, {"ridge": 0.01}])
def test_gaps_that_hide_nothing_change_nothing(options):
    """A last slice that is unobserved leaves the problem of the other slices."""
    tensor = planted(0.3) ** 2
    short = sopd_cli.decompose(tensor[..., :-1], rank=2, basis={"k": CUBICS[:-1]}, **options)
    tensor[..., -1] = np.nan
    result = sopd_cli.decompose(tensor, rank=2, basis={"k": CUBICS}, **options)
    digits = 1e-3 if "ridge" in options else 1e-6  # the ridge also weighs the unobserved slice
    assert result.relative_error == pytest.approx(short.relative_error, rel=digits)


def test_ranks_can_be_compared_within_a_basis():
    result = sopd_cli.decompose(planted(0.01), rank=range(1, 5), basis={"k": CUBICS})
    assert result.rank == 3
    for model in result.ranks.values():
        checked_error(planted(0.01), model, {"k": CUBICS})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": {"k": CUBICS[1:]}}, "19 rows, but that mode has size 20"),
        ({"basis": {"k": CUBICS.T}}, "transpose"),
        ({"basis": {"j": CUBICS}}, "isn't in the symmetry"),
        ({"basis": {"k": CUBICS * np.nan}}, "NaN"),
        ({"basis": {"k": CUBICS}, "nonnegative": "k"}, "both"),
        ({"basis": {"k": CUBICS}, "ignore_diagonal": True, "orthogonal": "i"}, "every entry"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(SopdError, match=message):
        sopd_cli.decompose(planted(), rank=2, **options)


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        ("c,4 A,1 spare,9 b,2", None),
        ("p,1 q,2 r,4", None),
        ("b,2 a,1 d,4", "no row named 'c'"),
        ("ctl,1 ctl,2 ill,4", "repeated words"),
    ],
)
def test_a_design_is_matched_by_the_names_of_its_rows(sopd, rows, outcome):
    np.save("t.npy", np.einsum("i,j,k->ijk", [1.0, 2], [1, 3, 5, 2], [1, 2, 4]))
    Path("k.txt").write_text("a\nb\nc\n")
    Path("design.csv").write_text("\n".join(["name,dose", *rows.split()]))
    run = sopd("decompose t.npy -r 1 --labels k=k.txt --basis k=design.csv")
    assert outcome in run.stderr if outcome else run.lines[0]["relative_error"] < 1e-9


@pytest.mark.parametrize("symmetrize", [False, True])
def test_a_sparse_tensor_stays_sparse_within_a_basis(monkeypatch, symmetrize):
    random = np.random.default_rng(0)
    members = random.random((300, 2)) * np.eye(30, 2).repeat(10, axis=0)
    entries = np.einsum("ir,jr,kr->ijk", members, members, random.random((8, 2)))
    entries[5, 17, 3] = 0.01 * symmetrize
    options = {"rank": 2, "basis": {"k": np.vander(np.arange(8), 3)}, "symmetry": "iik"}
    dense = sopd_cli.decompose(entries, symmetrize=symmetrize, **options)
    monkeypatch.delattr("sopd_cli.models.cp.basis.DenseTensor")
    sparse = sopd_cli.decompose(coo_array(entries), symmetrize=symmetrize, **options)
    assert sparse.relative_error == pytest.approx(dense.relative_error, rel=1e-8)
    np.testing.assert_allclose(sparse.to_tensor(), dense.to_tensor(), atol=1e-4)
