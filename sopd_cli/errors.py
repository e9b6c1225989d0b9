"""Failures that a user can mend. Each message names the cause and the remedy."""

from typing import Any


class SopdError(ValueError):
    """An input can't be read or fitted as asked. A command names the input and exits with 1."""


class MemoryShortage(SopdError):
    """A job would need more memory than it has, and was refused before it took any."""

    partial: Any = None  # of a rank sweep: the unfinished result, with the ranks fitted by then


class RankOutOfReach(SopdError):
    """The options can't serve this rank, or any higher one, at the tensor's shape."""


class UsageError(SopdError):
    """The options are wrong whatever the input holds. A command exits with 2 before any work."""
