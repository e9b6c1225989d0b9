import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sopd_cli
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.machine import PROCESS_BYTES, WORKING_FACTOR
from sopd_cli.tensors import compression, dense
from sopd_cli.tensors.asymmetry import Asymmetry, _corner_shape
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site

SHAPE = (3, 4, 5, 2)
MODES = range(len(SHAPE))
SUBSETS = [modes for n in (1, 2, 3) for modes in itertools.combinations(MODES, n)]


@pytest.fixture(params=["C", "F", "tall"])
def pair(request, monkeypatch):
    if request.param == "tall":
        monkeypatch.setattr(dense, "TALL_ABOVE", 0)
        monkeypatch.setattr(dense, "BLOCK_ENTRIES", 7)
    array = (
        np.random.default_rng(0).standard_normal(SHAPE).copy("F" if request.param == "F" else "C")
    )
    return array, open_tensor(Data(array))


def draw_rows():
    return [np.random.default_rng(mode).standard_normal((2, 3, n)) for mode, n in enumerate(SHAPE)]


@pytest.mark.parametrize("modes", SUBSETS)
def test_passes_equal_einsum(pair, modes):
    array, tensor = pair
    rows, kept = draw_rows(), [mode for mode in MODES if mode not in modes]
    operands = [item for mode in modes for item in (rows[mode], [8, 9, mode])]
    expected = np.einsum(array, [*MODES], *operands, [8, 9, *kept]).reshape(2, 3, -1)
    assert_allclose(tensor.contract([rows[m] if m in modes else None for m in MODES]), expected)
    block = np.einsum(*operands, [8, 9, *modes]).reshape(2, 3, -1)
    assert_allclose(tensor.multiply(modes, block), expected)
    bases = [item for mode in modes for item in (rows[mode][0], [mode + 4, mode])]
    projected = np.einsum(array, [*MODES], *bases, [m + 4 * (m in modes) for m in MODES])
    assert_allclose(
        tensor.project([rows[m][:1] if m in modes else None for m in MODES])[0], projected
    )


@pytest.mark.parametrize("by_mode", [None, *MODES])
def test_residuals_equal_the_difference(pair, by_mode):
    array, tensor = pair
    rows = draw_rows()
    squares = (array - np.einsum("fri,frj,frk,frl->fijkl", *rows)) ** 2
    summed = tuple(mode + 1 for mode in MODES if mode != by_mode)
    assert_allclose(tensor.residual_squares(rows, by_mode), squares.sum(axis=summed))


@pytest.mark.parametrize("size", [5, 40])  # measured exactly, and by a sketch
@pytest.mark.parametrize("spec", ["iik", "iji", "ijj", "iii", "ijk"])
def test_the_symmetry_is_measured(spec, size):
    array, _ = sopd_cli.generate(spec, (size,) * 3, 3, noise=0.1)
    assert Asymmetry(open_tensor(Data(array))).symmetry().spec == spec
    array[0, 1, 2] += 1e-5 * np.linalg.norm(array)
    assert Asymmetry(open_tensor(Data(array))).symmetry().spec == "ijk"


def test_symmetrising_averages_every_permutation():
    array = np.random.default_rng(0).standard_normal((3, 2, 3, 3))
    orders = [(a, 1, b, c) for a, b, c in itertools.permutations((0, 2, 3))]
    expected = np.mean([array.transpose(order) for order in orders], axis=0)
    assert_allclose(dense.symmetrize(array[None], parse_symmetry("ikii"))[0], expected)


@pytest.mark.parametrize("sketch_above", [0, 10**9])
@pytest.mark.parametrize("spec", ["iik", "ijk", "iii"])
def test_compression_keeps_a_tensor_of_low_rank(spec, sketch_above, monkeypatch):
    monkeypatch.setattr(compression, "SKETCH_ABOVE", sketch_above)
    tensor = open_tensor(Data(sopd_cli.generate(spec, (30, 30, 30), 3)[0]))
    sizes = dict.fromkeys(spec, 5)
    core, _ = compression.compress(
        tensor, parse_symmetry(spec), sizes, lambda: np.random.default_rng(0)
    )
    assert core.shape == (5, 5, 5)
    assert_allclose(core.norms, tensor.norms, rtol=1e-12)


@pytest.mark.parametrize(
    ("spec", "size"), [("iik", 22), ("iji", 22), ("ijk", 22), ("iikk", 12), ("ijklm", 11)]
)
def test_a_sketched_compression_takes_two_passes_to_the_core_of_more(spec, size, monkeypatch):
    monkeypatch.setattr(compression, "SKETCH_ABOVE", 0)
    monkeypatch.setattr(compression, "COPY_LIMIT", 0)
    tensor = open_tensor(Data(sopd_cli.generate(spec, (size,) * len(spec), 3, noise=0.1)[0]))
    tensor.project = mock.Mock(wraps=tensor.project)
    arguments = tensor, parse_symmetry(spec), dict.fromkeys(spec, 5)
    shared = compression.compress(*arguments, lambda: np.random.default_rng(0)).core
    assert tensor.project.call_count == 2
    monkeypatch.setattr(compression, "HELD_SHARE", 0)
    apart = compression.compress(*arguments, lambda: np.random.default_rng(0)).core
    assert tensor.project.call_count >= 5
    assert_allclose(abs(shared.as_stack()), abs(apart.as_stack()), atol=1e-8 * tensor.norms[0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3000, 3, 4), (3, 3000, 4), (3, 4, 3000), (2, 3, 2000, 3)])
