"""Where a table's data begins and ends: below titles and a header, and above any notes."""

import math
import re
from itertools import pairwise, product, takewhile
from operator import not_

from sopd_cli.errors import SopdError
from sopd_cli.files.table_header import NO_OPTION, Row, header_of
from sopd_cli.files.table_lines import COMMENTS, SEPARATORS, cells_of, is_comment, numbers_in
from sopd_cli.files.table_numbers import DASHES, any_number, mostly_fractions, mostly_numbers

_QUOTED = re.compile(r'("[^",]*"\W)+"[^",]*\d"')
_NOTE = re.compile(r"\*+ ?\w+ |(note|source)s?(:|\. )", re.IGNORECASE)


def notes_start(lines: dict[int, str], separator: str | None, width: int) -> int | None:
    """The position of the notes below a table, if any. `lines` are the last that hold anything.

    A row that was cut short, or has only gaps, must not pass for a note. So notes are set off by an
    empty row, or say what they are, or are words below a row that begins with a number.
    """
    start, quotes = None, 0
    for position, before in pairwise(reversed(lines)):
        row, above = cells_of(lines[position], separator), cells_of(lines[before], separator)
        is_whole = len(row) >= width and not any(row[width:])
        if not is_comment(row, width) and (
            (is_whole and any(row[min(2, width - 1) :])) or numbers_in(row) > 2
        ):
            return start
        quotes += lines[position].count('"')
        is_set_off = position > before + 1 and before - 1 in lines
        is_foreign = numbers_in(above[:1]) and not numbers_in(row)
        is_word = any_number(row[0]) is None and not row[0].startswith(COMMENTS)
        if is_word and not quotes % 2 and (is_set_off or is_foreign or _NOTE.match(row[0])):
            start = position
    return None


def find_header(
    lines: dict[int, str], rows: dict[int, Row], start: int, separator: str | None, stated: str
) -> tuple[Row | None, int]:
    """The header, if there is one, and the position after it. `rows` are those of full width."""
    corner = start - (start in rows)  # the line that would be a header one cell short
    body = [row for p, row in rows.items() if p > corner]
    if body and _lacks_corner(lines.get(corner, ""), separator, body, stated):
        return ["", *cells_of(lines[corner], separator)], corner + 1
    if start not in rows:
        return None, start
    row, *below = body
    if stated not in ("plain", "long") and (depth := _numbered_levels(body)):
        if stated in ("auto", "matrix"):
            raise SopdError(
                f"its first {depth} rows look like the levels of a pandas MultiIndex; give "
                "--layout headed for a matrix below them, or plain if they are data; for a "
                "tensor, stack the levels in pandas and save that"
            )
        stated = "headed" if stated == NO_OPTION else stated
        return header_of(row, below, stated), [p for p in rows if p >= start][depth]
    following = next((line for p, line in lines.items() if p > start), '"')
    if stated in ("auto", "matrix", NO_OPTION) and _quotes_names(lines[start], following):
        stated = "headed"
    units = list(takewhile(lambda p: _are_units(rows[p], body[-1]), (p for p in rows if p > start)))
    if header := header_of(row, below[len(units) :], stated):
        return header, max([start, *units]) + 1
    above = next((lines[p] for p in reversed(lines) if p < start), "")
    names = cells_of(above[1:], separator) if above.startswith(COMMENTS) else []  # numpy.savetxt's
    return header_of(names, body, "long") if len(names) == len(row) else None, start


def _numbered_levels(rows: list[Row]) -> int:
    """How many rows cross their labels, as `0,0,1,1` above `0,1,0,1`, if some are numbers."""
    for depth, corner in product(range(2, min(len(rows), 4)), range(3)):
        levels = [row[corner:] for row in rows[:depth]]
        labels = list(map(dict.fromkeys, levels))
        is_grid = min(map(len, labels)) > 1 and math.prod(map(len, labels)) == len(levels[0])
        if is_grid and list(zip(*levels, strict=True)) == list(product(*labels)):
            is_chance = max(map(len, labels)) == 2 and not mostly_fractions(rows[depth][corner:])
            return depth * (any(map(numbers_in, levels)) and not (is_chance and rows[0][0]))
    return 0


def _are_units(row: Row, data: Row) -> bool:
    """Whether a row has only words, each above a number. `<LOD` and `5%` are spoilt values."""
    words = [i for i, cell in enumerate(row) if cell]
    return len(words) > 1 and all(
        not re.match(r"[<>#]|\W*\d[\d\W]*$", row[i])
        and (any_number(row[i]) is None or row[i] in DASHES)
        and any_number(data[i]) is not None
        for i in words
    )


def first_row(rows: dict[int, Row], regular: list[Row], width: int) -> int:
    """The position of the table's first row, below any titles and comments."""
    usual = [i for i in range(width) if 2 * sum(bool(row[i]) for row in regular) > len(regular)]

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row if cell]
        is_alone = len(filled) == 1 and any(sum(map(bool, other)) > 1 for other in regular)
        if len(row) == width and all(row[i] for i in usual[1:]) and (usual[1:] or not is_alone):
            return False
        is_overfull = len(row) > width > 2 and numbers_in(row[1 - width :]) == width - 1
        return not filled or (any_number(filled[0]) is None and not is_overfull)

    body = [p for p, row in rows.items() if not is_title(row) and not is_comment(row, width)]
    start, *later = body or [p for p, row in rows.items() if numbers_in(row)] or [0]
    is_lone = later and sum(map(bool, rows[start])) == 1 < len(usual)
    if is_lone and (len(rows[start]) < width - 1 or not numbers_in(rows[later[0]])):
        return later[0]  # below a title that is a number, such as a year or the count of rows
    for above in [p for p in reversed(rows) if p < start]:  # rows with gaps look like titles
        row, first = rows[above], rows[start]
        if len(row) != width or is_comment(row, width) or not numbers_in(first):
            break
        is_named = any_number(next(filter(None, first))) is None
        tops_triangle = numbers_in(first) == 1 and not any(other[-1] for other in regular)
        corner = max(len(list(takewhile(not_, row))), 1)  # wider above pandas' MultiIndex
        is_full = sum(map(bool, row)) >= max(2, len(usual) - corner)
        if not (is_full or (is_named and (numbers_in(row) or tops_triangle))):
            break
        start = above
    return start


def _quotes_names(line: str, following: str) -> bool:
    """R puts quotes around names even if they are numbers, and none around values."""
    line, following = (text.strip("".join(SEPARATORS)) for text in (line, following))
    return bool(_QUOTED.fullmatch(line)) and not following.endswith('"')


def _lacks_corner(line: str, separator: str | None, rows: list[Row], stated: str) -> bool:
    """Whether a line names every column but the first, as R writes it, and is no title."""
    names, (first, *below) = cells_of(line, separator), rows
    if not len(names) == len(first) - 1 > 1 or not all(names) or line.startswith(COMMENTS):
        return False
    if all(any_number(cell) is None for cell in first[1:]) and header_of(first, below):
        return False
    leading = [row[0] for row in rows]
    is_counted = first[0].isdecimal() and leading == [
        str(int(first[0]) + n) for n in range(len(rows))
    ]
    names_rows = separator or is_counted or not mostly_numbers(leading)
    return line.startswith('"') or bool(names_rows and header_of(["", *names], below, stated))
