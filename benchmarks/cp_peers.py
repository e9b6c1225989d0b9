"""Other libraries' CP solvers, each with a hook that shows us its iterations.

A peer is judged by its own untied model, which has more freedom than our symmetric one. It gets
the tensor at unit norm, since its tolerances are absolute, and in the memory order it works in.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyttb
from qndiag import qndiag
from tensorly.decomposition import parafac
from tensorly.decomposition._cp import initialize_cp

from benchmarks.race import MAX_ITERATIONS, Peer, Trial
from benchmarks.residuals import best_weighted_error

LIBRARIES = ("pyttb", "TensorLy", "Tensor Fox", "qndiag")
# Without line search TensorLy takes the same steps as pyttb, but sooner only on small tensors.
SMALL = 200_000
TENSORLY_VARIANTS = (
    ("svd", True),
    ("svd", False),
    ("random", True),
    ("normal", True),
    ("random", False),
)


def watched_parafac(
    trial: Trial,
    tensor: np.ndarray,
    rank: int,
    start: object,
    linesearch: bool,
    error: Callable[[Sequence[np.ndarray]], float],
    mask: np.ndarray | None = None,
) -> None:
    """TensorLy's ALS from a given start."""
    started = [trial.elapsed()]

    def callback(model, _error) -> None:
        if started:  # it rebuilds the start's tensor only because there is a callback
            trial.discount(trial.elapsed() - started.pop())
        else:
            trial.check(lambda: error(model.factors))

    parafac(
        tensor,
        rank,
        n_iter_max=MAX_ITERATIONS,
        init=start,
        tol=0,
        mask=mask,
        return_errors=True,
        linesearch=linesearch,
        callback=callback,
    )


class Problem:
    """A tensor and a rank, and the ways to fit them."""

    def __init__(self, tensor: np.ndarray, rank: int) -> None:
        self.tensor = np.ascontiguousarray(tensor / np.linalg.norm(tensor))
        self.fortran = np.asfortranarray(self.tensor)
        self.rank = rank

    def error(self, factors: Sequence[np.ndarray]) -> float:
        return best_weighted_error(self.tensor, 1.0, factors)

    def tensorly(self, trial: Trial, seed: int, init: str, linesearch: bool) -> None:
        if init == "normal":
            start = (None, self._normal_factors(seed))
        else:
            start = initialize_cp(self.tensor, self.rank, init=init, random_state=seed)
        watched_parafac(trial, self.tensor, self.rank, start, linesearch, self.error)

    def pyttb(self, trial: Trial, seed: int, init: object) -> None:
        error, sweeps = self.error, iter(range(MAX_ITERATIONS + 1))

        class Watched(pyttb.tensor):
            def mttkrp(self, factors, mode):
                if mode == 0 and next(sweeps):
                    trial.check(lambda: error(factors))
                return super().mttkrp(factors, mode)

        with trial.paused():
            tensor = Watched(self.fortran, copy=False)
            np.random.seed(seed)  # noqa: NPY002 (pyttb draws from the global generator)
        if init == "normal":
            init = pyttb.ktensor(self._normal_factors(seed))
        pyttb.cp_als(tensor, self.rank, 0, MAX_ITERATIONS + 1, init=init, printitn=0)

    def _normal_factors(self, seed: int) -> list[np.ndarray]:
        """Signed entries, where the libraries' own are positive; equal for modes of one size."""
        return [
            np.random.default_rng([seed, size]).standard_normal((size, self.rank))
            for size in self.tensor.shape
        ]

    def qndiag(self, trial: Trial, seed: int, axis: int, sweeps: int) -> None:
        """Diagonalise the slices jointly in their leading subspace, then go on with pyttb's ALS."""
        stack = np.moveaxis(self.tensor, axis, 0)
        basis = np.linalg.eigh(stack.mean(axis=0))[1][:, -self.rank :]
        reduced = basis.T @ stack @ basis
        unmixing, _ = qndiag(reduced, max_iter=sweeps)
        factors = [basis @ np.linalg.inv(unmixing)] * 2
        factors.insert(axis, np.vecdot(unmixing @ reduced, unmixing))
        trial.check(lambda: self.error(factors))
        self.pyttb(trial, seed, pyttb.ktensor(factors))

    def definite_axis(self) -> int | None:
        """The axis along which the tensor is a stack of positive definite matrices, if any."""
        for axis in range(3 if self.tensor.ndim == 3 else 0):
            stack = np.moveaxis(self.tensor, axis, 0)
            if not self.rank <= stack.shape[1] == stack.shape[2] or not np.allclose(
                stack[0], stack[0].T
            ):
                continue
            basis = np.linalg.eigh(stack.mean(axis=0))[1][:, -self.rank :]
            if np.linalg.eigvalsh(basis.T @ stack @ basis).min() > 0:
                return axis
        return None


def cp_peers(tensor: np.ndarray, rank: int, libraries: Sequence[str] = LIBRARIES) -> list[Peer]:
    """Every variant that applies. Those that need one run come first, to set the cut-off."""
    problem = Problem(tensor, rank)
    above_a_size = rank > min(tensor.shape)
    peers = []
    if (axis := problem.definite_axis()) is not None:
        for sweeps in (10, MAX_ITERATIONS):
            run = partial(problem.qndiag, axis=axis, sweeps=sweeps)
            peers.append(Peer("qndiag", f"≤ {sweeps} sweeps, then ALS", run, seeded=False))
    if not above_a_size:
        peers.append(Peer("pyttb", "nvecs", partial(problem.pyttb, init="nvecs"), seeded=False))
    for init in ("normal", "random"):
        peers.append(Peer("pyttb", init, partial(problem.pyttb, init=init)))
    for init, linesearch in TENSORLY_VARIANTS:
        if not linesearch and tensor.size > SMALL:
            continue
        run = partial(problem.tensorly, init=init, linesearch=linesearch)
        variant = init + ", line search" * linesearch
        peers.append(Peer("TensorLy", variant, run, seeded=init != "svd" or above_a_size))
    if "Tensor Fox" in libraries:
        from benchmarks.tensor_fox import run_tensor_fox

        for init in ("random", "smart"):
            run = partial(run_tensor_fox, problem, init=init)
            peers.append(Peer("Tensor Fox", init, run, seeded=init == "random"))
    return sorted((peer for peer in peers if peer.library in libraries), key=lambda p: p.seeded)
