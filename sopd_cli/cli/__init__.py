"""The `sopd` command: one thin module per subcommand, loaded when it is called."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from sopd_cli.batch.outcome import explain
from sopd_cli.batch.resources import preset_threads
from sopd_cli.cli.text import say
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.version import VERSION

# In the order of the help page. `cli/NAME.py` defines the command NAME.
COMMANDS = (
    "decompose",
    "tucker",
    "indscal",
    "dedicom",
    "project",
    "separate",
    "cumulant",
    "generate",
    "inspect",
    "export",
    "compare",
    "plot",
)


class Sopd(click.Group):
    """Loads commands lazily, and turns every expected failure into a message and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return getattr(import_module(f"sopd_cli.cli.{name}"), name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _explaining(ctx):  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _explaining(ctx):
            return super().invoke(ctx)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a program. Collecting garbage among imported modules only delays its exit."""
        if sys.stdout is None:  # as after `>&-`
            sys.exit(141)
        sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a locale may lack ≥
        gc.set_threshold(50_000)
        try:
            return self.main(*args, **kwargs)
        finally:
            gc.freeze()


@contextmanager
def _explaining(ctx: click.Context) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()  # while a failure can still be reported
    except (BrokenPipeError, KeyboardInterrupt) as error:
        _abandon_unwritable_output()
        ctx.exit(141 if isinstance(error, BrokenPipeError) else 130)
    except (SopdError, OSError, MemoryError) as error:
        say(f"error: {'stdout: ' * _abandon_unwritable_output()}{explain(error)}")
        ctx.exit(2 if isinstance(error, UsageError) else 1)


def _abandon_unwritable_output() -> bool:
    """Python would try what is still buffered again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


@click.group(
    "sopd",
    cls=Sopd,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "auto_envvar_prefix": "SOPD",
        "max_content_width": 100,
    },
)
@click.version_option(VERSION, prog_name="sopd", allow_from_autoenv=False)
def main() -> None:
    """Decompose symmetric and partially symmetric tensors.

    \b
      sopd generate -s iik --shape 17,17,18 -r 5 -o trial.npy
      sopd inspect trial.npy
      sopd decompose trial.npy -r 5
      sopd export trial.sopd.h5 factors/i --format csv

    `sopd COMMAND --help` lists a command's options.
    """
    preset_threads()
