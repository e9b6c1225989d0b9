"""What became of an input: its line of JSON, and the exit code over many."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sopd_cli.errors import SopdError
from sopd_cli.files.strict_json import strict_json
from sopd_cli.status import UNCONVERGED, Status

if TYPE_CHECKING:
    from sopd_cli.files.results import Summary
    from sopd_cli.models.result import Result

COLUMNS = (
    "model",
    "symmetry",
    "shape",
    "rank",
    "method",
    "status",
    "relative_error",
    "iterations",
    "seconds",
    "warnings",
)


@dataclass
class Outcome:
    input: str
    output: str | None  # the file that holds the model, which may be a partial result
    facts: dict[str, Any]  # see `summarise`
    reused: bool = False
    error: str | None = None
    misuse: bool = False  # the error lies in the options
    lacks_memory: bool = False  # it was refused for that
    traceback: str | None = None  # of an error that is no fault of the user's

    def __post_init__(self) -> None:
        counts = self.facts.get("counts", {})
        if failed := counts.get(Status.FAILED):  # an error, since --quiet hides warnings
            total = sum(counts.values())
            self.error = f"{failed} of {total} tensors failed; its warnings say which and why"

    @classmethod
    def without_model(cls, name: str, status: Status, **rest: Any) -> Outcome:
        facts: dict[str, Any] = {**dict.fromkeys(COLUMNS), "status": status.value, "warnings": []}
        return cls(name, None, facts, **rest)

    @property
    def status(self) -> Status:
        return Status(self.facts["status"])

    @property
    def statuses(self) -> set[Status]:
        """The status of every tensor in the input."""
        return {Status(name) for name in self.facts.get("counts", [self.status])}

    def line(self) -> dict[str, Any]:
        error = {} if self.error is None else {"error": self.error}
        files = {"input": self.input, "output": self.output}
        return {**files, **self.facts, "reused": self.reused, **error}


def summarise(result: Result | Summary) -> dict[str, Any]:
    """A result in brief, as strict JSON. Of many tensors it gives the worst, and the total time."""
    facts = {name: getattr(result, name) for name in COLUMNS}
    if result.each:
        counts = Counter(map(str, result.status.tolist()))
        errors = result.relative_error[result.relative_error >= 0]  # NaN where there is no fit
        facts |= {
            "status": max(counts, key=lambda name: Status(name).code, default=Status.CONVERGED),
            "relative_error": errors.max() if errors.size else None,
            "iterations": result.iterations.max(initial=0),
            "seconds": result.seconds[result.seconds >= 0].sum(),
            "counts": {status.value: counts[status] for status in Status if status in counts},
        }
    return json.loads(strict_json(facts | result.details | facts))


def explain(error: BaseException) -> str:
    """An exception as a sentence for the user."""
    if isinstance(error, SopdError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; give the job more, or state what it has with --max-memory"
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return f"{error.filename}: {cause}" if error.filename else cause
    return f"internal error ({type(error).__name__}: {error}); -v shows where, for a bug report"


def exit_code(outcomes: Sequence[Outcome], accepted: Collection[str] = ()) -> int:
    statuses = set().union(*(outcome.statuses for outcome in outcomes))
    if Status.INTERRUPTED in statuses:
        return 75
    if Status.FAILED in statuses:
        return 2 if all(outcome.misuse for outcome in outcomes) else 1
    return 3 if statuses.intersection(UNCONVERGED).difference(accepted) else 0
