"""Tensor Fox as a peer: Gauss-Newton on its compressed tensor, then on the whole one.

It has no callback, so we wrap its compression, to learn the bases, and its step. Two delays that
are no part of its method are removed: an input check that sleeps for a second, and a search for
MKL, which it uses on sparse tensors only.
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import numba
import numpy as np
from numba.core import event

from benchmarks.cp_peers import Problem
from benchmarks.race import MAX_ITERATIONS, Trial

ENTRY_SIZE = 10  # its start and damping depend on scale, and at unit norm it often fails

# Caching spares later runs half a minute of compiling.
with patch.object(numba, "njit", partial(numba.njit, cache=True)):
    fox = import_module("TensorFox.TensorFox")
    newton = import_module("TensorFox.GaussNewton")


class FreeCompilation(event.Listener):
    """Stops the clock whenever Numba compiles, which it does again for each new array layout."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.entered = trial, []

    def on_start(self, _event) -> None:
        self.entered.append(self.trial.elapsed())

    def on_end(self, _event) -> None:
        self.trial.discount(self.trial.elapsed() - self.entered.pop())


def run_tensor_fox(problem: Problem, trial: Trial, seed: int, init: str) -> None:
    compress, step, bases, stages = fox.mlsvd, newton.compute_step, [], []
    tensor = problem.tensor * (ENTRY_SIZE * problem.tensor.size**0.5)
    _, ordering = fox.sort_dims(tensor)

    def watched_compress(*arguments):
        outcome = compress(*arguments)
        bases.extend(outcome[1])
        return outcome

    def error(factors: list[np.ndarray]) -> float:
        if stages[-1] == "compressed":
            factors = [basis @ factor for basis, factor in zip(bases, factors, strict=True)]
        return problem.error(fox.unsort_dims(factors, ordering))

    def watched_step(*arguments):
        outcome = step(*arguments)
        if arguments[-2] == 0:  # the iteration, which each stage counts from 0
            stages.append("whole" if stages else "compressed")
        trial.check(lambda: error(outcome[1]))
        return outcome

    options = SimpleNamespace(initialization=init, refine=True, maxiter=MAX_ITERATIONS // 2)
    options.mkl_dot = False
    options.tol_step = options.tol_grad = 0
    options.tol_improv = min(1e-6, trial.target * 1e-4)  # when to leave the compressed tensor
    np.random.seed(seed)  # noqa: NPY002 (it draws from the global generator)
    with (
        patch.object(fox, "consistency", lambda *_: None),
        patch.object(fox, "mlsvd", watched_compress),
        patch.object(newton, "compute_step", watched_step),
        event.install_listener("numba:compiler_lock", FreeCompilation(trial)),
    ):
        trial.discount(trial.elapsed())
        try:
            fox.cpd(tensor, problem.rank, options)
        except IndexError as error:  # its `smart` start fails so on some ranks above a size
            raise np.linalg.LinAlgError from error
