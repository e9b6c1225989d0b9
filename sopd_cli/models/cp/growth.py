"""The plan for one rank of a sweep: grow the model of the rank below by a component.

The starts are that model's `offspring`. How much more is searched depends on the components and on
the residual:

- Where components lie apart, each gains nearly the same whatever the others do. If the residual
  holds further strong terms, this rank is only a step on the way, and no other start is drawn.
- Where the residual is noise, its best terms have tiny basins. Many probes find them far sooner
  than fresh starts would, so none is drawn here either.
- Otherwise these starts race with others (`ladder`). On a small tensor a whole run of ranks races
  at once instead, and nothing is grown here.

A *scout* asks for one start. It only has to show how much a rank gains, so it never races.

A large tensor is compressed once for many ranks.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from sopd_cli.algebra.arrays import Factors, Shape
from sopd_cli.algebra.trees import take
from sopd_cli.models.cp import auto, contest, ladder
from sopd_cli.models.cp.arena import Arena
from sopd_cli.models.cp.ladder import ONLY, Ladder, largest_overlap
from sopd_cli.models.cp.offspring import APART, offspring
from sopd_cli.models.cp.outcome import model_rows
from sopd_cli.models.cp.workspace import Workspace
from sopd_cli.models.result import Result
from sopd_cli.objectives.base import WEIGHTS
from sopd_cli.solvers.loop import Fits
from sopd_cli.solvers.racing import PATIENCE, finalists
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.compression import SKETCH_ABOVE, Compression

SHARED_RANKS = 10  # that one compression or ladder serves
WIDENING = 3  # times the rank, for a second core where the first proves too small
WIDE_SHARE = 0.1  # of a large tensor's entries, the most that this core may have
DEAR_FINAL = 400_000  # entries, from which finalists are ranked on the wider core
FEW = 6  # fresh starts, where components aren't tangled


@dataclass
class Lineage:
    """What the fits of a sweep hand on. A resumed sweep finds all but the parent again."""

    ranks: Collection[int] = ()  # those wanted, where they are known beforehand
    may_grow: bool = True  # unless the user has chosen the number of starts
    parent: Result | None = None  # the model of the rank below
    shape: Shape = ()  # of the tensor or stand-in that the next two belong to
    # By the rank that they serve, each with its `Workspace.quick`.
    compressions: dict[int, tuple[Compression, Tensor]] = field(default_factory=dict)
    ladders: dict[range, Ladder | None] = field(default_factory=dict)

    def name(self, rank: int) -> str:
        """What is being fitted for this rank, as progress shows it."""
        runs = [run for run, shared in self.ladders.items() if shared and rank in run]
        return f"ranks {runs[0][0]}-{runs[0][-1]}" if runs else f"rank {rank}"

    def plan(self, workspace: Workspace) -> Fits:
        whole, error = Arena(workspace, workspace.whole), 1.0
        if self.shape != workspace.tensor.shape:
            self.shape, self.compressions, self.ladders = workspace.tensor.shape, {}, {}
        if workspace.tensor.streamed:
            workspace.compression, _ = self._compression(workspace)
        if workspace.tensor.streamed or not workspace.tensor.norms[0]:
            return auto.plan(workspace, "auto")
        if self.parent is not None and (error := self.parent.relative_error) <= whole.stopping.goal:
            return _with_spare(whole, self._factors(workspace))
        if shared := self._ladder(whole):
            return shared.best_for(whole)
        if self.parent is None and workspace.rank > 1:
            return auto.plan(workspace, "auto")
        workspace.compression, workspace.quick = self._compression(workspace)
        return _grow(whole, self._tracks(whole), self._factors(workspace), error)

    def _ladder(self, whole: Arena) -> Ladder | None:
        """The race that this rank shares with the wanted ones next to it, if there is one."""
        lowest = highest = whole.workspace.rank
        while lowest - 1 in self.ranks and (lowest - 1) % SHARED_RANKS:
            lowest -= 1
        while highest + 1 in self.ranks and highest % SHARED_RANKS:
            highest += 1
        run = range(lowest, highest + 1)
        if run not in self.ladders:
            is_shared = len(run) > 1 and ladder.suits(whole.at_rank(highest))
            self.ladders = {run: Ladder(whole.at_rank(lowest), highest) if is_shared else None}
        return self.ladders[run]

    def _tracks(self, whole: Arena) -> Iterator[Arena]:
        """Where the next term may be sought, from the smallest core to the whole tensor."""
        workspace = whole.workspace
        rank = max(workspace.rank, SHARED_RANKS // 2)  # for lower ones the core is roomy enough
        if workspace.tensor.work * rank > auto.WHOLE_RACE_WORK:
            yield Arena(workspace, workspace.core)
            if _suits_widening(workspace, self._highest_served(workspace.rank)):
                wide = workspace.beside(workspace.rank)
                wide.compression, _ = self._compression(workspace, WIDENING)
                yield Arena(wide, wide.core)
        yield whole

    def _factors(self, workspace: Workspace) -> Factors:
        if self.parent is None:
            sizes = workspace.sizes | {WEIGHTS: 1}
            return {name: np.empty((1, 0, size)) for name, size in sizes.items()}
        rows, tensor, whole = model_rows(self.parent), workspace.tensor, workspace.whole
        if self.parent.shape != tensor.shape:  # a stand-in, which has a long factor of its own
            return whole.factors(whole.evaluate(rows, slope=False))
        return rows | {WEIGHTS: rows[WEIGHTS] / tensor.units / tensor.norms}

    def _compression(self, workspace: Workspace, widening: int = 1) -> tuple[Compression, Tensor]:
        highest = self._highest_served(workspace.rank)
        if (rank := widening * highest) not in self.compressions:
            self.compressions = {
                own: kept for own, kept in self.compressions.items() if own == highest
            }
            maker = workspace.beside(rank)
            if workspace.tensor.size > SKETCH_ABOVE and not workspace.tensor.streamed:
                maker.improve_on(workspace if widening > 1 else workspace.beside(rank))
            self.compressions[rank] = maker.compression, maker.quick
        return self.compressions[rank]

    def _highest_served(self, rank: int) -> int:
        highest = -(-rank // SHARED_RANKS) * SHARED_RANKS
        return min(highest, max(SHARED_RANKS, *self.ranks)) if self.ranks else highest


def _suits_widening(workspace: Workspace, highest: int) -> bool:
    """Not where a large tensor's wider core would be nearly a copy of it."""
    wide = workspace.beside(WIDENING * highest).core_sizes
    return workspace.core_entries(wide) <= max(WIDE_SHARE * workspace.tensor.work, SKETCH_ABOVE)


