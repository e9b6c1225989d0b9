"""Option values as people type them. A wrong one is refused with an example of a right one."""

import math
import re
from collections.abc import Callable
from typing import Any

import click

LONGEST_RANGE = 10_000


class Parsed(click.ParamType):
    """A value that `parse` reads from text, raising `ValueError` where it can't."""

    def __init__(self, name: str, parse: Callable[[str], Any], advice: str) -> None:
        self.name, self.parse, self.advice = name, parse, advice

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self.parse(value.strip())
        except ValueError:
            self.fail(f"can't be {value!r}; give {self.advice}", param, ctx)


def _groups(pattern: str, text: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text, re.IGNORECASE)):
        raise ValueError(text)
    return match.groups("")


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _rank(text: str) -> int | tuple[int, ...] | str:
    if text.lower() == "auto":
        return "auto"
    first, last = _groups(r"(\d+)(?:-(\d+))?", text)
    if not last:
        return int(first)
    _require(0 <= int(last) - int(first) < LONGEST_RANGE)
    return tuple(range(int(first), int(last) + 1))


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in re.split("[,x×]", text))


def _letters(text: str) -> str:
    _require(re.fullmatch("[a-z](,?[a-z])*", text) is not None)
    return text


def _bytes(text: str) -> int:
    number, prefix, unit = _groups(r"(\d+\.?\d*) *([kmgt]?)(i?b?)", text)
    base = 1000 if unit.lower() == "b" else 1024  # a bare G is binary, as it is for Slurm
    count = float(number) * base ** " kmgt".index(prefix.lower() or " ")
    _require(2**20 <= count < math.inf)
    return int(count)


def _seconds(text: str) -> float:
    if ":" in text:  # Slurm's [DAYS-]HOURS:MINUTES:SECONDS and MINUTES:SECONDS
        parts = _groups(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text)
    else:
        number = r"(\d*\.?\d+)"
        parts = _groups(f"(?:{number}d)?(?:{number}h)?(?:{number}m)?(?:{number}s?)?", text)
    scales = (86400, 3600, 60, 1)
    seconds = sum(float(part or 0) * scale for part, scale in zip(parts, scales, strict=True))
    _require(0 < seconds < 1e8)
    return seconds


def _shard(text: str) -> tuple[int, int]:
    index, count = map(int, _groups(r"(\d+)/(\d+)", text))
    _require(index < count)
    return index, count


def _statuses(text: str) -> frozenset[str]:
    names = frozenset(name.strip().lower().replace("-", "_") for name in text.split(","))
    _require(names <= {"converged", "max_iterations", "stalled", "degenerate"})
    return names


RANK = Parsed(
    "rank",
    _rank,
    "a number such as 17, a range such as 1-8, or auto (repeat --rank for a list; a rank for each "
    "mode is for sopd tucker)",
)
LETTERS = Parsed("letters", _letters, "letters of the symmetry, such as k or ijk")
SIZES = Parsed("sizes", _sizes, "one whole number per mode, such as 17,17,18")
BYTES = Parsed("size", _bytes, "1MiB or more, such as 500MB or 8G")
DURATION = Parsed("time", _seconds, "a time such as 90s, 30m, 1h30m or 01:30:00")
SHARD = Parsed("K/N", _shard, "K/N with K from 0 to N-1, such as 0/8")
STATUSES = Parsed("status,...", _statuses, "any of max_iterations,stalled,degenerate")


def merge_ranks(
    ctx: click.Context, param: click.Parameter, given: tuple
) -> int | tuple[int, ...] | str:
    """The callback of a repeatable `RANK`: one rank, the ranks to choose from, or "auto"."""
    if len(given) == 1:
        return given[0]
    if "auto" in given:
        raise click.BadParameter("auto searches every rank, so give it alone")
    ranks = (item if isinstance(item, tuple) else (item,) for item in given)
    return tuple(sorted(set().union(*ranks)))
