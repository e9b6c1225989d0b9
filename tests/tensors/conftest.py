from itertools import combinations, product

import numpy as np
import pytest


def compare_passes(tensor, expected, fits=2, few=False):
    """Assert that two tensors agree on every pass, with every choice of modes or a `few`."""
    random, order = np.random.default_rng(5), len(expected.shape)
    rows = [random.standard_normal((fits, 3, size)) for size in expected.shape]

    def same(name, *arguments):
        found, wanted = (getattr(own, name)(*arguments) for own in (tensor, expected))
        assert type(found) is np.ndarray and found.dtype == np.float64
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-8, strict=True)

    np.testing.assert_allclose(tensor.norms, expected.norms)
    for kept in list(product([False, True], repeat=order))[1 : -1 : 4 if few else 1]:
        given = [None if keep else own for own, keep in zip(rows, kept, strict=True)]
        modes = [mode for mode in range(order) if kept[mode]]
        height = np.prod([expected.shape[mode] for mode in modes])
        same("contract", given)
        same("project", [own if own is None else own[:1] for own in given])
        same("multiply", modes, random.standard_normal((fits, 3, height)))
    core = random.standard_normal((1, *[3] * order))
    for by_mode in [None, *range(order)][:: 2 if few else 1]:
        same("residual_squares", rows, by_mode)
        same("tucker_residual_squares", core, [own[:1] for own in rows], by_mode)
    for pair in combinations(range(order), 2):
        if expected.shape[pair[0]] == expected.shape[pair[1]]:
            same("swap_squares", *pair)


@pytest.fixture
def same_passes():
    return compare_passes
