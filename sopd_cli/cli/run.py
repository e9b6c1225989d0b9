"""One call of a fitting command: its shared options become a plan, which is run and reported.

NumPy sizes its thread pool as it loads, so everything that needs it is imported after `listening`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sopd_cli.batch.outcome import exit_code
from sopd_cli.batch.outputs import prepare_folders
from sopd_cli.batch.resources import find_cpus, preset_threads
from sopd_cli.batch.stopping import Abandoned, Stop
from sopd_cli.cli.options import MODEL
from sopd_cli.cli.read_options import files_by_letter, read_options
from sopd_cli.cli.report import Style, open_report
from sopd_cli.cli.text import say
from sopd_cli.cli.writing import refuse_terminal
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.sources import JOINED_LABELS, STREAM, ReadOptions, Source

if TYPE_CHECKING:
    from sopd_cli.batch.job import Reader
    from sopd_cli.batch.plan import Plan
    from sopd_cli.models.result import Result
    from sopd_cli.models.settings import Settings
    from sopd_cli.tensors.data import Data


class Run:
    """A command reads its side files through this, and then calls `fit` once."""

    def __init__(self, shared: dict[str, Any]) -> None:
        self.shared = shared
        self.cpus = find_cpus(shared["jobs"], shared["threads"])
        self.stop = Stop()
        self.side_files: list[Source] = []
        self.exit_code = 0
        if not shared["inputs"] and shared["files_from"] is None:
            raise click.UsageError("Give an input: a file, a folder, or - for stdin.")
        if shared["quiet"] and shared["verbose"]:
            raise UsageError("--quiet and --verbose contradict each other; give one")
        if shared["output"] == STREAM and not shared["dry_run"]:
            refuse_terminal(STREAM)
            if shared["json"]:
                raise UsageError("with -o -, stdout holds only the result; drop --json")
            if shared.get("checkpoint_every"):
                raise UsageError("with -o -, there is no file to save to; drop --checkpoint-every")

    @contextmanager
    def listening(self) -> Iterator[None]:
        preset_threads(self.cpus.threads_among(1))
        with self.stop.listening(self.shared["time_limit"]):
            try:
                yield
            except Abandoned:
                if not self.shared["quiet"]:
                    say("interrupted before any fit began")
                self.exit_code = 75
        if self.exit_code == 75 and self.stop.by_keyboard:
            self.exit_code = 130

    def read_matrix(self, path: str) -> Data:
        """A matrix that an option names, such as a basis."""
        from sopd_cli.files.reading import read_matrix

        options = ReadOptions(allow_external=self.shared["allow_external"])
        with self._side_file(path):
            return read_matrix(path, options)

    def load_result(self, path: str) -> Result:
        """A result that an option or an argument names."""
        from sopd_cli.files.results import load

        with self._side_file(path):
            return load(path)

    def warn(self, message: str) -> None:
        if not self.shared["quiet"]:
            say(f"warning: {message}")

    def fit(self, kind: type[Settings], reader: Reader | None = None, **fields: Any) -> None:
        """Fit every input. A field that is None keeps its default."""
        from sopd_cli.batch.job import Task
        from sopd_cli.batch.plan import Request, make_plan
        from sopd_cli.files.reading import read

        shared = self.shared
        settings = self._settings(kind, fields)
        task = Task(
            settings,
            self._read_options(settings),
            reader or read,
            shared["force"],
            shared["resume"],
            shared.get("checkpoint_every"),
            states_threads=self.cpus.threads is not None,
        )
        names = ("files_from", "dataset", "join", "output", "shard")
        request = Request(
            shared["inputs"],
            side_files=tuple(self.side_files),
            **{name: shared[name] for name in names if name in shared},
        )
        with self.stop.abruptly():
            plan = make_plan(request, task, self.cpus)
        style = Style(shared["quiet"], shared["verbose"], shared["json"], request.output == STREAM)
        if shared["dry_run"]:
            from sopd_cli.cli.dry_run import show_plan

            with self.stop.abruptly():
                self.exit_code = show_plan(plan, replace(style, result_on_stdout=False))
        else:
            self._execute(plan, style)

    def _execute(self, plan: Plan, style: Style) -> None:
        from sopd_cli.batch.running import review, run_plan

        prepare_folders((job.output for job in plan.jobs), create=plan.makes_folders)
        with open_report(plan.total, style) as report:
            run_plan(plan, self.stop, report)
        report.conclude(review(plan, report.outcomes))
        self.exit_code = exit_code(report.outcomes, self.shared["accept"] or ())

    def _settings(self, kind: type[Settings], fields: dict[str, Any]) -> Settings:
        from sopd_cli.api.options import RESOURCE_NAMES, as_settings

        names = (*(item.name for item in MODEL), *RESOURCE_NAMES)
        given = {name: self.shared.get(name) for name in names}
        given = {name: value for name, value in given.items() if value is not False} | fields
        chosen = {name: value for name, value in given.items() if value is not None}
        return as_settings(kind, self.load_result, **chosen)

    def _read_options(self, settings: Settings) -> ReadOptions:
        from sopd_cli.api.inputs import reading_for

        derived = reading_for(settings)
        if self.shared.get("join"):
            symmetry = settings.symmetry and _of_slices(settings.symmetry, self.shared["labels"])
            derived |= {"symmetry": symmetry, "in_place": "never"}
        options = read_options(self.shared, **derived)
        self.side_files += map(Source, options.labels.values())
        self.side_files += [options.observed] if options.observed else []
        return options

    @contextmanager
    def _side_file(self, path: str) -> Iterator[None]:
        """No input can be fitted without this file, so a fault in it is one of usage."""
        self.side_files.append(Source.parse(path))
        try:
            with self.stop.abruptly():
                yield
        except SopdError as error:
            raise UsageError(str(error)) from None


def _of_slices(symmetry: str, labels: tuple[str, ...]) -> str:
    """The symmetry of each input of --join."""
    if symmetry[-1] in symmetry[:-1] or len(symmetry) < 3:
        raise UsageError(
            f"--join adds a last mode with a letter of its own, which '{symmetry}' lacks; "
            "give a symmetry such as iik for joined symmetric matrices"
        )
    if symmetry[-1] in files_by_letter("--labels", labels):
        raise UsageError(JOINED_LABELS.format(symmetry[-1]))
    return symmetry[:-1]
