"""`sopd export`: one part of a result, for another program."""

import click

from sopd_cli.batch.outputs import check_outputs
from sopd_cli.cli.options import PATH
from sopd_cli.cli.text import about
from sopd_cli.cli.writing import choose_format, force_option, output_option, refuse_terminal
from sopd_cli.errors import UsageError
from sopd_cli.files.sources import STREAM, Source

FORMATS = ("csv", "json", "npy", "mat", "h5", "ktensor", "wav")  # the keys of `WRITERS`
BY_SUFFIX = {f".{name}": name for name in FORMATS if name != "ktensor"}
BY_SUFFIX |= {".hdf5": "h5", ".tns": "ktensor"}
TEXT_FORMATS = ("csv", "json", "ktensor")


@click.command()
@click.argument("result", type=PATH)
@click.argument("what")
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="[default: by the output's suffix; else csv, but npy for tensor and json for model]",
)
@output_option(default=STREAM, help="A file. [default: stdout]")
@force_option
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
      rank_evidence             what a sweep found at each rank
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
    format = choose_format(format, output, BY_SUFFIX)
    if sample_rate and format != "wav":
        raise UsageError("--sample-rate is for WAV; drop it, or give --format wav")
    check_outputs([output], force, [source.path])
    from sopd_cli.files.export_formats import WRITERS
    from sopd_cli.files.exports import find_export
    from sopd_cli.files.results import load

    loaded = load(source)
    if sample_rate:
        loaded.details["sample_rate"] = sample_rate
    with about(str(source)):
        part = find_export(loaded, what.strip("/"), in_pieces=format in (None, "npy", "h5"))
    format = format or part.usual_format
    if format not in TEXT_FORMATS:
        refuse_terminal(output)
    WRITERS[format](part, output, force)
