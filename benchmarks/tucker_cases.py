"""Planted Tucker tensors, their errors by code of no library's, and the peers that fit them."""

import contextlib
import io
from collections.abc import Sequence
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.race import MAX_ITERATIONS, Peer, Trial

SMALL = 3_000_000  # entries; beyond, TensorLy's full SVDs take longer than any other variant's fit


def multiply(tensor: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Contract each mode with the rows of its matrix."""
    for matrix in matrices:
        tensor = tensor.reshape(len(matrix), -1).T @ matrix
    return tensor.reshape([matrix.shape[1] for matrix in matrices])


def plant(shape: Sequence[int], ranks: Sequence[int], noise: float, seed: int = 0) -> tuple:
    """A Gaussian core in random subspaces, with noise of that relative norm, and the factors."""
    random = np.random.default_rng([seed, *shape])
    factors = [
        np.linalg.qr(random.standard_normal(pair))[0] for pair in zip(shape, ranks, strict=True)
    ]
    tensor = multiply(random.standard_normal(ranks), [factor.T for factor in factors])
    draws = random.standard_normal(shape)
    return tensor + draws * (noise * np.linalg.norm(tensor) / np.linalg.norm(draws)), factors


def image(height: int, width: int) -> np.ndarray:
    """Like a photograph: amplitudes fall as 1 / frequency, and the three colours are much alike."""
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((4, height, width)))
    grey, *tints = np.fft.irfft2(noise / (frequencies + 1 / width), (height, width))
    return np.stack([3 * grey.std() + grey + 0.3 * tint for tint in tints], axis=-1)


def subspace_error(tensor: np.ndarray, factors: Sequence[np.ndarray]) -> float:
    """The error under the best core. It has no true digits below 1e-7."""
    core = multiply(tensor, [np.linalg.qr(factor)[0] for factor in factors])
    return float(np.sqrt(abs(1 - (np.linalg.norm(core) / np.linalg.norm(tensor)) ** 2)))


def result_error(tensor: np.ndarray, result) -> float:
    model = multiply(result.arrays["core"], [result.factors[name].T for name in result.symmetry])
    return float(np.linalg.norm(tensor - model) / np.linalg.norm(tensor))


def opened(tensor: np.ndarray, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
    """The tensor projected on every other mode, unfolded along this one."""
    others = [np.eye(len(f)) if place == mode else f for place, f in enumerate(factors)]
    return np.moveaxis(multiply(tensor, others), mode, 0).reshape(tensor.shape[mode], -1)


def gradient_norm(tensor: np.ndarray, factors: Sequence[np.ndarray]) -> float:
    """Of ½ error² on the Grassmann manifolds."""
    squares = 0.0
    for mode, factor in enumerate(factors):
        matrix = opened(tensor, factors, mode) / np.linalg.norm(tensor)
        pull = matrix @ (matrix.T @ factor)
        squares += np.linalg.norm(pull - factor @ (factor.T @ pull)) ** 2
    return float(np.sqrt(squares))


def refined_error(tensor: np.ndarray, factors: Sequence[np.ndarray], sweeps: int = 3) -> float:
    """The error after plain HOOI from these factors."""
    factors = list(factors)
    for mode in [*range(tensor.ndim)] * sweeps:
        vectors = np.linalg.svd(opened(tensor, factors, mode), full_matrices=False)[0]
        factors[mode] = vectors[:, : factors[mode].shape[1]]
    return subspace_error(tensor, factors)


def tucker_peers(tensor: np.ndarray, ranks: Sequence[int]) -> list[Peer]:
    """Both libraries' HOOI from each start, checked after every sweep, and pyttb's HOSVD."""
    import pyttb
    from tensorly.decomposition import _tucker

    fortran = np.asfortranarray(tensor)

    def pyttb_hosvd(trial: Trial, seed: int) -> None:
        with trial.paused():
            wrapped = pyttb.tensor(fortran, copy=False)
        factors = pyttb.hosvd(wrapped, 1e-12, verbosity=0, ranks=list(ranks)).factor_matrices
        trial.check(lambda: subspace_error(tensor, factors))
        pyttb_hooi(trial, seed, factors)

    def pyttb_hooi(trial: Trial, seed: int, init: object) -> None:
        begun = iter(range(MAX_ITERATIONS + 1))

        class Watched(pyttb.tensor):
            def ttm(self, factors, *args, exclude_dims=None, **options):
                if exclude_dims == 0 and next(begun):
                    trial.check(lambda: subspace_error(tensor, factors))
                return wrapped.ttm(factors, *args, exclude_dims=exclude_dims, **options)

        with trial.paused():
            wrapped, watched = pyttb.tensor(fortran, copy=False), Watched(fortran, copy=False)
            np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global generator)
        with contextlib.redirect_stdout(io.StringIO()):
            pyttb.tucker_als(watched, list(ranks), 0, MAX_ITERATIONS, init=init, printitn=0)

    def tensorly_hooi(trial: Trial, seed: int, init: str, svd: str) -> None:
        project = _tucker.multi_mode_dot

        def watched(array, factors, *args, skip=None, **options):
            product = project(array, factors, *args, skip=skip, **options)
            if skip is None:  # the core, which ends the start and each sweep
                trial.check(lambda: subspace_error(tensor, factors))
            return product

        with mock.patch.object(_tucker, "multi_mode_dot", watched):
            _tucker.tucker(
                tensor,
                list(ranks),
                n_iter_max=MAX_ITERATIONS,
                init=init,
                svd=svd,
                tol=0,
                random_state=seed,
            )

    peers = [
        Peer("pyttb", "hosvd", pyttb_hosvd, seeded=False),
        Peer("pyttb", "random", partial(pyttb_hooi, init="random")),
        Peer("pyttb", "nvecs", partial(pyttb_hooi, init="nvecs"), seeded=False),
        Peer("TensorLy", "random", partial(tensorly_hooi, init="random", svd="truncated_svd")),
        Peer(
            "TensorLy", "randomised SVD", partial(tensorly_hooi, init="svd", svd="randomized_svd")
        ),
    ]
    if tensor.size <= SMALL:
        run = partial(tensorly_hooi, init="svd", svd="truncated_svd")
        peers.append(Peer("TensorLy", "SVD", run, seeded=False))
    return peers
