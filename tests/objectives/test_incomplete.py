"""The objectives for gaps and bounds, against finite differences and independent solvers."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.sparse import coo_array

from sopd_cli.algebra import pivoting, rowwise
from sopd_cli.algebra.arrays import inner, unit_rows
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.objectives import incomplete
from sopd_cli.objectives.base import rows_by_mode
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.objectives.incomplete import IncompleteObjective
from sopd_cli.objectives.nonnegative import NonnegativeObjective
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.diagonal import find_diagonals
from sopd_cli.tensors.incomplete import on_diagonals
from sopd_cli.tensors.opening import open_tensor

SPECS = ("ij", "ii", "ijk", "iik", "kii", "iii", "ijij")
KINDS = ("few gaps", "many gaps", "list", "sparse diagonal", "long sparse diagonal")


def example(kind, spec, noise=0.3):
    symmetry, random = parse_symmetry(spec), np.random.default_rng(4)
    truth = {letter: random.random((1, 2, 9)) for letter in symmetry.letters}
    array = expand([truth[letter] for letter in spec])[0]
    array += noise * random.standard_normal(array.shape)
    observed = random.random(array.shape) > (0.3 if kind in ("many gaps", "list") else 0.02)
    data, diagonals = Data(array, observed), ()
    if kind == "list":
        entries = coo_array((array[observed], np.nonzero(observed)), array.shape)
        data = Data(entries, unlisted_missing=True)
    elif "diagonal" in kind:
        data = Data(coo_array(np.where(observed, array, np.nan)))
        diagonals = find_diagonals(data, spec)
        observed &= ~on_diagonals(np.indices(array.shape), diagonals)
    tensor = open_tensor(data, diagonals=diagonals).symmetrized(symmetry)
    return tensor, symmetry, truth, array * observed, observed


@pytest.fixture(params=KINDS)
def kind(request, monkeypatch):
    if request.param.startswith("long"):
        monkeypatch.setattr(incomplete.IncompleteObjective, "_is_long", lambda *_: True)
    return request.param


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(("ridge", "is_bounded"), [(0, False), (0.1, False), (0.1, True)])
def test_error_and_gradient(kind, spec, ridge, is_bounded):
    tensor, symmetry, _, array, observed = example(kind, spec)
    objective = IncompleteObjective(tensor, symmetry, ridge)
    if is_bounded:
        objective = NonnegativeObjective(tensor, symmetry, ridge, spec)
    random = np.random.default_rng(5)
    point, direction = 0.1 + random.random((2, 2, 3, 9 * len(objective.letters))) ** 3
    at = objective.evaluate(point)
    models = expand(rows_by_mode(symmetry, objective.factors(at))) * objective.norms.item()
    errors = [np.linalg.norm(model * observed - array) / np.linalg.norm(array) for model in models]
    np.testing.assert_allclose(at.error, errors)
    ahead, behind = (objective.evaluate(point + step * direction).loss for step in (1e-6, -1e-6))
    slope = (ahead**2 - behind**2) / 4e-6
    np.testing.assert_allclose(inner(at.gradient, direction), slope, atol=1e-8, rtol=1e-5)


@pytest.mark.parametrize("spec", SPECS)
def test_gauss_newton_is_the_hessian_at_an_exact_fit(kind, spec):
    tensor, symmetry, truth, _, _ = example(kind, spec, noise=0)
    objective = IncompleteObjective(tensor, symmetry)
    point = objective.unit_point(truth)
    direction = np.random.default_rng(6).standard_normal(point.shape)
    at = objective.evaluate(point)
    assert at.error < 1e-13
    ahead, behind = (objective.evaluate(point + t * direction).gradient for t in (1e-6, -1e-6))
    expected = (ahead - behind) / 2e-6
    np.testing.assert_allclose(objective.gauss_newton(at)(direction), expected, atol=1e-7)


@pytest.mark.parametrize("spec", SPECS)
def test_without_gaps_it_is_the_complete_objective(spec):
    symmetry, random = parse_symmetry(spec), np.random.default_rng(7)
    tensor = open_tensor(Data(random.standard_normal([5] * len(spec)))).symmetrized(symmetry)
    objectives = [kind(tensor, symmetry, 0.1) for kind in (IncompleteObjective, CompleteObjective)]
    point, direction = random.standard_normal((2, 2, 3, 5 * len(objectives[0].letters)))
    ours, expected = (
        [at.loss, at.error, at.gradient, own.gauss_newton(at)(direction), own.diagonal(at)]
        for own in objectives
        for at in [own.evaluate(point)]
    )
    for found, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize(("rank", "size"), [(1, 3), (3, 300), (8, 40), (20, 10), (14, 100)])
@pytest.mark.parametrize("is_shared", [False, True])
def test_row_solvers(rank, size, is_shared):
    random = np.random.default_rng(rank)
    designs = 1 + random.standard_normal((2, 1 if is_shared else size, rank + 2, rank))
    values = random.standard_normal((2, size, rank + 2, 1))
    normals = np.ascontiguousarray((designs.mT @ designs).transpose(0, 2, 3, 1))
    targets = (designs.mT @ values)[..., 0].mT
    free, bounded = rowwise.solve(normals, targets), pivoting.nonnegative_solve(normals, targets)
    for fit, row in np.ndindex(2, size):
        design, value = designs[fit, 0 if is_shared else row], values[fit, row, :, 0]
        np.testing.assert_allclose(free[fit, :, row], np.linalg.lstsq(design, value)[0], atol=1e-8)
        np.testing.assert_allclose(bounded[fit, :, row], nnls(design, value)[0], atol=1e-8)
    for nearby in bounded, 0 * bounded, 1 + bounded, random.standard_normal(bounded.shape):
        guided = pivoting.nonnegative_solve(normals, targets, nearby)
        np.testing.assert_allclose(guided, bounded, atol=1e-8)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.97])
def test_remainders_are_those_of_the_residual_under_every_mask(share):
    random = np.random.default_rng(0)
    rows = {letter: unit_rows(random.standard_normal((1, 2, 50))) for letter in "ijk"}
    array = np.einsum("fri,frj,frk,r->ijk", *rows.values(), [1, 0.01])
    tensor = open_tensor(Data(array, random.random(array.shape) > share))
    objective = IncompleteObjective(tensor, parse_symmetry("ijk"))
    model = {letter: own[:, :1] for letter, own in rows.items()}
    model["k"] = model["k"] / objective.norms
    probes = {letter: own.sum(axis=1, keepdims=True) for letter, own in rows.items()}
    terms, _ = objective.remainders(model, probes, 10)
    assert abs(terms["i"][0, 0] @ rows["i"][0, 1]) > 0.95


def test_a_shared_non_negative_term_explains_what_it_offers():
    """Plain power steps swing between the two sides of this residual's bipartite part."""
    left, right, hub = (np.eye(3).repeat(4, axis=1) / 2)[:, None, None]
    tensor = 9 * hub.mT @ hub + left.mT @ right + right.mT @ left
    objective = NonnegativeObjective(DenseTensor(tensor), parse_symmetry("ii"), 0.0, "i")
    before = objective.evaluate({"i": hub}, slope=False)
    probes = {"i": np.random.default_rng(0).standard_normal((1, 6, 12))}
    terms, offered = objective.remainders(objective.factors(before), probes, 6)
    after = objective.evaluate({"i": np.hstack([hub, terms["i"][:, :1]])}, slope=False)
    assert offered[0] == pytest.approx(1 / 83, 0.01)
    assert before.error[0] ** 2 - after.error[0] ** 2 == pytest.approx(offered[0], 0.01)