def test_one_long_mode_takes_its_own_routes_to_the_same_fit(shape, order, monkeypatch):
    array = sopd_cli.generate("ijkl"[: len(shape)], shape, 3, noise=0.05)[0].copy(order)
    usual = sopd_cli.decompose(array, rank=3, method="gauss-newton", init="algebraic")
    monkeypatch.setattr(compression, "SKETCH_ABOVE", 0)
    monkeypatch.setattr(dense, "TALL_ABOVE", 0)
    dense._routes_by_letter.cache_clear()
    result = sopd_cli.decompose(array, rank=3, method="gauss-newton", init="algebraic")
    dense._routes_by_letter.cache_clear()
    error = np.linalg.norm(array - result.to_tensor()) / np.linalg.norm(array)
    assert error == pytest.approx(result.relative_error) == pytest.approx(usual.relative_error)


@pytest.mark.parametrize("kept", [(), (0,), (1,), (0, 3)])
def test_a_projection_in_slabs_is_the_same(kept, monkeypatch):
    random = np.random.default_rng(0)
    tensor = dense.DenseTensor(random.standard_normal((2, 11, 4, 5, 6)))
    bases = [
        None if mode in kept else random.standard_normal((2, 3, size))
        for mode, size in enumerate(tensor.shape)
    ]
    whole = tensor.project(bases)
    monkeypatch.setattr(dense, "SLAB_TILES", 0)
    assert_allclose(tensor.project(bases), whole, atol=1e-11)


def test_a_third_of_the_sizes_is_fitted_in_the_least_memory_that_holds_a_tensor():
    array = sopd_cli.generate("ijklm", (28, 27, 26, 25, 24), 12, noise=0.1)[0]
    spare = (WORKING_FACTOR - 1) * array.nbytes
    options = {"max_iterations": 2, "max_memory": int(PROCESS_BYTES + array.nbytes + spare)}
    for fit, rank in [(sopd_cli.decompose, 8), (sopd_cli.decompose, (1, 2)), (sopd_cli.tucker, 8)]:
        tracemalloc.start()
        fit(array, rank=rank, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < spare, (fit.__name__, rank)


@pytest.mark.parametrize("order", "CF")
def test_many_components_are_contracted_in_parts_where_memory_is_short(monkeypatch, order):
    monkeypatch.setattr(dense, "TALL_ABOVE", 10_000)
    random, symmetry = np.random.default_rng(0), parse_symmetry("ijk")
    array = np.asarray(random.standard_normal((40, 41, 42)), order=order)
    factors = {name: random.standard_normal((2, 41, 40 + n)) for n, name in enumerate("ijk")}
    tensor = open_tensor(Data(array, site=Site(max_memory=array.nbytes)))
    tracemalloc.start()
    image = tensor.contract_but("j", symmetry, factors, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 2
    assert_allclose(image, np.einsum("ijk,fri,frk->frj", array, factors["i"], factors["k"]))


def test_a_long_inner_mode_needs_no_temporary_as_large_as_the_tensor():
    shape, rank = (6, 40_000, 6), 8
    tensor, symmetry = open_tensor(Data(np.ones(shape))), parse_symmetry("ijk")
    factors = {name: np.ones((1, rank, size)) for name, size in zip("ijk", shape, strict=True)}
    tracemalloc.start()
    for letter in factors:
        assert (
            tensor.contract_but(letter, symmetry, factors, {}) * symmetry.sizes(shape)[letter]
            == tensor.size
        ).all()
    assert tensor.residual_squares([*factors.values()]) == tensor.size * (rank - 1) ** 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * tensor.entries.nbytes


def test_the_corner_stays_small_where_modes_are_many_and_short():
    assert np.prod(_corner_shape((4,) * 12, 0, 5)) < 0.01 * 4**12


@pytest.mark.parametrize("fit", [sopd_cli.decompose, sopd_cli.tucker])
def test_gaps_add_nothing_to_the_error_where_an_inner_mode_is_long(fit, monkeypatch):
    monkeypatch.setattr(dense, "TALL_ABOVE", 0)
    array = sopd_cli.generate("ijk", (3, 200, 3), 2, noise=0.001)[0]
    array[np.random.default_rng(0).random(array.shape) < 0.2] = np.nan
    result = fit(array, rank=2, starts=1)
    error = np.sqrt(np.nansum((array - result.to_tensor()) ** 2) / np.nansum(array**2))
    assert result.relative_error == pytest.approx(error)


@pytest.mark.parametrize("spec", ["iik", "ijk"])
def test_a_compression_that_improves_on_another_holds_weak_components(spec):
    array, truth = sopd_cli.generate(spec, (90, 90, 100), 6, noise=5)
    tensor, symmetry = dense.DenseTensor(array[None]), parse_symmetry(spec)

    def compressed(size, narrower=None):
        sizes = dict.fromkeys(symmetry.letters, size)
        return compression.compress(
            tensor, symmetry, sizes, lambda: np.random.default_rng(0), narrower
        )

    first, second = compressed(12), compressed(12, lambda: compressed(10).bases)
    before, after = (
        np.linalg.norm(own.bases["k"][0] @ truth.factors["k"], axis=0).min()
        for own in (first, second)
    )
    assert 1 - after < (1 - before) / 2
