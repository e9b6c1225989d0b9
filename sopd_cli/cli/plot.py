"""`sopd plot`: figures of results, or a whole report."""

import warnings
from typing import Any

import click

from sopd_cli.batch.outcome import summarise
from sopd_cli.batch.outputs import check_outputs
from sopd_cli.cli.options import PATH, READING, TENSOR
from sopd_cli.cli.read_options import read_fitted, read_options
from sopd_cli.cli.text import about, format_fact, say
from sopd_cli.cli.writing import (
    choose_format,
    force_option,
    output_option,
    refuse_terminal,
    show_facts,
)
from sopd_cli.errors import UsageError
from sopd_cli.files.atomic import open_output
from sopd_cli.files.sources import STREAM, ReadOptions, Source

FORMATS = ("png", "svg", "pdf", "html")
# The keys of `analysis.plots.KINDS`.
KINDS = (
    "ranks",
    "space",
    "sources",
    "factors",
    "relations",
    "core",
    "slices",
    "errors",
    "convergence",
)


@click.command()
@click.argument("results", nargs=-1, required=True, type=PATH, metavar="RESULT...")
@click.option(
    "-k",
    "--kind",
    "kinds",
    type=click.Choice(KINDS),
    multiple=True,
    metavar="KIND",
    help=f"One of {', '.join(KINDS)}; repeat it for more. "
    "[default: all that apply to one result; convergence for several]",
)
@output_option(help="A file, or - for stdout. [default: ./STEM.png]")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the output's suffix]")
@force_option
def plot(
    results: tuple[str, ...],
    kinds: tuple[str, ...],
    output: str | None,
    format: str | None,
    force: bool,
    **reading: Any,
) -> None:
    """Draw results as PNG, SVG or PDF, or as an HTML report.

    \b
      sopd plot fit.sopd.h5
      sopd plot fit.sopd.h5 --kind factors -o factors.pdf
      sopd plot fit.sopd.h5 --kind slices --tensor tensor.npy
      sopd plot pcls.h5 als.h5 -o convergence.svg
      sopd plot fit.sopd.h5 -o report.html
    """
    sources = [Source.parse(result) for result in results]
    format = choose_format(format, output or "", {f".{name}": name for name in FORMATS}) or "png"
    output = output or f"{_stem(sources)}.{format}"
    if format == "html" and kinds:
        raise UsageError("a report holds every kind of plot; leave --kind out, or write a picture")
    refuse_terminal(output)
    inputs = [*sources, Source.parse(reading["tensor"] or STREAM)]
    check_outputs([output], force, [source.path for source in inputs])
    options = read_options(reading, directed=True)
    if reading["tensor"] is None and options != ReadOptions(directed=True):
        raise UsageError("the options for reading a tensor need one; give --tensor, or drop them")
    tensor = read_fitted(reading["tensor"], options)
    with warnings.catch_warnings(record=True) as caught:
        content = _draw(results, kinds, format, tensor)
    if format in ("png", "pdf") and any("Glyph" in str(warning.message) for warning in caught):
        say("warning: the font lacks some of the labels' characters; an .svg or .html shows them")
    with open_output(output, force) as file:
        file.write(content)
    if output != STREAM:
        show_facts({"output": output, "format": format})


plot.params += [TENSOR, *READING]


def _stem(sources: list[Source]) -> str:
    if len(sources) > 1:
        return "results"
    group = f"-{sources[0].dataset.replace('/', '-')}" if sources[0].dataset else ""
    return sources[0].stem.removesuffix(".sopd") + group


def _draw(names: tuple[str, ...], kinds: tuple[str, ...], format: str, tensor: Any) -> bytes:
    from sopd_cli.api.diagnose import measured_against
    from sopd_cli.api.plot import require_matplotlib
    from sopd_cli.files.results import load

    require_matplotlib()
    from sopd_cli.analysis.plots import canvas, figure_of, report

    results = {name: load(name) for name in names}
    for name, result in results.items():
        with about(name):
            results[name] = measured_against(result, tensor)
    if format != "html":
        return canvas.render(figure_of(results, kinds), format)
    summaries = {name: summarise(result) for name, result in results.items()}
    return report.page(results, summaries, format_fact)
