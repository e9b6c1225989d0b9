"""From a user's request to checked jobs. Planning writes nothing."""

import math
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sopd_cli.batch.inputs import (
    NOTHING_FOUND,
    Input,
    find_inputs,
    has_dataset,
    is_collection,
    is_tensor_file,
    parse_arguments,
    read_list,
    slice_labels,
)
from sopd_cli.batch.job import Job, Task
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.outputs import (
    Naming,
    partial_of,
    refuse_existing,
    refuse_misnamed,
    refuse_shared,
)
from sopd_cli.batch.resources import Cpus
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files import reading
from sopd_cli.files.atomic import is_stream
from sopd_cli.files.container import Header
from sopd_cli.files.sources import STREAM, Source
from sopd_cli.machine import PROCESS_BYTES, WORKING_FACTOR, memory_limit
from sopd_cli.status import Status

SPARSE_COPIES, MASKED_COPIES, DIAGONAL_COPIES = 2.9, 4.1, 2.4  # measured peaks, over the input


@dataclass(frozen=True)
class Request:
    """Which inputs to fit, and where their results go."""

    arguments: tuple[str, ...] = ()
    files_from: str | None = None
    dataset: str | None = None
    join: bool = False
    output: str | None = None
    shard: tuple[int, int] | None = None
    side_files: tuple[Source, ...] = ()  # read beside the inputs: never fitted, never overwritten

    @property
    def side_paths(self) -> list[str]:
        listing = [self.files_from] if self.files_from else []
        return [side.path for side in self.side_files] + listing


