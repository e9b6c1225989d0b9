"""Jobs on workers, side by side as far as memory allows.

A job's share of the memory is its limit. Headers don't show all that a fit will need, so one that
is refused its share goes back in line for twice as much, until it has all of it.

When a worker dies, its current job fails and those queued behind it go back in line. Progress
travels through shared memory, which the main process reads a few times a second.
"""

import ctypes
import gc
import math
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sopd_cli.batch.job import Job, Task, run_job
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.plan import Plan
from sopd_cli.batch.resources import use_threads
from sopd_cli.batch.stopping import Stop
from sopd_cli.batch.watching import Watcher
from sopd_cli.batch.worker import CONTEXT, DIED, TICK, Worker, dismiss
from sopd_cli.monitor import Progress
from sopd_cli.status import Status

BRIEF = 0.05  # a worker whose jobs take fewer seconds keeps a few queued, so as never to idle
QUEUED = 4


class _Gauge(ctypes.Structure):
    """A worker's `Progress`. A torn read shows for one frame at most, so there is no lock."""

    _fields_ = (
        ("stage", ctypes.c_char * 64),
        ("iteration", ctypes.c_int64),
        ("relative_error", ctypes.c_double),
        ("done", ctypes.c_int64),
        ("total", ctypes.c_int64),
        ("unit", ctypes.c_char * 16),
    )

    def write(self, progress: Progress) -> None:
        self.stage, self.unit = progress.stage.encode()[:63], progress.unit.encode()[:15]
        self.iteration, self.done = progress.iteration, progress.done or 0
        self.total = progress.total or 0
        error = progress.relative_error
        self.relative_error = math.nan if error is None else error

    def read(self) -> Progress:
        stage, unit = self.stage.decode(errors="ignore"), self.unit.decode(errors="ignore")
        error = None if math.isnan(self.relative_error) else self.relative_error
        return Progress(stage, self.iteration, error, self.done, self.total, unit)


def _work(
    task: Task, stop: Stop, gauge: _Gauge, job: Job, threads: int, share: int | None
) -> tuple[Outcome, bool]:
    started = time.monotonic()
    use_threads(threads)
    if share is not None:
        task = task.with_resources(replace(task.settings.resources, max_memory=share))
    outcome = run_job(job, task, stop, gauge.write)
    brief = time.monotonic() - started < BRIEF
    if not brief or outcome.lacks_memory:
        gc.collect()  # a reference cycle could keep this tensor in memory beside the next
    return outcome, brief


class _Measured(NamedTuple):
    job: Job
    memory: int  # its share
    sharers: int


class _Lane(Worker):
    """A worker with the job of each of its calls."""

    def __init__(self, task: Task) -> None:
        stop = Stop()
        self.gauge: Any = CONTEXT.RawValue(_Gauge)
        self.gauge.write(Progress("starting"))
        super().__init__(partial(_work, task, stop, self.gauge), stop)
        self.jobs: deque[_Measured] = deque()
        self.brief = False

    @property
    def memory(self) -> int:
        return max((item.memory for item in self.jobs), default=0)


class Pool:
    def __init__(self, plan: Plan, stop: Stop, watcher: Watcher) -> None:
        self.plan, self.stop, self.watcher = plan, stop, watcher
        self.lanes = [_Lane(plan.task) for _ in range(plan.workers)]
        self.unmeasured = deque(plan.jobs)
        self.waiting: deque[_Measured] = deque()
        self._next_look = time.monotonic() + TICK

    def run(self) -> list[Job]:
        """Run jobs until all are done or a stop is requested, and return those never started."""
        try:
            self._dispatch()
            while running := [lane.calls[0] for lane in self.lanes if lane.calls]:
                wait(running, TICK, FIRST_COMPLETED)
                for index in range(len(self.lanes)):
                    self._collect(index)
                self._dispatch()
                self._look()
        finally:
            dismiss(self.lanes)
        return [item.job for item in self.waiting] + list(self.unmeasured)

    def _dispatch(self) -> None:
        """Hand out jobs in order while there is room."""
        while not self.stop.requested and (self.waiting or self.unmeasured):
            if not self.waiting:
                job = self.unmeasured.popleft()
                self.waiting.append(
                    self._shared(job, self.plan.sharers(self.plan.memory_needed(job)))
                )
            job, memory, sharers = self.waiting[0]
            if (index := self._lane_for(memory)) is None:
                return
            lane = self.lanes[index]
            try:
                lane.submit(
                    job, self.plan.cpus.threads_among(sharers), memory if sharers > 1 else None
                )
            except BrokenProcessPool:
                if lane.jobs:
                    return  # `_collect` finds which job it was
                self._replace(index)
            else:
                lane.jobs.append(self.waiting.popleft())

    def _shared(self, job: Job, sharers: int) -> _Measured:
        return _Measured(job, self.plan.memory // sharers, sharers)

    def _lane_for(self, memory: int) -> int | None:
        index, lane = min(enumerate(self.lanes), key=lambda pair: len(pair[1].jobs))
        plenty = len(self.unmeasured) > QUEUED * len(self.lanes)
        if len(lane.jobs) >= (QUEUED if lane.brief and plenty else 1):
            return None
        elsewhere = sum(other.memory for other in self.lanes if other is not lane)
        return index if not elsewhere or elsewhere + memory <= self.plan.memory else None

    def _collect(self, index: int) -> None:
        lane = self.lanes[index]
        while lane.calls and lane.calls[0].done():
            job, _, sharers = lane.jobs.popleft()
            try:
                outcome, lane.brief = lane.calls.popleft().result()
            except BrokenProcessPool:
                outcome = Outcome.without_model(job.name, Status.FAILED, error=DIED)
                self.waiting.extendleft(reversed(lane.jobs))
                lane.calls.clear()
                self._replace(index)
            if outcome.status == Status.INTERRUPTED:  # the signal may have reached only the worker
                self.stop.requested = True
            if outcome.lacks_memory and sharers > 1:
                self.waiting.appendleft(self._shared(job, sharers // 2))
            else:
                self.watcher.finish(outcome)

    def _replace(self, index: int) -> None:
        self.lanes[index].close()
        self.lanes[index] = _Lane(self.plan.task)

    def _look(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + TICK
        for lane in self.lanes:
            if self.stop.requested:
                lane.ask_to_stop()
            if lane.jobs:
                self.watcher.advance(lane.jobs[0].job.name, lane.gauge.read())
