"""`sopd export`: one part of a result, for another program."""

import sys
from pathlib import Path

import click

from sopd_cli.batch.outputs import check_outputs
from sopd_cli.batch.resources import preset_threads
from sopd_cli.cli.options import OUTPUT_PATH, PATH
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.sources import STREAM, Source

# The keys of `files.export_formats.WRITERS`, with their suffixes.
FORMATS = {
    "csv": (".csv",),
    "json": (".json",),
    "npy": (".npy",),
    "mat": (".mat",),
    "h5": (".h5", ".hdf5"),
    "ktensor": (".tns",),
    "wav": (".wav",),
}
TEXT_FORMATS = ("csv", "json", "ktensor")


@click.command()
@click.argument("result", type=PATH)
@click.argument("what")
@click.option(
    "--format",
    type=click.Choice(list(FORMATS)),
    help="[default: by the output's suffix; else csv, but npy for tensor and json for model]",
)
@click.option("-o", "--output", type=OUTPUT_PATH, default=STREAM, help="A file. [default: stdout]")
@click.option("--force", is_flag=True, help="Replace an existing file.")
@click.option(
    "--sample-rate",
    type=click.IntRange(min=1),
    metavar="HZ",
    help="Of a WAV file. [default: the recording's]",
)
def export(
    result: str, what: str, format: str | None, output: str, force: bool, sample_rate: int | None
) -> None:
    """Write one part of a result for another program.

    \b
    WHAT is one of:
      weights, factors/LETTER   the model's parts
      scores/LETTER             a factor times the weights
      tensor                    the tensor that the model describes, with any gaps filled
      convergence, starts       the winning start's log; the outcome of every start
      sources, mixing           of a separation; the sources also as WAV
      model                     all of the model's arrays
      ktensor                   a CP model as the Tensor Toolbox's text
    or the path of any other array in the result, such as core or labels/i.

    \b
      sopd export fit.sopd.h5 factors/i > loadings.csv
      sopd export fit.sopd.h5::ranks/5 model -o model.mat
      sopd export fit.sopd.h5 tensor -o completed.npy
    """
    source = Source.parse(result)
    format = _choose_format(format, output)
    if sample_rate and format != "wav":
        raise UsageError("--sample-rate is for WAV; drop it, or give --format wav")
    check_outputs([output], force, [] if source.is_stdin else [source.path])
    preset_threads()
    from sopd_cli.files.export_formats import WRITERS
    from sopd_cli.files.exports import find_export
    from sopd_cli.files.results import load

    loaded = load(source)
    if sample_rate:
        loaded.details["sample_rate"] = sample_rate
    try:
        part = find_export(loaded, what.strip("/"), in_pieces=format in (None, "npy", "h5"))
    except SopdError as error:
        raise SopdError(f"{source}: {error}") from error
    format = format or part.usual_format
    if format not in TEXT_FORMATS and output == STREAM and sys.stdout.isatty():
        raise UsageError(f"{format} is binary; give -o FILE, pipe it, or give --format csv")
    WRITERS[format](part, output, force)


def _choose_format(format: str | None, output: str) -> str | None:
    suffix = Path(output).suffix.lower()
    implied = next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)
    if format and implied and format != implied:
        raise UsageError(f"--format {format} contradicts the name {output}; change one of them")
    if suffix and not format and not implied:
        raise UsageError(f"{output} doesn't name a format; give --format {'|'.join(FORMATS)}")
    return format or implied
