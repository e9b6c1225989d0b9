"""A monitor for a fit that runs inside another: a rank of a sweep, or the CP fit behind a model."""

from collections.abc import Callable

from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor, Progress


class Relay(Monitor):
    """Always passes on the request to stop. The rest passes only with a way to translate it."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        progress: Callable[[Progress], Progress] | None = None,
        checkpoint: Callable[[Result], Result] | None = None,
    ) -> None:
        self.monitor, self.progress, self.checkpoint = monitor, progress, checkpoint

    def report(self, progress: Progress) -> None:
        if self.progress is not None:
            self.monitor.report(self.progress(progress))

    def should_stop(self) -> bool:
        return self.monitor.should_stop()

    def wants_checkpoint(self) -> bool:
        return self.checkpoint is not None and self.monitor.wants_checkpoint()

    def save_checkpoint(self, partial: Result) -> None:
        if self.checkpoint is not None:
            self.monitor.save_checkpoint(self.checkpoint(partial))


def verbatim(progress: Progress) -> Progress:
    return progress
