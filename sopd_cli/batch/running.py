"""A plan's jobs, run here or on workers, and what the batch as a whole deserves a word about."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sopd_cli.batch.job import Job, run_job
from sopd_cli.batch.outcome import Outcome
from sopd_cli.batch.plan import Plan
from sopd_cli.batch.resources import use_threads
from sopd_cli.batch.stopping import Stop
from sopd_cli.batch.watching import Watcher
from sopd_cli.errors import MemoryShortage
from sopd_cli.files.atomic import is_stream
from sopd_cli.files.hdf5_library import require_sound_hdf5
from sopd_cli.models.result import model_module
from sopd_cli.status import Status
from sopd_cli.tensors.data import Data

JOINABLE = ("cp", "tucker", "dedicom")  # models of which a matrix is more likely a slice


def run_plan(plan: Plan, stop: Stop, watcher: Watcher) -> None:
    require_sound_hdf5()  # now, and not when the first result is due
    for outcome in plan.unlisted:
        watcher.finish(outcome)
    if plan.jobs and plan.task.settings.resources.scheduler is not None:
        from sopd_cli.batch.distributed import run_on_cluster

        unstarted = run_on_cluster(plan, stop, watcher)
    elif len(plan.jobs) <= 1 or any(is_stream(job.sources[0].path) for job in plan.jobs):
        unstarted = _run_here(plan, stop, watcher)  # no other process can read our pipes
    else:
        from sopd_cli.batch.pool import Pool

        model_module(plan.task.settings.model)  # loaded once, for every worker to inherit
        unstarted = Pool(plan, stop, watcher).run()
    for job in unstarted:
        watcher.finish(Outcome.without_model(job.name, Status.INTERRUPTED))


def _run_here(plan: Plan, stop: Stop, watcher: Watcher) -> list[Job]:
    task = replace(plan.task, map=partial(_map_pieces, plan, stop))
    for index, job in enumerate(plan.jobs):
        if stop.requested:
            return plan.jobs[index:]
        watcher.finish(run_job(job, task, stop, partial(watcher.advance, job.name)))
    return []


def _map_pieces(
    plan: Plan, stop: Stop, data: Data, function: Callable, pieces: Sequence
) -> Iterator:
    """The workers that a lone input leaves idle take its pieces, the blocks of --each.

    Where a piece is refused its worker's share of the memory, half as many workers go on.
    """
    from sopd_cli.batch.worker import FORKS, spread
    from sopd_cli.models.each import blocks_side_by_side, room_beside

    workers = min(plan.workers_for(len(pieces)), blocks_side_by_side(data, plan.memory))
    done = 0

    def work(piece: object) -> object:
        use_threads(plan.cpus.threads_among(workers))
        return function(piece, room_beside(data, plan.memory) // workers)

    while workers > 1 and FORKS and done < len(pieces):
        with suppress(MemoryShortage):
            for value in spread(work, pieces[done:], workers, stop):
                done += 1
                yield value
        workers //= 2
    yield from map(function, pieces[done:])


def review(plan: Plan, outcomes: Sequence[Outcome]) -> list[str]:
    """Warnings about the batch that no single input could give."""
    warnings = list(plan.warnings)
    fitted = [outcome.facts for outcome in outcomes if outcome.facts["symmetry"]]
    symmetries = Counter(facts["symmetry"] for facts in fitted)
    if len(symmetries) > 1 and plan.task.settings.symmetry is None:
        found = ", ".join(f"{count} {spec}" for spec, count in symmetries.most_common())
        warnings.append(
            f"the inputs' measured symmetries differ ({found}), so their models do too; "
            "state --symmetry to fit them alike"
        )
    matrices = all(len(facts["shape"]) == 2 and "counts" not in facts for facts in fitted)
    if len(fitted) > 1 and matrices and plan.task.settings.model in JOINABLE:
        warnings.append(
            "every input is a matrix, and each was fitted alone; "
            "--join fits them as the slices of one tensor"
        )
    return warnings
