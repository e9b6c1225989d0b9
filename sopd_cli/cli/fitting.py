"""`fitting_command`: the shared options, and the one path from inputs to results."""

from collections.abc import Callable, Collection
from copy import copy
from typing import Any

import click
from click.core import ParameterSource

from sopd_cli.cli.options import PATH, SECTIONS
from sopd_cli.cli.run import Run
from sopd_cli.cli.types import RANK, merge_ranks


class FittingCommand(click.Command):
    """A command whose function gets a `Run` and its own options, and no shared one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.own = {param.name for param in self.params}
        self.sections = {"Model": [p for p in self.params if isinstance(p, click.Option)]}

    def share(self, section: str, options: list[click.Option]) -> None:
        options = [option for option in options if option.name not in self.own]
        self.sections.setdefault(section, []).extend(options)
        self.params.extend(options)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([row for item in options if (row := item.get_help_record(ctx))])

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        for typed, opposite in (("quiet", "verbose"), ("verbose", "quiet")):
            sources = ctx.get_parameter_source(typed), ctx.get_parameter_source(opposite)
            if sources == (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT):
                ctx.params[opposite] = False
        own = {name: value for name, value in ctx.params.items() if name in self.own}
        run = Run({name: value for name, value in ctx.params.items() if name not in self.own})
        with run.listening():
            ctx.invoke(self.callback, run, **own)
        ctx.exit(run.exit_code)


def fitting_command(
    methods: str = "auto", without: Collection[str] = (), inputs: str = "INPUT..."
) -> Callable[[Callable[..., None]], FittingCommand]:
    """Use in place of `click.command`.

    `methods` is for the help page. `without` names the shared options that don't apply, as in
    "--each". An option of the command's own replaces the shared one of the same name.
    """

    def build(function: Callable[..., None]) -> FittingCommand:
        command = click.command(cls=FittingCommand)(function)
        command.params.append(click.Argument(["inputs"], nargs=-1, type=PATH, metavar=inputs))
        for section, options in SECTIONS.items():
            command.share(section, [copy(item) for item in options if item.opts[-1] not in without])
        for option in (option for options in command.sections.values() for option in options):
            option.help = (option.help or "").replace("{methods}", methods)
            name = option.opts[-1].lstrip("-").replace("-", "_")
            option.envvar = [f"SOPD_{command.name}_{name}".upper(), f"SOPD_{name}".upper()]
        return command

    return build


def rank_option(meaning: str) -> Callable:
    return click.option(
        "-r",
        "--rank",
        type=RANK,
        multiple=True,
        required=True,
        callback=merge_ranks,
        help=f"{meaning} Repeat it for a list.",
    )
