"""Each kind of incomplete tensor agrees with plain arithmetic on an array and its mask."""

import numpy as np
import pytest
from scipy.sparse import coo_array

from sopd_cli.algebra.products import expand
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.tensors.asymmetry import Asymmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor, symmetrize
from sopd_cli.tensors.describe import describe
from sopd_cli.tensors.diagonal import find_diagonals
from sopd_cli.tensors.incomplete import on_diagonals
from sopd_cli.tensors.masks import DenseMask
from sopd_cli.tensors.opening import open_tensor

SHAPES = {"ii": (12, 12), "iik": (8, 8, 5), "iii": (6, 6, 6), "ijij": (4, 5, 4, 5)}
KINDS = ("few gaps", "many gaps", "list", "sparse with gaps", "sparse diagonal")


def example(kind, spec):
    """A symmetric tensor whose mask isn't, as opened and as an array with its mask."""
    symmetry, shape, random = parse_symmetry(spec), SHAPES[spec], np.random.default_rng(3)
    draws = random.standard_normal((1, *shape)) * (random.random(shape) < 0.3)
    array = symmetrize(draws, symmetry)[0]
    observed = random.random(shape) > (0.02 if kind == "few gaps" else 0.3)
    data, diagonals = Data(np.where(observed, array, np.inf), observed), ()
    if kind == "list":
        entries = coo_array((array[observed], np.nonzero(observed)), shape)
        data = Data(entries, unlisted_missing=True)
    elif kind.startswith("sparse"):
        data = Data(coo_array(np.where(observed, array, np.nan)))
    if kind == "sparse diagonal":
        diagonals = find_diagonals(data, spec)
        observed &= ~on_diagonals(np.indices(shape), diagonals)
    return open_tensor(data, diagonals=diagonals), array * observed, observed, random


@pytest.mark.parametrize("spec", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_passes(kind, spec):
    (tensor, array, observed, random), symmetry = example(kind, spec), parse_symmetry(spec)
    assert tensor.observed_count == observed.sum()
    assert Asymmetry(tensor).symmetry().spec == spec
    np.testing.assert_allclose(tensor.norms, np.linalg.norm(array))
    tensor, sizes = tensor.symmetrized(symmetry), symmetry.sizes(array.shape)
    factors = {letter: random.standard_normal((2, 3, size)) for letter, size in sizes.items()}
    rows = [factors[letter] for letter in spec]
    squares = (expand(rows) * observed - array) ** 2
    np.testing.assert_allclose(tensor.residual_squares(rows), squares.reshape(2, -1).sum(axis=1))
    for mode, size in enumerate(array.shape):
        expected = np.moveaxis(squares, mode + 1, 1).reshape(2, size, -1).sum(axis=2)
        np.testing.assert_allclose(tensor.residual_squares(rows, mode), expected, atol=1e-10)
    pairs = [
        (tensor, array[None]),
        (tensor.mask.weights, observed[None] * 1.0),
        (tensor.mask.apply(rows), expand(rows) * observed),
    ]
    for ours, stack in pairs:
        dense = DenseTensor(symmetrize(stack, symmetry))
        for letter in sizes:
            expected = dense.contract_but(letter, symmetry, factors, {})
            found = ours.contract_but(letter, symmetry, factors, {})
            np.testing.assert_allclose(found, expected, atol=1e-10)
        for kept in ((), (0,), (1,), (0, 1)):
            bases = [None if mode in kept else own[:1] for mode, own in enumerate(rows)]
            np.testing.assert_allclose(ours.project(bases), dense.project(bases), atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_asymmetry_counts_only_observed_pairs(kind):
    tensor, array, observed, _ = example(kind, "ijij")
    both = observed & observed.swapaxes(0, 2)
    assert not np.allclose(array, array.swapaxes(0, 2)) and both.any()
    assert Asymmetry(tensor).between(0, 2) < 1e-15


@pytest.mark.parametrize("share", [0.03, 0.5, 0.99])
def test_asymmetry_estimates_that_of_the_whole(share):
    random = np.random.default_rng(0)
    array = random.standard_normal((100, 100, 50))
    array += 0.5 * array.swapaxes(0, 1)
    whole, part = Data(array), Data(array, random.random(array.shape) < share)
    expected = Asymmetry(open_tensor(whole)).between(0, 1)
    np.testing.assert_allclose(Asymmetry(open_tensor(part)).between(0, 1), expected, rtol=0.15)


def test_describe_counts_gaps_and_claims_no_unmeasured_symmetry():
    triangle = np.where(np.tri(6, dtype=bool), np.arange(36.0).reshape(6, 6), np.nan)
    facts = describe(Data(triangle))
    assert (facts["missing"], facts["symmetry"]) == (15, None)


@pytest.mark.parametrize("convert", [np.asarray, coo_array])
def test_bad_entries_are_named(convert):
    array = np.ones((4, 4, 3))
    array[np.arange(4), np.arange(4)] = np.inf
    with pytest.raises(SopdError, match="--ignore-diagonal"):
        open_tensor(Data(convert(array)))
    array[0, 1, 2] = np.inf
    with pytest.raises(SopdError, match=r"\(0, 1, 2\) is not finite; replace"):
        open_tensor(Data(convert(array)), diagonals=((0, 1),))
    with pytest.raises(SopdError, match="no entry is observed"):
        open_tensor(Data(convert(array * np.nan)))
    with pytest.raises(SopdError, match="mask of the same shape"):
        open_tensor(Data(convert(array), np.ones((4, 4), bool)))


def test_the_diagonal_of_a_cube_follows_its_symmetry():
    array = np.random.default_rng(0).standard_normal((6, 6, 6))
    assert find_diagonals(Data(array), None) == ((0, 1),)
    array += array.swapaxes(1, 2)
    array[:, np.arange(6), np.arange(6)] = np.inf
    assert find_diagonals(Data(array), None) == ((1, 2),)
    with pytest.raises(SopdError, match="no diagonal"):
        find_diagonals(Data(np.ones((2, 3, 4))), None)


@pytest.mark.parametrize(
    ("spec", "distinct"),
    [("ijk", (6, 1, 6)), ("iik", (6, 6, 1)), ("iik", (1, 6, 6)), ("ijkl", (1, 6, 1, 6))],
)
def test_a_mask_holds_alike_slices_once(spec, distinct):
    symmetry, random = parse_symmetry(spec), np.random.default_rng(0)
    observed = np.broadcast_to(random.random(distinct) < 0.6, (6,) * len(spec))
    mask = open_tensor(Data(np.where(observed, 1.0, np.nan))).mask
    assert mask.weights.shape == distinct
    mask, weights = mask.symmetrized(symmetry), symmetrize(observed[None] * 1.0, symmetry)
    plain = DenseMask(DenseTensor(weights))
    factors = {letter: random.standard_normal((2, 3, 6)) for letter in symmetry.letters}
    rows = [factors[letter] for letter in spec]
    np.testing.assert_allclose(mask.apply(rows).entries, expand(rows) * weights)
    for letter in (None, *symmetry.letters):
        found, expected = (
            own.normal_matrices(letter, symmetry, factors, {}) for own in (mask, plain)
        )
        np.testing.assert_allclose(np.broadcast_to(found, expected.shape), expected, atol=1e-10)
    for mode in range(len(spec)):
        np.testing.assert_allclose(mask.slice_counts(mode), plain.slice_counts(mode))
