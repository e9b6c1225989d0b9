"""`sopd inspect`: what a tensor or a result holds."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from sopd_cli.batch.outcome import explain, summarise
from sopd_cli.cli.options import FINDING, MAX_MEMORY, PATH, READING, TENSOR
from sopd_cli.cli.read_options import read_fitted, read_options, read_tensor
from sopd_cli.cli.text import naming, print_json, say
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.sources import ReadOptions, Source

if TYPE_CHECKING:
    from sopd_cli.batch.inputs import Input

type Facts = dict[str, Any]

TABLE_COLUMNS = {
    "tensor": ("file", "shape", "dtype", "symmetry", "missing", "norm"),
    "result": ("file", "symmetry", "rank", "status", "relative_error", "iterations", "seconds"),
}
CSV_DIAGNOSTICS = ("uniqueness_shown", "condition_number", "core_consistency", "findings")


@click.command()
@click.argument("files", nargs=-1, type=PATH, metavar="FILE...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    help="[default: table at a terminal, otherwise lines of JSON]",
)
@click.option("--json", is_flag=True, help="The same as --format json.")
def inspect(files: tuple[str, ...], form: str | None, json: bool, **params: Any) -> None:
    """Describe tensors and results.

    A folder stands for the results in it, or where it has none for its tensors.

    \b
      sopd inspect tensor.npy
      sopd inspect tensor.sopd.h5 --tensor tensor.npy
      sopd inspect results/ --format csv > summary.csv
    """
    if not files and params["files_from"] is None:
        raise click.UsageError("Give a file, a folder, or - for stdin.")
    if json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} contradict each other; give one")
    form = form or ("table" if sys.stdout.isatty() and not json else "json")
    options = read_options(params, directed=True, max_memory=params["max_memory"])
    tensor = read_fitted(params["tensor"], options)
    rows = []
    for item in _find(files, params["files_from"], params["dataset"], options):
        rows.append(row := _describe(item, options, tensor))
        if "error" in row:
            say(f"error: {naming(row['file'], row['error'])}")
        if form == "json":
            print_json(row)
    if files and not rows:
        from sopd_cli.batch.inputs import NOTHING_FOUND

        say(f"warning: {NOTHING_FOUND}")
    is_idle = tensor is None and {row.get("kind") for row in rows} == {"result"}
    if is_idle and options != ReadOptions(directed=True, max_memory=options.max_memory):
        say("warning: no tensor was read, so the options for reading one did nothing; add --tensor")
    if form == "csv":
        _write_csv(rows)
    elif form == "table":
        _show([row for row in rows if "error" not in row])
    sys.exit(1 if any("error" in row for row in rows) else 0)


inspect.params += [*FINDING, TENSOR, MAX_MEMORY, *READING]


def _find(
    files: tuple[str, ...], files_from: str | None, dataset: str | None, options: ReadOptions
) -> Iterator[Input]:
    from sopd_cli.batch import inputs

    listed = [] if files_from is None else inputs.read_list(files_from)
    for source in inputs.parse_arguments([*files, *listed], dataset):
        found = list(inputs.find_inputs(source, dataset, options, inputs.is_result_file))
        if all(item.problem for item in found):
            found = list(inputs.find_inputs(source, dataset, options))
        yield from found


def _describe(item: Input, options: ReadOptions, tensor: Any) -> Facts:
    from sopd_cli.batch.inputs import is_result_file

    name = {"file": str(item.source)}
    try:
        if item.problem:
            raise SopdError(item.problem)
        if is_result_file(str(item.source)):
            return name | _describe_result(item.source, tensor)
        if tensor is not None:
            raise SopdError("is no result, so --tensor has no model to check; leave it out")
        return name | _describe_tensor(item.source, options)
    except (SopdError, OSError, MemoryError) as error:
        return name | {"error": explain(error)}


def _describe_tensor(source: Source, options: ReadOptions) -> Facts:
    from sopd_cli.tensors.describe import describe

    return {"kind": "tensor", **describe(read_tensor(source, options))}


def _describe_result(source: Source, tensor: Any) -> Facts:
    from sopd_cli.api.diagnose import diagnose
    from sopd_cli.files.results import load, read_summary

    summary = read_summary(source)
    facts = {"kind": "result", "source": summary.source, **summarise(summary), "seed": summary.seed}
    if tensor is None and (summary.each or summary.model == "separation"):
        return facts  # their arrays may be vast, and there is nothing to learn from them
    return facts | {"diagnostics": diagnose(load(source), tensor)}


def _write_csv(rows: list[Facts]) -> None:
    from sopd_cli.files.tables import write_records

    for row in rows:
        if diagnostics := row.pop("diagnostics", None):
            row |= {name: diagnostics.get(name) for name in CSV_DIAGNOSTICS}
    write_records(rows)


def _show(rows: list[Facts]) -> None:
    from sopd_cli.cli.glance import at_a_glance
    from sopd_cli.cli.tables import fact_sheet, fact_table, show

    if len(rows) == 1:
        show(fact_sheet(at_a_glance(rows[0])))
        return
    for kind, columns in TABLE_COLUMNS.items():
        if alike := [row for row in rows if row["kind"] == kind]:
            show(fact_table(alike, columns))
