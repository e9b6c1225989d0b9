"""Reading a recording from any format, with `--columns` choosing among its channels."""

from dataclasses import replace

from sopd_cli.errors import SopdError
from sopd_cli.files import wav
from sopd_cli.files.container import blaming
from sopd_cli.files.pipes import first_bytes, seekable_path
from sopd_cli.files.reading import describe_header, read_matrix
from sopd_cli.files.sources import ReadOptions, Source
from sopd_cli.files.table_layout import find_layout, first_lines, pick_columns
from sopd_cli.models.separation.channels import time_axis_of
from sopd_cli.tensors.data import Data


def read_recording(source: Source, options: ReadOptions, time_axis: int | None = None) -> Data:
    """The matrix as it is stored. Its note "time_axis" says which way round that is."""
    if options.columns and time_axis != 1 and (width := _table_width(source, options)):
        data = read_matrix(source, options)  # the other columns need not even be numbers
        if time_axis == 0 or len(data.entries) >= width:
            return replace(data, notes={"time_axis": 0})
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


def _table_width(source: Source, options: ReadOptions) -> int | None:
    """The number of columns, if the source is text."""
    if describe_header(source, replace(options, columns=None, layout="matrix")).shape is not None:
        return None
    if first_bytes(source.path).startswith(wav.MAGIC):
        return None
    return find_layout(first_lines(seekable_path(source.path))).width
