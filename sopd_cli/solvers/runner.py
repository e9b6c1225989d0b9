"""The stage runner: what lies between loops, and the link to the monitor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple
from zlib import crc32

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors, repeated
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.solvers import journal
from sopd_cli.solvers.journal import Stage
from sopd_cli.solvers.loop import Fits, Loop
from sopd_cli.solvers.method import Method, Stack
from sopd_cli.solvers.stopping import RUNNING, Stopping

# From a stage's factors, with their owners, to the model's.
type Lift = Callable[[Factors, Array], Factors]

GUEST = "guest/"  # in a checkpoint


class Guest(NamedTuple):
    """A runner that advances several fits as one, and the part that belongs to one of them."""

    runner: Runner
    owner: int
    cut: Callable[[Array], Array]  # from a factor of the guest's to that fit's


class Runner:
    def __init__(
        self,
        stopping: Stopping,
        seed: int,
        monitor: Monitor,
        *,
        count: int = 1,
        checkpoint: dict[str, Array] | None = None,
        on_checkpoint: Callable[[Runner], None] | None = None,
    ) -> None:
        """`count` is the number of tensors in the stack; `checkpoint` is a journal to replay."""
        self.stopping, self.seed, self.monitor, self.count = stopping, seed, monitor, count
        self.stages: list[Stage] = []
        self.start_count = 0
        self._stored, self._on_checkpoint = checkpoint or {}, on_checkpoint
        self._lifts: list[Lift | None] = []
        self._loop: Loop | None = None
        self._guest: Runner | None = None
        self._origin = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._origin

    def aside(self, stopping: Stopping | None = None) -> Runner:
        """One for finding starts, whose stages stay out of this log and its checkpoints."""
        return Runner(stopping or self.stopping, self.seed, self.monitor)

    def random(self, purpose: str, number: int = 0) -> np.random.Generator:
        """A stream that depends only on the seed and these labels, not on what was drawn before."""
        key = (crc32(purpose.encode()), number)
        return np.random.default_rng(_seed_sequence(int(self.seed), key))

    def enter(self, factors: Factors, owners: Array | None = None) -> Fits:
        """Register new starts. Without `owners`, they are shared out evenly, tensor by tensor."""
        width = len(next(iter(factors.values())))
        ids = np.arange(self.start_count, self.start_count + width)
        self.start_count += width
        zeros, unknown = repeated(0, width), repeated(np.inf, width)
        if owners is None:
            owners = zeros if self.count == 1 else np.arange(width) * self.count // width
        return Fits(factors, ids, owners, unknown, unknown, repeated(RUNNING, width), zeros)

    def announce(self, stage: str) -> None:
        """Report work that is no loop, and stop before it if asked to."""
        self.monitor.report(Progress(stage))
        if self.monitor.should_stop() and self.stages:
            raise Interrupted

    def run(
        self,
        method: Method,
        objective: Stack,
        starts: Fits,
        stopping: Stopping | None = None,
        *,
        lift: Lift | None = None,
        record: Array | None = None,
        name: str | None = None,
    ) -> Fits:
        """Run one stage. Where its factors aren't yet the model's, `lift` makes them so."""
        name = name or method.name
        stored, saved_state = self._recall(name, starts)
        if stored is not None and not saved_state:
            return self._log(stored, lift)
        clock = [self.seconds] if stored is None else list(stored.seconds)
        record = repeated(np.inf, self.count) if record is None else record
        loop = Loop(method, objective, starts, stopping or self.stopping, record)
        if stored is not None:
            journal.restore(loop, stored, saved_state)

        def so_far() -> Stage:
            return Stage(name, starts, loop.outcome(), np.array(loop.errors), np.array(clock))

        try:
            for iteration in loop:
                clock.append(self.seconds)
                lowest = loop.lowest_error
                self.monitor.report(Progress(name, iteration, lowest))
                if self.monitor.should_stop():
                    raise Interrupted
                if self._on_checkpoint and self.monitor.wants_checkpoint():
                    self._log(so_far(), lift, loop)
                    self._on_checkpoint(self)
                    del self.stages[-1], self._lifts[-1]
        except Interrupted:  # also from within a long pass, which leaves the last state intact
            if loop.errors:
                self._log(so_far(), lift, loop)
            raise
        clock.append(self.seconds)
        return self._log(so_far(), lift)

    @contextmanager
    def hosting(self, guest: Guest) -> Iterator[None]:
        """Begin this log with one owner's part of the guest's, whose journal is saved with it."""

        def save_checkpoint(_: Runner) -> None:
            self._adopt(guest)
            assert self._on_checkpoint is not None
            self._on_checkpoint(self)

        self._guest = guest.runner
        guest.runner._stored = journal.below(self._stored, GUEST)
        guest.runner._on_checkpoint = save_checkpoint if self._on_checkpoint else None
        try:
            yield
        finally:  # an interrupted fit keeps its best model so far
            self._adopt(guest)

    def _adopt(self, guest: Guest) -> None:
        """Each owner is charged an equal share of the time."""
        self.stages = journal.of_owner(
            guest.runner.stages, guest.owner, guest.cut, guest.runner.count
        )
        self._lifts = [None] * len(self.stages)
        if self.stages:
            self.start_count = 1 + max(stage.fits.ids.max() for stage in self.stages)
            self._origin = perf_counter() - self.stages[-1].seconds[-1]

    def best_so_far(self) -> Fits | None:
        """The lowest loss of any stage on a single tensor, as factors of the model."""
        bests = [stage.fits.best() for stage in self.stages]
        latest_first = zip(bests[::-1], self._lifts[::-1], strict=True)
        found = [(fit, lift) for fit, lift in latest_first if np.isfinite(fit.loss[0])]
        if not found:
            return None
        fit, lift = min(found, key=lambda pair: pair[0].loss[0])
        return fit._replace(factors=lift(fit.factors, fit.owners)) if lift else fit

    def checkpoint(self) -> dict[str, Array]:
        hosted = self._guest.checkpoint() if self._guest else {}
        own = journal.flatten(self.stages, self._loop)
        return own | {GUEST + path: array for path, array in hosted.items()}

    def _recall(self, name: str, starts: Fits) -> tuple[Stage | None, list[Array]]:
        """The next stage from the journal. Once one differs, the rest are void."""
        if self._stored and (found := journal.recall(self._stored, len(self.stages), name, starts)):
            self._origin = perf_counter() - found[0].seconds[-1]
            return found
        self._stored = {}
        return None, []

    def _log(self, stage: Stage, lift: Lift | None, unfinished: Loop | None = None) -> Fits:
        self.stages.append(stage)
        self._lifts.append(lift)
        self._loop = unfinished
        return stage.fits


@lru_cache(maxsize=64)
def _seed_sequence(seed: int, key: tuple[int, int]) -> np.random.SeedSequence:
    """Kept, since hashing the seed takes a twentieth of a small fit."""
    return np.random.SeedSequence(seed, spawn_key=key)
