"""Reading a recording from any format, with `--columns` choosing among its channels."""

from dataclasses import replace
from itertools import islice

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.files import wav
from sopd_cli.files.container import blaming
from sopd_cli.files.pipes import first_bytes, seekable_path
from sopd_cli.files.reading import describe_header, read_matrix
from sopd_cli.files.sources import ReadOptions, Source
from sopd_cli.files.table_header import NO_OPTION
from sopd_cli.files.table_layout import Layout, find_layout, pick_columns
from sopd_cli.files.table_lines import first_lines, open_text
from sopd_cli.models.separation.channels import listing, time_axis_of
from sopd_cli.tensors.data import Data


def read_recording(source: Source, options: ReadOptions, time_axis: int | None = None) -> Data:
    """The matrix as it is stored. Its note "time_axis" says which way round that is."""
    layout = None if time_axis == 1 else _table_layout(source, options)
    if layout is not None and options.columns and time_axis is None and _is_wide(source, layout):
        layout = None  # the channels that are named are rows
    if layout is not None:
        data = _read_table(source, options, layout)
        if time_axis == 0 or len(data.entries) >= layout.width:
            # An empty row is a missing sample, as pandas writes one, unless it is a margin.
            inside = range(0 if layout.header else 1, len(data.entries))
            gaps = [row for row in data.notes.get("empty_rows", []) if row in inside]
            entries = np.insert(data.entries, gaps, np.nan, axis=0) if gaps else data.entries
            return replace(data, entries=entries, notes=data.notes | {"time_axis": 0})
        if not options.columns:
            return data
    data = read_matrix(source, replace(options, columns=None))
    with blaming(source):
        axis = data.notes.setdefault("time_axis", time_axis_of(data.entries.shape, time_axis))
        if time_axis not in (None, axis):
            raise SopdError("is a WAV file, which says where time is; drop --time-axis")
        if options.columns:
            names = data.labels.get(1 - axis, [])
            picked = pick_columns(options.columns, names, data.entries.shape[1 - axis])
            data.entries = data.entries.take(picked, axis=1 - axis)
            data.labels = {1 - axis: [names[place] for place in picked]} if names else {}
    return data


def _read_table(source: Source, options: ReadOptions, layout: Layout) -> Data:
    """Columns of text, such as remarks, are no channels. A first one only names the rows."""
    filled = layout.filled_columns()
    remarks = [column for column in filled[1:] if not layout.is_numeric(column)]
    if options.columns or not remarks or len(remarks) == len(filled) - 1:
        return read_matrix(source, options)
    kept = ",".join(str(column + 1) for column in filled if column not in remarks)
    data = read_matrix(source, replace(options, columns=kept))
    data.warnings.append(f"Left out as text: column {listing(map(layout.title, remarks))}.")
    return data


def _is_wide(source: Source, layout: Layout) -> bool:
    with blaming(source), open_text(seekable_path(source.path)) as file:
        return sum(1 for _ in islice(file, layout.width)) < layout.width


def _table_layout(source: Source, options: ReadOptions) -> Layout | None:
    """None for a source that isn't text."""
    header = describe_header(source, replace(options, columns=None, layout="plain"))
    if header.shape is not None or first_bytes(source.path).startswith(wav.MAGIC):
        return None
    with blaming(source):
        return find_layout(first_lines(seekable_path(source.path)), NO_OPTION)
