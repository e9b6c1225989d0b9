"""What the plans for one CP fit share: the objectives, the compression and the starts."""

from functools import cached_property
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import take
from sopd_cli.errors import SopdError
from sopd_cli.models.cp.outcome import start_from
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import Objective
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.solvers import starts
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.compression import Compression, compress

SPARE_VECTORS = 4


class Workspace:
    def __init__(
        self,
        problem: Problem,
        rank: int,
        settings: CpSettings,
        runner: Runner,
        details: dict[str, Any],
    ) -> None:
        """A plan may leave findings for the result in `details`."""
        self.problem, self.rank, self.settings, self.runner = problem, rank, settings, runner
        self.details = details
        self.tensor, self.symmetry = problem.tensor, problem.symmetry
        self.sizes = self.symmetry.sizes(self.tensor.shape)
        self.whole: Objective = CompleteObjective(self.tensor, self.symmetry, settings.ridge)

    @cached_property
    def compression(self) -> Compression:
        """Onto somewhat more than `rank` vectors, for every letter with more than `rank`."""
        size = self.rank + max(SPARE_VECTORS, self.rank // 4)
        letters = [letter for letter in self.sizes if self.sizes[letter] > self.rank]
        if letters == [self.whole.linear] and self.sizes[letters[0]] <= 2 * size:
            letters = []  # the starts don't need it, and it would save little
        return self._compress(dict.fromkeys(letters, size))

    @cached_property
    def core(self) -> Objective:
        """The objective on the compressed tensor. Its errors are those against the whole."""
        if not self.compression.bases:
            return self.whole
        core, ridge = self.compression.core, self.settings.ridge
        return CompleteObjective(core, self.symmetry, ridge, self.tensor.norms, self.whole.linear)

    def start(self, init: str | Result, fits: int = 1) -> Factors:
        """`fits` starts per tensor of one kind, or one where the kind has no more to give."""
        members = np.arange(self.tensor.count)
        if isinstance(init, Result):
            return start_from(init, self.problem, self.rank)
        if init == "svd":
            return self.svd_start()
        if init == "algebraic":
            factors = self.algebraic_start()
            if factors is None:
                raise SopdError(
                    f"--init algebraic can't reach rank {self.rank} at this shape; use --init auto"
                )
            filler = self.random_start(self.sizes, 1, members)
            return filler | self.compression.lift(factors, members)
        return self.random_start(self.sizes, fits, members)

    def random_start(
        self, sizes: dict[str, int], fits: int, members: Array, draw: int = 0
    ) -> Factors:
        """`fits` starts for each member. All members get the same, so none depends on the rest."""
        factors = starts.random_start(sizes, self.rank, fits, self.runner.random("starts", draw))
        return (
            factors if len(members) == 1 else take(factors, np.tile(np.arange(fits), len(members)))
        )

    def svd_start(self) -> Factors:
        bases = self.compression.bases
        if set(bases) != set(self.sizes):
            bases = self._compress(dict.fromkeys(self.sizes, self.rank)).bases
        return starts.svd_start(bases, self.rank, self.runner.random("filler"))

    def algebraic_start(self, fits: int = 1, draw: int = 0) -> Factors | None:
        """Factors of the core that are exact for exact data, where the shape allows."""
        core, random = self.core.tensor, self.runner.random("algebraic", draw)
        if self.symmetry.order == 2:
            is_possible = self.rank <= min(core.shape)
            return starts.matrix_start(core, self.symmetry, self.rank) if is_possible else None
        modes = starts.pencil_modes(self.symmetry, core.shape, self.rank, self.whole.linear)
        if modes is None:
            return None
        return starts.algebraic_start(
            core, self.symmetry, self.rank, modes, self.core.letters, random, fits
        )

    def _compress(self, sizes: dict[str, int]) -> Compression:
        if not sizes:
            return Compression(self.tensor, {})
        self.runner.announce("compress")
        return compress(self.tensor, self.symmetry, sizes, lambda: self.runner.random("sketch"))
