import numpy as np
import pytest

import sopd_cli
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.split import SplitTensor, suits_splitting

SHAPES = {"iik": (50, 50, 40), "kij": (3, 180, 190), "ijkl": (16, 17, 18, 19), "ii": (320, 320)}


def relative_blur(spec, noise, order="C", scale=1.0):
    array = sopd_cli.generate(spec, SHAPES[spec], 3, noise=noise)[0]
    tensor = open_tensor(Data(np.asarray(scale * array, order=order)))
    symmetry, random = parse_symmetry(spec), np.random.default_rng(0)
    sizes = symmetry.sizes(tensor.shape)
    kept = {name: 6 for name, size in sizes.items() if size > 6}
    quick, memo = (
        SplitTensor(tensor, symmetry, compress(tensor, symmetry, kept, lambda: random)),
        {},
    )
    factors = {name: random.standard_normal((4, 9, size)) for name, size in sizes.items()}
    blurs = []
    for letter in symmetry.letters:
        exact = tensor.contract_but(letter, symmetry, factors, {})
        difference = quick.contract_but(letter, symmetry, factors, memo) - exact
        blurs.append(np.linalg.norm(difference) / np.linalg.norm(exact))
    return max(blurs)


@pytest.mark.parametrize("spec", SHAPES)
@pytest.mark.parametrize(("order", "scale"), [("C", 1.0), ("F", 1e60), ("C", 1e-60)])
def test_only_the_remainder_is_blurred(spec, order, scale):
    assert 1e-13 < relative_blur(spec, 1e-3, order, scale) < 2e-9


@pytest.mark.parametrize("spec", SHAPES)
def test_what_the_compression_holds_stays_exact(spec):
    assert relative_blur(spec, 0) < 1e-13


def test_nothing_is_split_where_the_core_is_large_or_memory_is_short():
    tensor = open_tensor(Data(np.ones((50, 50, 50))))
    assert suits_splitting(tensor, 10**3)
    assert not suits_splitting(tensor, 40**3)
    tensor.held_entries = tensor.size // 3
    assert not suits_splitting(tensor, 10**3)
