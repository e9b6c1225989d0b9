"""Why a fit ended."""

from enum import StrEnum
from functools import cached_property


class Status(StrEnum):
    """Members are ordered from best to worst, which is how several outcomes combine."""

    CONVERGED = "converged"
    DROPPED = "dropped"  # a start that lost a race; never the status of a result
    STALLED = "stalled"
    MAX_ITERATIONS = "max_iterations"
    DEGENERATE = "degenerate"
    FAILED = "failed"
    INTERRUPTED = "interrupted"

    @cached_property
    def code(self) -> int:
        """The member's position, which stands for it in arrays."""
        return list(Status).index(self)

    @property
    def advice(self) -> str | None:
        """What the user should know about a result with this status."""
        return _ADVICE.get(self)


_ADVICE = {
    Status.STALLED: "Progress stopped above the target error; raise --rank or --target-error.",
    Status.MAX_ITERATIONS: "The error was still falling at the limit; raise --max-iterations.",
    Status.DEGENERATE: (
        "Some components are far larger than the model and cancel, so they mean nothing alone; "
        "lower --rank, or bound them with --ridge 1e-3."
    ),
    Status.FAILED: "No start gave a finite model; try another --method or --seed.",
}
