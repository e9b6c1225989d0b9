"""Where a Tucker fit of a tensor with gaps begins. Cores are in units of the observed norm.

Where entries are plentiful, the HOSVD of a refilled tensor is the first start. Otherwise zeros
stand in for the gaps or, where that would fit single entries, each mode's Gram matrix less its
diagonal gives the subspaces.
"""

from functools import partial

from sopd_cli.algebra.arrays import Factors
from sopd_cli.algebra.multilinear import orthonormal_rows
from sopd_cli.models.drowning import is_plentiful
from sopd_cli.models.problem import Problem
from sopd_cli.models.tucker import hosvd
from sopd_cli.models.tucker.starts import random_start
from sopd_cli.objectives.tucker import CORE, TuckerObjective
from sopd_cli.solvers.hooi import sweep, truncate
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.compression import compress
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.refilling import refilled
from sopd_cli.tensors.spectral import leading_subspace

SCARCE = 0.3  # the observed share below which zeros are no stand-in for the gaps
FIRST_SWEEPS = 2


class Starts:
    """At one choice of ranks."""

    def __init__(self, problem: Problem, ranks: dict[str, int], runner: Runner) -> None:
        assert isinstance(problem.tensor, IncompleteTensor)
        self.tensor, self.symmetry, self.runner = problem.tensor, problem.symmetry, runner
        self.ranks, self.is_scarce = ranks, self.tensor.coverage < SCARCE
        self.zero_filled = TuckerObjective(self.tensor.values, self.symmetry, ranks)
        self.is_plentiful = is_plentiful(self.tensor, self.symmetry, max(ranks.values()))
        self.is_clear = False  # whether `first` found as many directions standing out as the ranks

    def first(self) -> Factors:
        if self.is_plentiful:
            return self._of_refilled()
        return self._with_core(self._leading(self.zero_filled))

    def random(self, draw: int, count: int = 1, within: Factors | None = None) -> Factors:
        sizes = {name: rows.shape[1] for name, rows in (within or {}).items()}
        sizes = sizes or self.zero_filled.sizes
        factors = random_start(self.ranks, sizes, self.runner, 1, draw, count)
        return self._with_core(hosvd.lifted(factors, within) if within else factors)

    def promising_spaces(self) -> Factors | None:
        """With little observed, only starts within the leading subspaces succeed."""
        if not self.is_scarce:
            return None
        sizes = self.zero_filled.sizes
        wider = {name: min(rank + 2, sizes[name]) for name, rank in self.ranks.items()}
        return self._leading(TuckerObjective(self.tensor.values, self.symmetry, wider))

    def _of_refilled(self) -> Factors:
        self.runner.announce("hosvd")
        symmetry, random = self.symmetry, partial(self.runner.random, "sketch")
        sizes = {letter: rank + hosvd.SPARE_VECTORS for letter, rank in self.ranks.items()}
        _, (core, bases), self.is_clear = refilled(
            self.tensor, symmetry, self.ranks, lambda own: compress(own, symmetry, sizes, random)
        )
        model = hosvd.lifted(truncate(core.as_stack(), symmetry, self.ranks), bases)
        return model | {CORE: model[CORE] / (self.tensor.norms[0] or 1)}

    def _leading(self, zero_filled: TuckerObjective) -> Factors:
        if not self.is_scarce:
            return hosvd.quick_start(zero_filled, self.runner).factors
        self.runner.announce("subspace")
        return {
            letter: orthonormal_rows(
                leading_subspace(self.tensor, modes[0], zero_filled.ranks[letter])[None]
            )
            for letter, modes in self.symmetry.modes.items()
        }

    def _with_core(self, factors: Factors) -> Factors:
        """A whole start from subspaces. Gaps shrink the projection by the observed share."""
        for _ in range(0 if self.is_scarce else FIRST_SWEEPS):
            factors = sweep(self.zero_filled, factors).factors
        core = self.zero_filled.project([factors[letter] for letter in self.symmetry.spec])
        return factors | {CORE: core / ((self.tensor.norms[0] or 1) * self.tensor.coverage)}
