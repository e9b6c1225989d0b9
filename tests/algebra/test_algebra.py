import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sopd_cli.algebra import batched
from sopd_cli.algebra.cubic import minimise_quartic
from sopd_cli.algebra.multilinear import mode_product
from sopd_cli.algebra.packing import packing
from sopd_cli.algebra.products import contract_components, khatri_rao
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError, UsageError


def test_the_quartic_minimiser_is_the_best_stationary_point():
    random = np.random.default_rng(0)
    p, q = random.standard_normal((2, 300)) * 10.0 ** random.integers(-6, 6, (2, 300))
    p[:5], q[5:10] = 0, 0
    for x, p_, q_ in zip(minimise_quartic(p, q), p, q, strict=True):
        roots = np.roots([1, 0, p_, -q_])
        real = roots.real[np.abs(roots.imag) <= 1e-7 * np.abs(roots)]
        best = real[np.argmin(real**4 / 4 + p_ * real**2 / 2 - q_ * real)]
        assert abs(x) == pytest.approx(abs(best), rel=1e-6, abs=1e-14)
        assert x * q_ >= 0


@pytest.mark.parametrize("bad", [0.0, np.nan])
def test_one_bad_member_fails_alone(bad):
    matrices = np.random.default_rng(0).standard_normal((5, 3, 3))
    matrices[3] = bad
    inverses = batched.inv(matrices)
    assert np.isnan(inverses[3]).all()
    assert_allclose(np.delete(inverses, 3, 0), np.linalg.inv(np.delete(matrices, 3, 0)))
    values, _ = batched.eig(matrices)
    assert_allclose(values[0], np.linalg.eigvals(matrices[0]))


@pytest.mark.parametrize("shape", [(6, 40), (40, 6), (150, 200)])
def test_dominant_rows_span_the_leading_singular_vectors(shape):
    random = np.random.default_rng(0)
    matrix = random.standard_normal((shape[0], 3)) @ random.standard_normal((3, shape[1]))
    matrix += 1e-3 * random.standard_normal(shape)
    rows = batched.dominant_rows(matrix[None], 3)[0]
    assert_allclose(np.abs(rows @ np.linalg.svd(matrix)[0][:, :3]), np.eye(3), atol=1e-8)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("kept", list(itertools.product([False, True], repeat=3)))
def test_component_contractions_equal_einsum(kept, order):
    random, sizes = np.random.default_rng(0), (3, 4, 5)
    terms = random.standard_normal((4, 60)).copy(order).reshape(2, 2, 60)
    rows = [
        None if keep else random.standard_normal((2, 2, n))
        for keep, n in zip(kept, sizes, strict=True)
    ]
    operands = [terms.reshape(2, 2, *sizes), [0, 1, 2, 3, 4]]
    for axis, factor in enumerate(rows, start=2):
        operands += [] if factor is None else [factor, [0, 1, axis]]
    expected = np.einsum(*operands, [0, 1, *(2 + np.flatnonzero(kept)).tolist()])
    assert_allclose(contract_components(terms, sizes, rows), expected.reshape(2, 2, -1))


def test_packing_keeps_inner_products():
    x, y, u, v = (np.random.default_rng(n).standard_normal((1, 1, 4)) for n in range(4))
    first, second = khatri_rao([x, u, x]).ravel(), khatri_rao([y, v, y]).ravel()
    packed = packing("iki", (4, 4, 4))
    assert len(packed.places) == parse_symmetry("iki").dimension((4, 4, 4)) == 40
    assert (first * second)[packed.places] @ packed.weights**2 == pytest.approx(first @ second)
    assert_allclose(first[packed.places][packed.sources], first)


@pytest.mark.parametrize("spec", ["", "i", "IIK", "i,i,k", "112"])
def test_a_malformed_spec_is_refused(spec):
    with pytest.raises(UsageError, match="lower-case letter per mode"):
        parse_symmetry(spec)


@pytest.mark.parametrize(
    ("shape", "cause"), [((3, 3), "has 2 modes"), ((3, 4, 5), "sizes 3 and 4")]
)
def test_a_spec_must_fit_the_shape(shape, cause):
    with pytest.raises(SopdError, match=cause):
        parse_symmetry("iik").sizes(shape)


@pytest.mark.parametrize("weakest", [1e-3, 1e-6, 0])
def test_leading_rows_of_a_very_tall_matrix_are_orthonormal(weakest):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.standard_normal((n, 4)))[0] for n in (30_000, 6))
    matrix = left * [1, 0.1, 0.01, weakest] @ right.T
    rows = batched.leading_rows(matrix[None], 4)[0][0]
    assert np.abs(rows @ rows.T - np.eye(4)).max() < 1e-13
    assert np.linalg.norm(matrix - rows.T @ (rows @ matrix)) < 1e-9


@pytest.mark.parametrize("shape", [(300, 200, 3), (30, 20, 90, 2), (200, 150, 2, 2)])
@pytest.mark.parametrize(("members", "fits"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_a_product_before_a_narrow_end_equals_einsum(shape, members, fits):
    random, mode = np.random.default_rng(0), 2 if shape[2] == 90 else 1
    stack, rows = random.random((members, *shape)), random.random((fits, 4, shape[mode]))
    expected = np.einsum("f...n,frn->f...r", np.moveaxis(stack, mode + 1, -1), rows)
    np.testing.assert_allclose(mode_product(stack, rows, mode), np.moveaxis(expected, -1, mode + 1))
