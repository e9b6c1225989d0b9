"""Why a fit ended."""

from enum import StrEnum
from functools import cached_property

DEGENERATE_SIZE = 5.0  # of a part of a model, over what the model explains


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

    def is_cut_short(self, iterations: int | None, limit: int) -> bool:
        """Whether a fit may have ended at its limit, which `degenerate` would hide."""
        if self is Status.DEGENERATE:
            return iterations is None or iterations >= limit
        return self is Status.MAX_ITERATIONS

    def advice(self, model: str = "") -> str:
        """What the user should know about such a result. It names only that model's options."""
        if self is Status.DEGENERATE and model in ("indscal", "tucker"):  # whose terms can't cancel
            return "The estimates of the missing values grow and don't settle; lower --rank."
        return _ADVICE.get(self, "").format(remedy=remedy_for_degeneracy(model))


def remedy_for_degeneracy(model: str) -> str:
    own = {"cp": "lower --rank, or bound them with --ridge 1e-3", "separation": "lower --sources"}
    return own.get(model, "lower --rank")


UNCONVERGED = (Status.STALLED, Status.MAX_ITERATIONS, Status.DEGENERATE)  # yet with a model
_ADVICE = {
    Status.STALLED: "Progress stopped above the target error; raise --rank or --target-error.",
    Status.MAX_ITERATIONS: "The error was still falling at the limit; raise --max-iterations.",
    Status.DEGENERATE: (
        "Some components are far larger than the model and cancel, or hide in any gaps, so they "
        "mean nothing alone; {remedy}."
    ),
    Status.FAILED: "No start gave a finite model; try another --method or --seed.",
}
