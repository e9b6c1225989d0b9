"""The stages that have run, as plain data: the log, and flattened, the checkpoint.

A plan is a straight-line function whose random streams are named, so running it again asks for the
same stages from the same starts. To resume, the plan is run again against the stored journal: a
finished stage returns its outcome at once, and the interrupted one continues from its saved state.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, by_member
from sopd_cli.algebra.trees import leaves, map_leaves, take
from sopd_cli.solvers.loop import Fits, Loop
from sopd_cli.solvers.stopping import RUNNING
from sopd_cli.status import Status
from sopd_cli.version import VERSION

STATUS_NAMES = np.array([*(status.value for status in Status)])  # RUNNING indexes "interrupted"
START_COLUMNS = ("relative_error", "iterations", "seconds", "status")


class Stage(NamedTuple):
    name: str
    starts: Fits
    fits: Fits
    errors: Array  # (iterations + 1, fits)
    seconds: Array  # (iterations + 2,) since the fit began: on entry, then after each iteration


def convergence_table(stages: list[Stage], start: int) -> dict[str, Array]:
    """One start's history, with a row where it enters a stage and one per iteration."""
    table: dict[str, list] = {"iteration": [], "stage": [], "relative_error": [], "seconds": []}
    for name, starts, fits, errors, clock in stages:
        if start in (ids := fits.ids.tolist()):
            place = ids.index(start)
            steps = range(starts.iterations.item(place), fits.iterations.item(place) + 1)
            table["iteration"] += steps
            table["stage"] += [name] * len(steps)
            table["relative_error"] += errors[: len(steps), place].tolist()
            table["seconds"] += clock[1 : len(steps) + 1].tolist()
    return {heading: np.array(column) for heading, column in table.items()}


def starts_table(stages: list[Stage], count: int) -> dict[str, Array]:
    """Where each start ended. Starts in lockstep each count the time that they ran together."""
    errors, seconds = [np.nan] * count, [0.0] * count
    iterations, codes = [0] * count, [RUNNING] * count
    for _, starts, fits, _, clock in stages:
        columns = fits.ids, fits.error, starts.iterations, fits.iterations, fits.status
        for start, error, first, last, code in by_member(*columns):
            errors[start], iterations[start], codes[start] = error, last, code
            seconds[start] += clock.item(last - first + 1) - clock.item(0)
    table = np.array(errors), np.array(iterations), np.array(seconds), STATUS_NAMES.take(codes)
    return dict(zip(START_COLUMNS, table, strict=True))


def last_stages(stages: list[Stage], count: int) -> Array:
    """The name of the stage in which each start ended."""
    numbers = np.zeros(count, int)
    for number, stage in enumerate(stages):
        numbers[stage.fits.ids] = number
    return np.array([stage.name for stage in stages])[numbers]


def of_owner(
    stages: list[Stage], owner: int, cut: Callable[[Array], Array], count: int
) -> list[Stage]:
    """The stages as if they had run for this owner alone. `cut` is applied to each factor."""
    parts = [(stage, mask) for stage in stages if (mask := stage.fits.owners == owner).any()]
    ids = sorted({int(own) for stage, mask in parts for own in stage.fits.ids[mask]})

    def alone(fits: Fits, mask: Array) -> Fits:
        factors, own_ids, owners, *rest = take(fits, mask)
        return Fits(map_leaves(cut, factors), np.searchsorted(ids, own_ids), 0 * owners, *rest)

    return [
        Stage(name, alone(starts, mask), alone(fits, mask), errors[:, mask], clock / count)
        for (name, starts, fits, errors, clock), mask in parts
    ]


def flatten(stages: list[Stage], loop: Loop | None) -> dict[str, Array]:
    """The checkpoint. If a loop is given, the last stage is that loop's, and unfinished."""
    arrays = {"release": _release()}
    for number, stage in enumerate(stages):
        fields = stage.fits._asdict()
        entry = {f"factors/{name}": rows for name, rows in fields.pop("factors").items()} | fields
        entry |= {"errors": stage.errors, "seconds": stage.seconds}
        entry["fingerprint"] = _fingerprint(stage.name, stage.starts)
        if loop is not None and number == len(stages) - 1:
            entry |= {f"state/{n}": leaf.copy() for n, leaf in enumerate(_loop_leaves(loop))}
        arrays |= {f"stage{number}/{path}": array for path, array in entry.items()}
    return arrays


def is_replayable(checkpoint: dict[str, Array]) -> bool:
    """Plans differ between releases, so only this release's journal can be replayed."""
    return np.array_equal(checkpoint.get("release", ()), _release())


def recall(
    checkpoint: dict[str, Array], number: int, name: str, starts: Fits
) -> tuple[Stage, list[Array]] | None:
    """The stored stage, if it began from these starts, and its loop's state if it was cut short."""
    entry = below(checkpoint, f"stage{number}/")
    stored, expected = entry.get("fingerprint"), _fingerprint(name, starts)
    if stored is None or stored.shape != expected.shape or not np.allclose(stored, expected, 1e-9):
        return None
    fits = Fits(below(entry, "factors/"), *(entry[field] for field in Fits._fields[1:]))
    state = below(entry, "state/")
    stage = Stage(name, starts, fits, entry["errors"], entry["seconds"])
    return stage, [state[str(n)] for n in range(len(state))]


def restore(loop: Loop, stage: Stage, saved: list[Array]) -> None:
    """Put a fresh loop where the stored one was cut short."""
    remaining = iter(saved)
    loop.state, loop.earlier_loss, loop.record = map_leaves(
        lambda _: next(remaining).copy(), (loop.state, loop.earlier_loss, loop.record)
    )
    is_running = stage.fits.status == RUNNING
    loop.running = np.flatnonzero(is_running)
    loop.objective = loop.objective.select(loop.running)
    loop.errors = list(stage.errors)
    if not is_running.all():
        loop.retired = [(np.flatnonzero(~is_running), take(stage.fits, ~is_running))]


def _loop_leaves(loop: Loop) -> list[Array]:
    return leaves((loop.state, loop.earlier_loss, loop.record))


def below(arrays: dict[str, Array], prefix: str) -> dict[str, Array]:
    return {path.removeprefix(prefix): arrays[path] for path in arrays if path.startswith(prefix)}


def _release() -> Array:
    return np.frombuffer(VERSION.encode(), np.uint8)


def _fingerprint(name: str, starts: Fits) -> Array:
    factors = [starts.factors[key] for key in sorted(starts.factors)]
    sums = [np.nansum(rows * np.arange(1, rows.shape[-1] + 1)) for rows in factors]
    return np.array([*name.encode(), *(size for rows in factors for size in rows.shape), *sums])
