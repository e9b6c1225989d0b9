"""What a tensor and a fit take of the memory, and their refusal where that is too much."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_array, random_array

import sopd_cli
from sopd_cli import MemoryShortage, machine
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.cp import room
from sopd_cli.models.projection import scores
from sopd_cli.tensors.asymmetry import settle_symmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.spectral import leading_subspace

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.random((50, 50, 50))
ONE_SIDED = np.where(RANDOM.random(CUBE.shape) < 0.2, np.nan, CUBE + CUBE.swapaxes(0, 1))


def peak_of(work):
    work()  # so that imports don't count
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_the_process_counts_towards_a_limit():
    machine.require_memory(100_000_000, "this", 180_000_000)
    with pytest.raises(MemoryShortage, match="100 MB of memory, and 80 MB for Python, but"):
        machine.require_memory(100_000_000, "this", 179_000_000)


def test_a_symmetrized_mask_is_counted_without_its_weights():
    tensor = open_tensor(Data(ONE_SIDED)).symmetrized(parse_symmetry("iik"))
    counts = [tensor.mask.slice_counts(mode) for mode in range(3)]
    assert tensor.budget.held == CUBE.size * (3 * 8 + 1)
    weights = tensor.mask.weights.entries[0]
    assert tensor.budget.held == CUBE.size * (4 * 8 + 1)
    assert_allclose(counts, [weights.sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))])


@pytest.mark.parametrize(("fit", "copies"), [(sopd_cli.tucker, 4), (sopd_cli.decompose, 5)])
def test_one_sided_gaps_are_refused_without_room_for_their_copies(fit, copies, monkeypatch):
    monkeypatch.setattr(room, "SLIGHT_BYTES", 0)
    options = {"rank": 2, "max_iterations": 1, "starts": 1}
    with pytest.raises(MemoryShortage):
        fit(ONE_SIDED, max_memory=copies * CUBE.nbytes, **options)
    fit(ONE_SIDED, max_memory=int((copies + 0.3) * CUBE.nbytes), **options)


@pytest.mark.parametrize("form", ["dense", "one-sided", "listed"])
@pytest.mark.parametrize("mode", range(3))
def test_the_leading_subspace_of_a_misfit_is_that_of_its_unfolding(form, mode):
    array = ONE_SIDED[:9, :9, :7]
    listed = Data(coo_array(np.nan_to_num(array)), unlisted_missing=True)
    tensor = open_tensor(listed if form == "listed" else Data(array))
    tensor = tensor if form == "dense" else tensor.symmetrized(parse_symmetry("iik"))
    rows = [CUBE[:1, :2, :size] for size in array.shape]
    misfit = tensor.mask.apply(rows).as_stack() - tensor.as_stack()
    matrix = np.moveaxis(misfit[0], mode, 0).reshape(array.shape[mode], -1)
    gram = matrix @ matrix.T
    gram[np.diag_indices_from(gram)] *= tensor.coverage
    found = leading_subspace(tensor, mode, 1, rows)
    assert abs(found[0] @ np.linalg.eigh(gram)[1][:, -1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((40, 40, 40), {"rank": 1000}),
        ((100_000, 2, 3), {"rank": 5, "orthogonal": "i"}),
        ((100_000, 2, 3), {"rank": 2, "nonnegative": "ijk"}),
        ((100_000, 2, 3), {"rank": range(1, 13)}),
    ],
)
def test_factors_that_outweigh_the_tensor_are_refused_beforehand(shape, options):
    with pytest.raises(MemoryShortage, match=r"a fit at rank .* raise --max-memory"):
        sopd_cli.decompose(RANDOM.random(shape), max_memory=130_000_000, **options)


@pytest.mark.parametrize("order", "CF")
def test_a_tensor_is_symmetrized_by_blocks_where_a_copy_would_not_fit(order):
    array = np.asarray(CUBE * 1e-120, order=order)
    tight = {"max_memory": 3 * array.nbytes}
    assert not settle_symmetry(open_tensor(Data(array, site=Site(**tight))), "iik", True)[
        1
    ].is_array
    options = {"rank": 1, "symmetry": "iik", "symmetrize": True}
    usual, lean = (sopd_cli.decompose(array, **options, **own) for own in ({}, tight))
    assert_allclose(lean.weights, usual.weights)
    assert lean.relative_error == pytest.approx(usual.relative_error)


def test_a_sparse_tensor_obeys_the_limit():
    array = coo_array(CUBE * (CUBE < 0.1))
    with pytest.raises(MemoryShortage, match="the sparse tensor needs"):
        sopd_cli.decompose(array, rank=1, max_memory=50 * array.nnz)


def test_a_lone_contraction_of_a_sparse_tensor_keeps_no_partial_products():
    tensor = open_tensor(Data(random_array((400, 400, 400), density=0.001, rng=0)))
    rows = [None if mode == tensor.pattern.outer[0] else np.ones((1, 16, 400)) for mode in range(3)]
    assert peak_of(lambda: tensor.contract(rows)) < 8 * 16 * len(tensor.pattern) / 2


def test_dedicom_scores_with_gaps_hold_one_residual_at_a_time(monkeypatch):
    array = ONE_SIDED[:20, :20, :4]
    fitted = sopd_cli.dedicom(np.nan_to_num(array), rank=2, starts=1, max_iterations=5)
    usual = sopd_cli.project(fitted, array)
    monkeypatch.setattr(scores, "TALL_ABOVE", 0)
    lean = sopd_cli.project(fitted, array, max_memory=4 * array.nbytes)
    assert_allclose(lean.scores("k"), usual.scores("k"), rtol=1e-6)
