"""Failures that a user can mend. Each message names the cause and the remedy."""


class SopdError(ValueError):
    """An input can't be read or fitted as asked. A command names the input and exits with 1."""


class UsageError(SopdError):
    """The options are wrong whatever the input holds. A command exits with 2 before any work."""
