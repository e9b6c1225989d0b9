"""What the plans for one CP fit share: the objectives, the compression and the starts."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.trees import join, take
from sopd_cli.errors import RankOutOfReach
from sopd_cli.machine import require_memory
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import Problem
from sopd_cli.models.result import Result
from sopd_cli.models.warm_start import check_init, init_rows
from sopd_cli.objectives.base import Objective
from sopd_cli.objectives.choice import least_squares
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.solvers import matrices, starts
from sopd_cli.solvers.cp_method import CpMethod
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import Heat
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.status import Status
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.compression import SKETCH_ABOVE, Compression, compress
from sopd_cli.tensors.packed import packed
from sopd_cli.tensors.split import SplitTensor, suits_splitting

SPARE_VECTORS = 4
ROOMY_SPARE_VECTORS = 12
PENCILS, CHOOSY_RANK = 4, 12  # up to this rank, the best of several costs less than it saves
CORE_COPIES = 3  # that compressing holds at once, where it shrinks little
BLUR = 1e-10  # a tolerance below which quick passes would only delay the exact ones
SLIGHT_CORE = 5000  # entries, up to which a larger core hardly slows a race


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
        self.whole: Objective = least_squares(self.tensor, self.symmetry, settings.ridge)
        self.is_roomy = self.tensor.streamed  # a streamed tensor's only compression must serve all
        self.parent: Result | None = None  # in a sweep, the model of the rank below
        self._narrower: Callable[[], Factors] | None = None  # bases for its compression to improve
        self._sharpener: type[CpMethod] | None = None  # once `whole` has been quickened

    @property
    def stated_rank(self) -> int:
        """For messages, since `rank` stops at what any tensor can need."""
        return self.settings.rank if isinstance(self.settings.rank, int) else self.rank

    def beside(self, rank: int) -> Workspace:
        """One that shares the runner, but not the compression."""
        return Workspace(self.problem, rank, self.settings, self.runner, self.details)

    def roomier(self) -> Workspace:
        """The same with a larger core, which ranks rival optima more as the whole tensor does."""
        if self.is_roomy:
            return self
        roomy = self.beside(self.rank)
        roomy.is_roomy = True
        roomy.improve_on(self)
        return roomy

    def improve_on(self, narrower: Workspace) -> None:
        """Compress from where that one's compression ended."""
        self._narrower = lambda: narrower.compression.bases

    def lesser(self, rank: int) -> Workspace:
        """For finding a start at a lower rank, on the same core."""
        lesser = self.aside(self.tensor, self.runner.stopping, rank)
        lesser.compression = self.compression
        return lesser

    def aside(self, tensor: Tensor, stopping: Stopping, rank: int | None = None) -> Workspace:
        """For finding starts from another problem. Its fits would mislead, so none is logged."""
        problem = self.problem._replace(tensor=tensor, warnings=[])
        return Workspace(problem, rank or self.rank, self.settings, self.runner.aside(stopping), {})

    @cached_property
    def compression(self) -> Compression:
        return self.compress(self.core_sizes, self._narrower)

    @property
    def core_size(self) -> int:
        """Somewhat more than `rank`."""
        size = self.rank + max(SPARE_VECTORS, self.rank // 4)
        if self.is_roomy:
            size = max(size, self.rank + min(self.rank, ROOMY_SPARE_VECTORS))
        if self.is_roomy and not self.tensor.streamed:
            size = max(size, int(SLIGHT_CORE ** (1 / self.symmetry.order)))
        return size

    @property
    def core_sizes(self) -> dict[str, int]:
        """That many vectors, for every letter with more than `rank`."""
        size = self.core_size
        letters = [letter for letter in self.sizes if self.sizes[letter] > self.rank]
        others = {letter: size for letter in letters if letter != self.whole.linear}
        if others:
            is_single = self.tensor.count == 1 and not self.is_roomy
            saves_little = is_single and self.core_entries(others) <= SLIGHT_CORE
        else:
            saves_little = all(self.sizes[letter] <= 2 * size for letter in letters)
        # The starts don't need the eliminated letter to be compressed.
        return others if saves_little else dict.fromkeys(letters, size)

    @property
    def last_energy(self) -> float:
        """The tensor's share in the core's last direction, which a term outside it may match."""
        (core, bases), modes = self.compression, self.symmetry.modes
        slices = (core.as_stack()[0].take(-1, modes[letter][0]) for letter in bases)
        return float(max(map(np.linalg.norm, slices), default=0) / self.tensor.norms[0]) ** 2

    def core_entries(self, sizes: dict[str, int]) -> int:
        """Of one tensor, once these letters are compressed to at most these sizes."""
        kept = self.sizes | {name: min(size, self.sizes[name]) for name, size in sizes.items()}
        return prod(kept[name] for name in self.symmetry.spec)

    def require_room(self, sizes: dict[str, int]) -> None:
        """Refuse a compression to these sizes that the job's memory can't hold."""
        if sizes and self.tensor.is_array and self.tensor.size > SKETCH_ABOVE and not self.is_roomy:
            entries = self.tensor.size + CORE_COPIES * self.core_entries(sizes)
            needed = 8 * self.tensor.count * entries
            require_memory(needed, f"a fit at rank {self.rank}", self.settings.resources.max_memory)

    @cached_property
    def core(self) -> Objective:
        """The objective on the compressed tensor. Its errors are those against the whole."""
        if not self.compression.bases:
            return self.whole
        core, ridge = packed(self.compression.core, self.symmetry), self.settings.ridge
        return CompleteObjective(core, self.symmetry, ridge, self.tensor.norms, self.whole.linear)

    @cached_property
    def quick(self) -> Tensor:
        """The tensor with quicker and slightly blurred passes, or else itself."""
        tensor = packed(self.tensor, self.symmetry)
        if tensor is self.tensor and suits_splitting(tensor, self.core_entries(self.core_sizes)):
            return SplitTensor(tensor, self.symmetry, self.compression)
        return tensor

    def quicken(self, method: type[CpMethod] = GaussNewton) -> None:
        """Let a search that will be long use `quick`, until `sharpened` ends it by this method."""
        if self.runner.stopping.tol >= BLUR and self.quick is not self.tensor:
            self.whole.tensor, self._sharpener = self.quick, method

    def sharpened(self, fit: Fits) -> Fits:
        """A plan's best fit with its exact error, after exact steps unless it can take no more."""
        if self._sharpener is None:
            return fit
        self.whole.tensor, stopping = self.tensor, self.runner.stopping
        method = self._sharpener(stopping.tol, gives_up=True)
        if fit.status[0] != Status.DEGENERATE.code and fit.iterations[0] < stopping.max_iterations:
            return self.runner.run(method, self.whole, fit)
        measured = self.runner.run(method, self.whole, fit, stopping._replace(stage_iterations=0))
        return measured._replace(status=fit.status)

    def start(self, init: str | Result, fits: int = 1) -> Factors:
        """`fits` starts per tensor of one kind, or one where the kind has no more to give."""
        members = np.arange(self.tensor.count)
        if isinstance(init, Result):
            check_init(init, self.tensor, self.rank, "CP", init.weights is not None)
            return init_rows(init, self.symmetry, self.tensor.count)
        if init == "svd":
            return self.svd_start()
        if init == "algebraic":
            factors = self.algebraic_start()
            if factors is None:
                raise RankOutOfReach(
                    f"--init algebraic can't reach rank {self.stated_rank} at this shape; "
                    "use --init auto"
                )
            filler = self.random_start(self.sizes, 1, members)
            return filler | self.compression.lift(factors, members)
        return self.random_start(self.sizes, fits, members)

    def random_start(
        self, sizes: dict[str, int], fits: int, members: Array, draw: int = 0
    ) -> Factors:
        """`fits` starts for each member. All members get the same, so none depends on the rest."""
        factors = starts.random_start(sizes, self.rank, fits, self.runner.random("starts", draw))
        if len(members) == 1:
            return factors
        return take(factors, np.tile(np.arange(fits), len(members)))

    def svd_start(self) -> Factors:
        bases = self.compression.bases
        if set(bases) != set(self.sizes):
            bases = self.compress(dict.fromkeys(self.sizes, self.rank)).bases
        return starts.svd_start(bases, self.rank, self.runner.random("filler"))

    def algebraic_start(self, fits: int = 1, draw: int = 0) -> Factors | None:
        """Factors of the core that are exact for exact data, where the shape allows."""
        core, symmetry, rank = self.core.tensor, self.symmetry, self.rank
        if symmetry.order == 2:
            return matrices.best_rows(core, symmetry, rank) if rank <= min(core.shape) else None
        random = self.runner.random("algebraic", draw)
        modes: tuple[int, ...]
        if self.pencil:
            modes = self.pencil[:1]
            known = starts.pencil_start(
                core, symmetry, rank, self.pencil, random, fits, self._is_noisy
            )
        elif found := self._subspace_start(random):
            modes, known = found
        else:
            return None
        if set(self.core.letters) <= set(known):
            return known
        if not core.multiplies:
            return None
        return starts.remaining_factors(core, symmetry, known, modes, random)

    def _subspace_start(
        self, random: np.random.Generator
    ) -> tuple[tuple[int, ...], Factors] | None:
        """A group of modes and their factors, for a rank above the core's sizes."""
        from sopd_cli.solvers.subspace import choose_modes, subspace_start

        core, symmetry, rank = self.core.tensor, self.symmetry, self.rank
        modes = choose_modes(symmetry, core.shape, rank)
        if modes is None or core.count > 1 or not core.multiplies:
            return None
        self.runner.announce("subspace")
        return modes, core.beside_entries(
            lambda own: subspace_start(own.as_stack(), symmetry, rank, modes, random)
        )

    @cached_property
    def pencil(self) -> tuple[int, int] | None:
        """The two modes of the eigenproblem of the algebraic start, if the shape has them."""
        shape = self.core.tensor.shape
        return starts.pencil_modes(self.symmetry, shape, self.rank, self.whole.linear)

    @property
    def _is_noisy(self) -> bool:
        """Whether the compression of a single tensor lost anything."""
        return self.tensor.count == 1 and bool(self.core.lost[0])

    def opening(self, init: str | Result, objective: Objective) -> tuple[str, Factors]:
        """The first start of the default plan, and its name in the log."""
        members = np.arange(self.tensor.count)
        if init != "auto":
            return "start", self._from_whole(self.start(init), objective)
        is_choosy = self._is_noisy and self.pencil and 1 < self.rank <= CHOOSY_RANK
        if (factors := self.algebraic_start(PENCILS if is_choosy else 1)) is None:
            return "random", self.random_start(objective.sizes, 1, members)
        if is_choosy:
            factors = take(factors, np.argsort(self.core.evaluate(factors, slope=False).loss)[:1])
        return "algebraic", self._from_core(factors, objective)

    def heat_starts(self, objective: Objective, heat: Heat, init: str | Result) -> Factors:
        """Random starts. On a single tensor, some give way to singular vectors and new pencils."""
        kinds = []
        if init == "auto" and self.tensor.count == 1 and heat.width > 2:
            if heat.number == 0:
                kinds.append(self._from_whole(self.svd_start(), objective))
            quarter = (heat.width + 2) // 4
            if self.pencil and (factors := self.algebraic_start(quarter, heat.number + 1)):
                kinds.append(self._from_core(factors, objective))
        width = heat.width - sum(len(kind[objective.letters[0]]) for kind in kinds)
        kinds.append(self.random_start(objective.sizes, width, heat.members, heat.number + 1))
        return join(*({letter: kind[letter] for letter in objective.letters} for kind in kinds))

    def _from_whole(self, factors: Factors, objective: Objective) -> Factors:
        members = np.arange(self.tensor.count)
        return factors if objective is self.whole else self.compression.lower(factors, members)

    def _from_core(self, factors: Factors, objective: Objective) -> Factors:
        members = np.arange(self.tensor.count)
        return self.compression.lift(factors, members) if objective is self.whole else factors

    def compress(
        self, sizes: dict[str, int], narrower: Callable[[], Factors] | None = None
    ) -> Compression:
        if not sizes:
            return Compression(self.tensor, {})
        self.require_room(sizes)
        self.runner.announce("compress")
        random = partial(self.runner.random, "sketch")
        return compress(self.tensor, self.symmetry, sizes, random, narrower)
