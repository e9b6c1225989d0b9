"""How a running batch tells its caller what happens."""

from sopd_cli.batch.outcome import Outcome
from sopd_cli.monitor import Progress


class Watcher:
    """Ignores everything; override what you need. Only the main process calls it."""

    def advance(self, name: str, progress: Progress) -> None:
        """The fit of the input `name` is running, and stands here."""

    def finish(self, outcome: Outcome) -> None:
        """An input is done with. This is called once for every input."""
