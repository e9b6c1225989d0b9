"""Facts as plain text: lines of JSON for stdout, and messages for stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from sopd_cli.errors import SopdError
from sopd_cli.files.strict_json import strict_json
from sopd_cli.machine import format_bytes


def printable(text: str) -> str:
    """Names come from files and folders, so their control characters must not reach a terminal."""
    if text.isprintable():
        return text
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def say(message: str) -> None:
    """Write a line to stderr. Work goes on where a log is full or its reader has gone."""
    with suppress(OSError):
        click.echo(f"sopd: {printable(message)}", file=sys.stderr)


def naming(name: str, message: str) -> str:
    """A message about an input, with its name once."""
    return message if message.startswith(f"{name}:") else f"{name}: {message}"


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except SopdError as error:
        raise SopdError(naming(name, str(error))) from None


def print_json(facts: dict[str, Any]) -> None:
    click.echo(strict_json(facts))


def format_fact(name: str, value: Any) -> str:
    """A value of a JSON line as people like to read it."""
    if value is None:
        return "-"
    if name == "seconds":
        return format_seconds(value)
    if name == "bytes" or name.endswith("_bytes"):
        return format_bytes(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-4 else f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{key} {format_fact(key, item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        separator = "×" if name.endswith("shape") else ", "
        return separator.join(format_fact("", item) for item in value)
    return printable(str(value))


def format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
