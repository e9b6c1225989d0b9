"""One input's way to its result: read, look at earlier work, fit, and write."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sopd_cli.api.fitting import fit
from sopd_cli.batch.earlier import REPLACES, Earlier, Wanted, find_earlier, note_origin
from sopd_cli.batch.joining import read_joined
from sopd_cli.batch.outcome import Outcome, explain, summarise
from sopd_cli.batch.outputs import partial_of
from sopd_cli.batch.stopping import Abandoned, Stop
from sopd_cli.errors import MemoryShortage, SopdError, UsageError
from sopd_cli.files import reading, results
from sopd_cli.files.atomic import OutputExists, is_stream
from sopd_cli.files.sources import DEFAULTS, ReadOptions, Source
from sopd_cli.machine import one_blas_thread
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Resources, Settings
from sopd_cli.monitor import Interrupted, Monitor, Progress
from sopd_cli.status import Status
from sopd_cli.tensors.data import Data

type Reader = Callable[[Source, ReadOptions], Data]

CHECKPOINT_SHARE = 0.05  # of a fit's time, at most, unless the user sets the interval
CHECKPOINT_SECONDS = 30.0
THREADED_WORK, THREADED_RANK = 2_500_000, 50  # entries × rank, or a rank, from which threads pay
USUAL_RANK = 20


@dataclass(frozen=True)
class Job:
    name: str
    sources: tuple[Source, ...]
    output: str
    stem: str
    slices: tuple[str, ...] | None = None  # under --join, the label of each source


@dataclass(frozen=True)
class Task:
    """What is the same for every job."""

    settings: Settings
    read_options: ReadOptions
    reader: Reader = reading.read
    force: bool = False
    resume: bool = False
    checkpoint_every: float | None = None
    states_threads: bool = False
    map: Callable[[Data, Callable, Sequence], Iterator] | None = None  # runs a fit's pieces

    @cached_property
    def options(self) -> dict[str, Any]:
        """What decides a result, beside the input."""
        return self.read_options.recorded() | self.settings.options()

    @property
    def defaults(self) -> dict[str, Any]:
        return DEFAULTS.recorded() | self.settings.defaults()

    def with_resources(self, resources: Resources) -> Task:
        return replace(
            self,
            settings=replace(self.settings, resources=resources),
            read_options=replace(self.read_options, max_memory=resources.max_memory),
        )


def run_job(job: Job, task: Task, stop: Stop, report: Callable[[Progress], None]) -> Outcome:
    """Whatever goes wrong becomes the outcome, so that one bad input never stops the others."""
    try:
        return _Attempt(job, task, stop, report).run()
    except Interrupted, Abandoned:
        return Outcome.without_model(job.name, Status.INTERRUPTED)
    except BrokenPipeError:
        raise
    except Exception as error:
        expected = isinstance(error, SopdError | OSError | MemoryError)
        return Outcome.without_model(
            job.name,
            Status.FAILED,
            error=explain(error),
            misuse=isinstance(error, UsageError),
            lacks_memory=isinstance(error, MemoryShortage),
            traceback=None if expected else traceback.format_exc(),
        )


class _Attempt(Monitor):
    def __init__(
        self, job: Job, task: Task, stop: Stop, report: Callable[[Progress], None]
    ) -> None:
        self.job, self.task, self.stop, self._report = job, task, stop, report
        self.streamed = is_stream(job.output)
        self.partial = job.output if self.streamed else partial_of(job.output)
        self._next_checkpoint = time.monotonic() + (task.checkpoint_every or CHECKPOINT_SECONDS)

    def run(self) -> Outcome:
        with self.stop.abruptly():
            self.report(Progress("reading"))
            self.data = self._read()
            self.data.notes["stem"] = self.job.stem
            earlier = self._earlier() if self.task.resume else Earlier(replace=self.task.force)
        if earlier.finished is not None:
            return self._reuse(earlier)
        self.replaces = earlier.replace
        return self._write(self._signed(self._fit(earlier.unfinished)))

    def _write(self, result: Result) -> Outcome:
        facts = summarise(result)
        if facts["status"] == Status.FAILED and not result.each:
            raise SopdError(" ".join(result.warnings) or Status.FAILED.advice())
        self.report(Progress("writing", facts["iterations"], facts["relative_error"]))
        if facts["status"] == Status.INTERRUPTED:
            self._save_partial(result)
            return Outcome(self.job.name, self.partial, facts)
        try:
            results.save(result, self.job.output, replace=self.replaces)
        except OutputExists:
            if self.task.resume and (overlapping := self._earlier()).finished is not None:
                return self._reuse(overlapping)
            raise
        self._drop_partial()
        return Outcome(self.job.name, self.job.output, facts)

    def _fit(self, unfinished: Result | None) -> Result:
        try:
            with one_blas_thread() if self._wants_one_thread() else nullcontext():
                return fit(self.data, self.task.settings, self, unfinished)
        except MemoryShortage as shortage:
            if shortage.partial is not None and not self.streamed:
                self.save_checkpoint(shortage.partial)
            raise

    def _wants_one_thread(self) -> bool:
        """More gain a small fit nothing, and slow it many times over where the CPUs are busy."""
        entries, asked = self.data.entries, getattr(self.task.settings, "rank", None)
        rank = USUAL_RANK if isinstance(asked, str | None) else np.max(asked)
        is_small = isinstance(entries, np.ndarray) and entries.size * rank < THREADED_WORK
        return bool(is_small and rank < THREADED_RANK and not self.task.states_threads)

    def _read(self) -> Data:
        if self.job.slices is None:
            return self.task.reader(self.job.sources[0], self.task.read_options)
        return read_joined(self.job.sources, self.job.slices, self.task.read_options)

    @cached_property
    def digest(self) -> str:
        """Taken late, since a streamed input gets it free from the fit's first pass."""
        return reading.digest(self.data)

    def _earlier(self) -> Earlier:
        job, task = self.job, self.task
        if not (Path(job.output).exists() or Path(self.partial).exists()):
            return Earlier(replace=task.force)
        model = task.settings.model
        wanted = Wanted(job.name, job.sources, self.digest, model, task.options, task.defaults)
        return find_earlier(job.output, wanted, task.force)

    def _reuse(self, earlier: Earlier) -> Outcome:
        assert earlier.finished is not None
        if earlier.partial_is_spent:
            self._drop_partial()
        return Outcome(self.job.name, self.job.output, summarise(earlier.finished), reused=True)

    def _save_partial(self, result: Result) -> None:
        options = result.options | {REPLACES: self.replaces}
        results.save(replace(result, options=options), self.partial, replace=True)

    def _drop_partial(self) -> None:
        if not self.streamed:
            Path(self.partial).unlink(missing_ok=True)

    def _signed(self, result: Result) -> Result:
        name = self.job.name.encode(errors="replace").decode()  # a file name may be any bytes
        origin = note_origin(self.job.sources[0], self.job.output)
        options = result.options | self.task.options | origin
        return replace(result, source=name, source_digest=self.digest, options=options)

    def report(self, progress: Progress) -> None:
        self._report(progress)

    def map(self, function: Callable, pieces: Sequence) -> Iterator:
        if self.task.map is None:
            return map(function, pieces)
        return self.task.map(self.data, function, pieces)

    def should_stop(self) -> bool:
        return self.stop.requested

    def wants_checkpoint(self) -> bool:
        return not self.streamed and time.monotonic() >= self._next_checkpoint

    def save_checkpoint(self, partial: Result) -> None:
        started = time.monotonic()
        with suppress(SopdError):  # a disk that is full now may have room by the end of the fit
            self._save_partial(self._signed(partial))
        now = time.monotonic()
        affordable = max(CHECKPOINT_SECONDS, (now - started) / CHECKPOINT_SHARE)
        self._next_checkpoint = now + (self.task.checkpoint_every or affordable)
