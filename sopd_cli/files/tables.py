"""Writing CSV in which a user's text stays text, in a spreadsheet and on a terminal."""

import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.files.atomic import open_output
from sopd_cli.files.sources import STREAM
from sopd_cli.files.strict_json import strict_json

_FORMULA = re.compile(r"(?![-+][0-9]+(\.[0-9]+)?$)\s*[-+=@＝＋－＠]")
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")


def text_cell(text: str) -> str:
    """Quoted, and behind an apostrophe if a spreadsheet would run it as a formula."""
    visible = _CONTROL.sub(lambda sign: ascii(sign[0])[1:-1], text)
    guarded = "'" + visible if _FORMULA.match(text) else visible
    return guarded if re.fullmatch(r"[\w.-]*", guarded) else '"' + guarded.replace('"', '""') + '"'


def write_rows(rows: Iterable[Sequence[str]], file: IO[bytes]) -> None:
    """Write rows whose cells are ready."""
    lines = [*map(",".join, rows), ""]
    file.write("\n".join(lines).encode(errors="backslashreplace"))


def write_records(records: Sequence[dict[str, Any]]) -> None:
    """Write facts to stdout, with a row for each record and a column for each name."""
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = [[_fact_cell(name, record.get(name)) for name in names] for record in records]
    with open_output(STREAM) as file:
        write_rows([[text_cell(name) for name in names], *rows] if names else [], file)


def _fact_cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value).lower()
    if name.endswith("shape"):
        return format_shape(value).replace("×", "x")
    if isinstance(value, list | tuple) and not any(isinstance(item, dict) for item in value):
        return text_cell("; ".join(map(str, value)))
    return text_cell(value if isinstance(value, str) else strict_json(value))
