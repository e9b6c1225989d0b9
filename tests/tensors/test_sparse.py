"""Every pass of a sparse tensor equals that of the same tensor held densely."""

from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import coo_array

from sopd_cli.algebra.coordinates import matches
from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.tensors import opening, pattern, sparse
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.sparse import SparseTensor

SHAPES = {"ii": (7, 7), "iik": (6, 6, 4), "iji": (5, 7, 5), "iiki": (4, 4, 3, 4)}


@pytest.fixture(params=["one dense block", "many sparse blocks"], autouse=True)
def blocks(request, monkeypatch):
    if request.param == "many sparse blocks":
        monkeypatch.setattr(pattern, "BLOCK_FIBRES", 1)
        monkeypatch.setattr(pattern, "SMALL_MATRIX", 0)
        monkeypatch.setattr(sparse, "WIDE_ENTRIES", 1)


def twins(shape, inner=None):
    random = np.random.default_rng(1)
    array = random.standard_normal(shape) * (random.random(shape) < 0.2)
    places = np.nonzero(array)
    arranged = pattern.arrange(places, array[places][None], shape, inner)
    return SparseTensor(*arranged), DenseTensor(array[None]), random


def subsets(order, sizes):
    return [modes for size in sizes for modes in combinations(range(order), size)]


@pytest.mark.parametrize("shape", SHAPES.values())
@pytest.mark.parametrize("inner", [0, 1])
def test_linear_passes(shape, inner):
    ours, dense, random = twins(shape, inner)
    order = len(shape)
    for kept in subsets(order, range(order + 1)):
        bases = [
            None if m in kept else random.standard_normal((1, 2 + m, n))
            for m, n in enumerate(shape)
        ]
        np.testing.assert_allclose(ours.project(bases), dense.project(bases), atol=1e-12)
    for kept in subsets(order, range(1, order)):
        rows = [
            None if m in kept else random.standard_normal((2, 19, n)) for m, n in enumerate(shape)
        ]
        np.testing.assert_allclose(ours.contract(rows), dense.contract(rows), atol=1e-12)
        block = random.standard_normal((2, 3, np.prod([shape[m] for m in kept])))
        np.testing.assert_allclose(ours.multiply(kept, block), dense.multiply(kept, block))


@pytest.mark.parametrize("spec", SHAPES)
def test_symmetry_and_residuals(spec):
    symmetry, (ours, dense, random) = parse_symmetry(spec), twins(SHAPES[spec])
    swap = symmetry.modes["i"][:2]
    np.testing.assert_allclose(ours.swap_squares(*swap), dense.swap_squares(*swap))
    factors = {
        letter: random.standard_normal((2, 3, size))
        for letter, size in symmetry.sizes(ours.shape).items()
    }
    rows = [factors[letter] for letter in spec]
    for mode in (None, *range(len(spec))):
        expected = dense.residual_squares(rows, mode)
        np.testing.assert_allclose(ours.residual_squares(rows, mode), expected)
    ours, dense, memo = ours.symmetrized(symmetry), dense.symmetrized(symmetry), {}
    for letter in factors:
        expected = dense.contract_but(letter, symmetry, factors, {})
        found = ours.contract_but(letter, symmetry, factors, memo)
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("disturbance", [1e-7, 1e-10, 1e-13])
def test_a_small_residual_does_not_cancel(disturbance):
    random = np.random.default_rng(2)
    rows = [random.random((1, 4, 30)) * (random.random((1, 4, 30)) < 0.2) for _ in range(3)]
    stack = expand(rows)
    near = [own + disturbance * random.standard_normal(own.shape) for own in rows]
    found = open_tensor(Data(coo_array(stack[0]))).residual_squares(near)
    np.testing.assert_allclose(found, DenseTensor(stack).residual_squares(near), rtol=1e-3)


def test_empty_slices_are_skipped():
    _, dense, random = twins((5, 5, 4))
    array = np.zeros((30, 30, 4))
    array[::6, 1::6] = dense.entries[0]
    factor = random.standard_normal((2, 3, 30))
    for rows in ([factor, factor, None], [None, factor, factor[..., :4]]):
        found = open_tensor(Data(coo_array(array))).contract(rows)
        np.testing.assert_allclose(found, DenseTensor(array[None]).contract(rows), atol=1e-12)


def test_shapes_beyond_64_bits():
    shape = (2**40, 2**40, 2**40)
    first, second = np.array([[2**39, 1], [5, 6], [7, 7]]), np.array([[1], [6], [7]])
    assert [list(places) for places in matches(first, second, shape)] == [[1], [0]]


def test_a_dense_part_that_cannot_fit_is_refused():
    tensor = open_tensor(Data(coo_array(([1.0], ([0], [1], [2])), (10**6, 10**6, 3))))
    with pytest.raises(SopdError, match="part of the sparse tensor needs"):
        tensor.multiply([2], np.ones((1, 4, 3)))


def test_a_mostly_empty_array_opens_sparse(monkeypatch):
    monkeypatch.setattr(opening, "SPARSE_ABOVE", 1000)
    array = np.zeros((30, 30, 30), np.int8)
    array[3, 4, :9] = 2
    tensor = open_tensor(Data(array))
    assert isinstance(tensor, SparseTensor)
    np.testing.assert_array_equal(tensor.project([None] * 3)[0], array)
    assert isinstance(open_tensor(Data(array + 1)), DenseTensor)


def noisy_network(seed, actors=1000, layers=12, groups=8, edges=40_000):
    """Edges within groups, each active in its own layers, and the groups as unit rows."""
    random = np.random.default_rng(seed)
    degrees = random.pareto(2.5, actors) + 1
    members = degrees * (random.integers(groups, size=actors) == np.arange(groups)[:, None])
    activity = random.gamma(1, 1, (groups, layers))
    drawn = [
        [
            random.choice(len(odds), edges // groups, p=odds / odds.sum())
            for odds in (who, who, when)
        ]
        for who, when in zip(members, activity, strict=True)
    ]
    first, second, layer = np.hstack(drawn)
    places = np.r_[first, second], np.r_[second, first], np.r_[layer, layer]
    network = coo_array((np.ones(len(places[0])), places), (actors, actors, layers))
    network.sum_duplicates()
    return network, members / np.linalg.norm(members, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_compression_of_a_noisy_network_holds_its_groups(seed):
    network, members = noisy_network(seed)
    tensor, random = open_tensor(Data(network)), np.random.default_rng(0)
    basis = compress(tensor, parse_symmetry("iik"), {"i": 12}, lambda: random).bases["i"][0]
    assert np.linalg.norm(members @ basis.T, axis=1).min() > 0.97
