"""A monitor for a fit that runs inside another model's."""

from collections.abc import Callable

from sopd_cli.models.result import Result
from sopd_cli.monitor import Monitor, Progress


class Relay(Monitor):
    """Passes everything on, with checkpoints and errors put in the outer model's terms."""

    def __init__(
        self,
        monitor: Monitor,
        convert: Callable[[Result], Result],
        convert_error: Callable[[float], float] = float,
    ) -> None:
        self.monitor, self.convert, self.convert_error = monitor, convert, convert_error

    def report(self, progress: Progress) -> None:
        if progress.relative_error is not None:
            progress = progress._replace(relative_error=self.convert_error(progress.relative_error))
        self.monitor.report(progress)

    def should_stop(self) -> bool:
        return self.monitor.should_stop()

    def wants_checkpoint(self) -> bool:
        return self.monitor.wants_checkpoint()

    def save_checkpoint(self, partial: Result) -> None:
        self.monitor.save_checkpoint(self.convert(partial))
