"""`sopd compare`: whether two models have the same components."""

import sys

import click

from sopd_cli.cli.options import PATH
from sopd_cli.cli.text import about, say
from sopd_cli.cli.types import LETTERS
from sopd_cli.cli.writing import show_facts


@click.command()
@click.argument("first", type=PATH, metavar="RESULT")
@click.argument("second", type=PATH, metavar="RESULT")
@click.option("--skip", type=LETTERS, help="Letters to leave out, such as that of the samples.")
@click.option("--json", is_flag=True, help="JSON even at a terminal.")
def compare(first: str, second: str, skip: str | None, json: bool) -> None:
    """Match the components of two models.

    Order, sign and scale don't count. The factor match score runs from 0 to 1, and above 0.95 the
    models tell the same story.

    \b
      sopd compare fit.sopd.h5 truth.h5
      sopd compare odd.sopd.h5 even.sopd.h5 --skip k
      sopd compare sweep.sopd.h5::ranks/3 sweep.sopd.h5::ranks/4
    """
    from sopd_cli.api.compare import compare as match
    from sopd_cli.files.results import load

    results = load(first), load(second)
    with about(f"{first} and {second}"):
        facts = {"first": first, "second": second, **match(*results, skip=skip)}
    for warning in facts.get("warnings", ()):
        say(f"warning: {warning}")
    is_for_people = sys.stdout.isatty() and not json
    show_facts(facts | {"scores": None, "warnings": None} if is_for_people else facts, json)
