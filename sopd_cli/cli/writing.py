"""What the commands that write a named file, and fit nothing, have in common."""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from sopd_cli.cli.options import PATH, destination
from sopd_cli.cli.text import print_json
from sopd_cli.errors import UsageError
from sopd_cli.files.sources import STREAM

output_option = partial(click.option, "-o", "--output", type=PATH, callback=destination)
force_option = click.option("--force", is_flag=True, help="Replace an existing file.")


def choose_format(format: str | None, output: str, by_suffix: Mapping[str, str]) -> str | None:
    """From `--format` or the output's suffix. It is None where neither is given."""
    suffix = Path(output).suffix.lower()
    implied = by_suffix.get(suffix)
    if format and implied and format != implied:
        raise UsageError(f"--format {format} contradicts the name {output}; change one of them")
    if suffix and not format and not implied:
        raise UsageError(
            f"{output} doesn't name a format; end it in {', '.join(by_suffix)}, or give --format"
        )
    return format or implied


def refuse_terminal(*outputs: str | None) -> None:
    if STREAM in outputs and sys.stdout.isatty():
        raise UsageError("the output is not for a terminal; give -o FILE, redirect it or pipe it")


def show_facts(facts: dict[str, Any], as_json: bool = False) -> None:
    if as_json or not sys.stdout.isatty():
        print_json(facts)
    else:
        from sopd_cli.cli.tables import fact_sheet, show

        show(fact_sheet(facts))
