"""The options that say how a recording becomes a tensor, for `separate` and `cumulant`."""

import re
from collections.abc import Callable
from typing import Any

import click

from sopd_cli.cli.types import Parsed


def _lags(text: str) -> tuple[int, ...]:
    if text.isdecimal():
        text = f"1-{text}"
    lags: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"([0-9]{1,5})-([0-9]{1,5})|([0-9]+)", part.strip())
        if not span or (span[1] and int(span[1]) > int(span[2])):
            raise ValueError(part)
        lags.update(range(int(span[1] or span[3]), int(span[2] or span[3]) + 1))
    return tuple(sorted(lags))


LAGS = Parsed("lags", _lags, "a count such as 12, for lags 1 to 12, or a list such as 1-5,10,20")

_OPTIONS: list[Callable] = [
    click.option(
        "--lags", type=LAGS, help="Use covariances at lags: 12 for 1 to 12, or a list as 1-5,10."
    ),
    click.option("--windows", type=int, metavar="N", help="Use covariances in N equal windows."),
    click.option("--pca", type=int, metavar="N", help="Whiten onto N principal components only."),
    click.option(
        "--time-axis",
        type=int,
        metavar="0|1",
        help="0 where each row is a sample, 1 where each column is.  [default: the longer axis]",
    ),
]


def signal_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
