"""What `--resume` makes of the files that earlier runs left under an output's name.

A finished result of the same input and options is reused, unless it hit a limit that is now higher.
That one is continued, and so is a partial result. One whose input has changed is replaced, once the
new fit has finished. Anything else is somebody's other work, and is replaced only under `--force`.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sopd_cli.batch.outcome import summarise
from sopd_cli.batch.outputs import partial_of
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files import reading, results
from sopd_cli.files.atomic import is_stream
from sopd_cli.files.sources import Source
from sopd_cli.models.result import Result
from sopd_cli.status import Status

ORIGIN = "input_path"  # among a result's options
REPLACES = "replaces"  # among a partial result's: whether its run may replace the output


@dataclass(frozen=True)
class Wanted:
    """The fit that this run is asked for."""

    name: str
    sources: tuple[Source, ...]
    digest: str
    model: str
    options: dict[str, Any]
    defaults: dict[str, Any]  # stand in for the options that an older release didn't have


@dataclass(frozen=True)
class Earlier:
    finished: results.Summary | None = None  # a result to reuse
    unfinished: Result | None = None  # a result to continue
    replace: bool = False  # whether a new result may replace the output
    partial_is_spent: bool = False


@dataclass(frozen=True)
class _Found:
    exists: bool = True
    current: results.Summary | None = None  # of a result of this input and these options
    objection: str = ""  # to replacing somebody's other work


def note_origin(source: Source, output: str) -> dict[str, str]:
    """The way from a result to its input, which unlike a name holds in any working folder."""
    if is_stream(source.path) or is_stream(output):
        return {}
    path = os.path.relpath(source.path, Path(output).parent.resolve())
    return {ORIGIN: str(Source(path, source.dataset))}


def find_earlier(output: str, wanted: Wanted, force: bool) -> Earlier:
    whole, partial = _judge(output, wanted), _judge(partial_of(output), wanted)
    if whole.current and not _may_go_further(whole.current, wanted):
        return Earlier(finished=whole.current, partial_is_spent=partial.current is not None)
    replace = force or whole.exists
    if partial.current and (force or partial.current.options.get(REPLACES) or not whole.objection):
        return Earlier(unfinished=results.load(Source(partial_of(output))), replace=replace)
    if (objection := whole.objection or partial.objection) and not force:
        raise UsageError(f"{objection}; choose another output, or add --force to redo it")
    continued = results.load(Source(output)) if whole.current else None
    return Earlier(unfinished=continued, replace=replace)


def _judge(path: str, wanted: Wanted) -> _Found:
    if not Path(path).exists():
        return _Found(exists=False)
    try:
        summary = results.read_summary(Source(path))
    except SopdError:
        return _Found(objection=f"{path} exists and is no readable result")
    if changes := _changes(summary, wanted):
        return _Found(objection=f"{path} was made with {changes}")
    if summary.source_digest == wanted.digest:
        return _Found(current=summary)
    other = _other_input(summary, path, wanted)
    return _Found(objection=f"{path} is the result of {other}" if other else "")


def _changes(summary: results.Summary, wanted: Wanted) -> str:
    """How the options differ, in words. A raised limit is no difference."""
    before, now = wanted.defaults | summary.options, wanted.options
    if summary.model != wanted.model or not before.keys() >= now.keys():
        return "another command"
    names = [name for name in now if before[name] != now[name]]
    if before["max_iterations"] < now["max_iterations"]:
        names.remove("max_iterations")
    return " and ".join(_change(name, _spell(before[name]), _spell(now[name])) for name in names)


def _change(name: str, before: str, now: str) -> str:
    if name == "fitted":  # the argument of `project`
        return "another fitted model"
    option = f"--{name.removesuffix('_labels').replace('_', '-')}"
    return f"another {option}" if before == now else f"{option} {before} (not {now})"


def _spell(value: Any) -> str:
    if isinstance(value, dict) and value:
        return "from a file"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value in (None, "", {}) else json.dumps(value).strip('"')


def _may_go_further(summary: results.Summary, wanted: Wanted) -> bool:
    limit = (wanted.defaults | summary.options)["max_iterations"]
    if limit == wanted.options["max_iterations"]:
        return False
    facts = summarise(summary)
    if "counts" in facts:
        return Status.MAX_ITERATIONS in facts["counts"]
    # The evidence states no iterations, so the sweep itself decides about its degenerate ranks.
    rows = facts.get("rank_evidence") or [facts]
    return any(Status(row["status"]).is_cut_short(row.get("iterations"), limit) for row in rows)


def _other_input(summary: results.Summary, path: str, wanted: Wanted) -> Source | None:
    """The input that the result at `path` came from, if it is still there and is not ours."""
    names = [] if summary.source == wanted.name else [summary.source]
    if isinstance(origin := summary.options.get(ORIGIN), str):
        names.append(os.path.normpath(Path(path).parent.resolve() / origin))
    ours = {(os.path.realpath(source.path), source.dataset) for source in wanted.sources}
    for source in map(Source.parse, names):
        if _exists(source) and (os.path.realpath(source.path), source.dataset) not in ours:
            return source
    return None


def _exists(source: Source) -> bool:
    if not os.path.isfile(source.path):  # noqa: PTH113  (never raises)
        return False
    with suppress(SopdError):
        return source.dataset is None or source.dataset in reading.list_datasets(source.path)
    return True
