import numpy as np
import pytest
from numpy.testing import assert_allclose

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import symmetrize
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.packed import packed


def symmetric(spec, shape, order="C"):
    noise = np.random.default_rng(0).standard_normal((1, *shape))
    array = np.asarray(symmetrize(noise, parse_symmetry(spec))[0], order=order)
    return open_tensor(Data(array))


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ("iiii", (14,) * 4),
        ("iikk", (13, 13, 15, 15)),
        ("iiiii", (8,) * 5),
        ("iiiik", (9, 9, 9, 9, 6)),
        ("ijjjjj", (5,) + (6,) * 5),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_distinct_entries_give_the_contractions_of_all(spec, shape, order):
    tensor, symmetry = symmetric(spec, shape, order), parse_symmetry(spec)
    random, quicker, memo = np.random.default_rng(1), packed(tensor, symmetry), {}
    assert type(getattr(quicker, "stored", quicker)) is not type(getattr(tensor, "stored", tensor))
    factors = {name: random.standard_normal((2, 3, n)) for name, n in symmetry.sizes(shape).items()}
    for letter in symmetry.letters:
        expected = tensor.contract_but(letter, symmetry, factors, {})
        assert_allclose(quicker.contract_but(letter, symmetry, factors, memo), expected, atol=1e-9)


def test_nothing_is_packed_where_little_repeats_or_memory_is_short():
    tensor = symmetric("ijij", (14,) * 4)
    assert packed(tensor, parse_symmetry("ijij")) is tensor
    tensor = symmetric("iiii", (14,) * 4)
    tensor.held_entries = tensor.size // 2
    assert packed(tensor, parse_symmetry("iiii")) is tensor