def _with_spare(whole: Arena, parent: Factors) -> Fits:
    """An exact model stays as it is: its new component is zero, like any spare before it."""
    is_used = parent[WEIGHTS] != 0
    rows = {name: parent[name] * is_used for name in whole.objective.letters}
    factors = {name: ladder.padded(own, whole.workspace.rank) for name, own in rows.items()}
    return whole.confirm(whole.runner.enter(factors))


def _grow(whole: Arena, tracks: Iterator[Arena], parent: Factors, error: float) -> Fits:
    workspace = whole.workspace
    track, starts, signals, is_noise = offspring(whole, tracks, parent, error)
    overlap, rung = largest_overlap(track.objective, starts), Ladder(track, workspace.rank)
    is_step = overlap < APART and (signals > 1 or workspace.rank == 1)
    is_dear = not track.is_core and workspace.tensor.work * workspace.rank > auto.WHOLE_RACE_WORK
    if not is_step:
        workspace.quicken()
    if is_step or is_dear or is_noise or workspace.settings.starts == 1:
        return whole.refine(track.lifted(rung.heat(starts).best()))
    if overlap > ladder.TANGLED:
        others = ladder.rivals(track, take(starts, ONLY), 0)
    else:
        others = ladder.fresh(track, 0, FEW)
    pool = rung.race(starts, others)
    fits = track.lifted(finalists(pool, contest.FINALISTS) if track.is_core else pool.best())
    if len(fits.ids) > 1 and workspace.tensor.work > DEAR_FINAL:
        judge = next(tracks, whole)
        fits = judge.lifted(judge.descend(judge.lowered(fits), PATIENCE).best())
    return whole.refine(fits, PATIENCE).best()