@dataclass
class Plan:
    task: Task
    cpus: Cpus
    jobs: list[Job]
    unlisted: list[Outcome]  # inputs that failed while being listed
    makes_folders: bool
    warnings: list[str]

    @property
    def total(self) -> int:
        return len(self.jobs) + len(self.unlisted)

    @property
    def memory(self) -> int:
        return self.task.settings.resources.max_memory or memory_limit()

    @property
    def workers(self) -> int:
        return self.workers_for(len(self.jobs))

    def workers_for(self, count: int) -> int:
        if self.cpus.jobs is None and self.task.settings.resources.device != "cpu":
            return 1  # fits would compete for the card's memory
        return self.cpus.workers(count)

    def sharers(self, memory: int) -> int:
        """Among how many a job of this need shares the memory and CPUs. Timing plays no part."""
        return max(1, min(self.workers, self.memory // memory))

    def action(self, job: Job) -> str:
        """What a job will do if its input and the options are those of any earlier run."""
        exists = not is_stream(job.output) and Path(job.output).exists()
        if self.task.resume and Path(partial_of(job.output)).exists():
            return "continue"
        return ("reuse" if self.task.resume else "replace") if exists else "fit"

    def memory_needed(self, job: Job) -> int:
        """An estimate from headers, which show no NaN. What can't be read fails in its job."""
        needed = PROCESS_BYTES
        for source in job.sources:
            try:
                header = reading.describe_header(source, self.task.read_options)
            except SopdError:
                continue
            widening = 1 if header.dtype.itemsize >= 8 else 1 + 8 / header.dtype.itemsize
            needed += math.ceil(header.nbytes * widening * self._copies(header))
        if needed > self.memory and reading.would_stream(job.sources[0], self.task.read_options):
            return self.memory
        return needed

    def _copies(self, header: Header) -> float:
        if header.shape and header.nbytes != math.prod(header.shape) * header.dtype.itemsize:
            return SPARSE_COPIES
        if self.task.settings.each:  # only one block of a stack is copied at a time
            return WORKING_FACTOR
        if self.task.read_options.observed is not None:
            return MASKED_COPIES
        return DIAGONAL_COPIES if self.task.settings.ignore_diagonal else WORKING_FACTOR


def make_plan(request: Request, task: Task, cpus: Cpus) -> Plan:
    listed = [] if request.files_from is None else read_list(request.files_from)
    sources = parse_arguments([*request.arguments, *listed], request.dataset)
    inputs = _find_all(sources, request, task)
    _refuse_second_reader_of_stdin(inputs, request)
    _refuse_rereading_pipes(inputs, request, task)
    patterns = [Source(source.path, source.dataset or request.dataset) for source in sources]
    many = request.files_from is not None or any(map(is_collection, patterns))
    naming = Naming.choose(request.output, many and not request.join, _fields(task))
    if request.join:
        if not inputs:
            raise UsageError(f"--join has nothing to join: {NOTHING_FOUND}")
        pairs = [_joined(sources, inputs, naming)]
    else:
        pairs = [
            (item, Job(str(item.source), (item.source,), naming.output_of(item), item.stem))
            for item in inputs
        ]
    refuse_shared((job.name, job.output) for item, job in pairs if not item.problem)
    if request.shard:
        pairs = [(item, job) for item, job in pairs if item.in_shard(*request.shard)]
    jobs = [job for item, job in pairs if not item.problem]
    _refuse_overwriting(jobs, inputs, request, task)
    unlisted = [
        Outcome.without_model(job.name, Status.FAILED, error=item.problem)
        for item, job in pairs
        if item.problem
    ]
    warnings = [NOTHING_FOUND] if sources and not inputs else []
    return Plan(task, cpus, jobs, unlisted, naming.makes_folders, warnings)


def _find_all(sources: list[Source], request: Request, task: Task) -> list[Input]:
    """What a search finds and an option names is no input, but its file may hold some."""
    files = {os.path.realpath(path) for path in request.side_paths}
    aside = {_resolved(side) for side in request.side_files if side.dataset}
    shared = {side.path for side in aside}

    def wanted(path: str, dataset: str | None) -> bool:
        if not files or (real := os.path.realpath(path)) not in files:
            return is_tensor_file(path)
        is_shared = real in shared and is_tensor_file(path)
        return is_shared and dataset is not None and has_dataset(path, dataset, task.read_options)

    inputs = []
    for source in sources:
        dataset = source.dataset or request.dataset
        is_search = bool(aside) and is_collection(Source(source.path, dataset))
        keeps = partial(wanted, dataset=dataset)
        found = find_inputs(source, request.dataset, task.read_options, keeps)
        inputs += [item for item in found if not (is_search and _resolved(item.source) in aside)]
    return inputs


def _resolved(source: Source) -> Source:
    return Source(os.path.realpath(source.path), source.dataset and source.dataset.strip("/"))


def _refuse_second_reader_of_stdin(inputs: list[Input], request: Request) -> None:
    readers = [*{item.source.path for item in inputs}, *request.side_paths]
    if readers.count(STREAM) > 1:
        raise UsageError("stdin can be read only once; give - for one input or option only")


def _refuse_rereading_pipes(inputs: list[Input], request: Request, task: Task) -> None:
    options = task.read_options
    reread = [("--labels", path) for path in options.labels.values()]
    if options.observed and not request.join:
        reread.append(("--observed", options.observed.path))
    for option, path in reread:
        if len(inputs) > 1 and is_stream(path):
            raise UsageError(
                f"{option} is read for every input, and {path} is a pipe; save it as a file"
            )


def _fields(task: Task) -> dict[str, str]:
    """The values that a template can name, from the options alone."""
    options = task.options
    fields = {"model": task.settings.model, "method": options["method"], "seed": options["seed"]}
    if "rank" in options:
        rank = options["rank"] or "auto"
        fields["rank"] = "_".join(map(str, rank)) if isinstance(rank, list) else rank
    return {name: str(value) for name, value in fields.items()}


def _joined(sources: list[Source], inputs: list[Input], naming: Naming) -> tuple[Input, Job]:
    """One job for all inputs, named after the folder or file that holds them."""
    first = sources[0]
    stem = "joined"
    if len(sources) == 1 and Path(first.path).exists():
        stem = Path(first.path).resolve().name if Path(first.path).is_dir() else first.stem
    name = str(first) + (f" and {len(sources) - 1} more" if sources[1:] else "")
    problems = (f"{item.source}: {item.problem}" for item in inputs if item.problem)
    whole = Input(first, stem, next(problems, None))
    parts = tuple(item.source for item in inputs)
    return whole, Job(name, parts, naming.output_of(whole), stem, slice_labels(inputs))


def _refuse_overwriting(jobs: list[Job], inputs: list[Input], request: Request, task: Task) -> None:
    files = [job.output for job in jobs if not is_stream(job.output)]
    if task.resume and len(files) < len(jobs):
        raise UsageError("--resume needs a file to resume from; give --output a file or folder")
    refuse_existing(
        [path for output in files for path in (output, partial_of(output))],
        [*(item.source.path for item in inputs), *request.side_paths],
        allowed=task.force or task.resume,
        remedy="--resume keeps finished work and continues the rest, and --force starts again",
    )
    refuse_misnamed(files)
