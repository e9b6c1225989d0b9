"""The options that every fitting command shares, by the section of the help page that lists them.

An option of `MODEL` is named after its field of `Settings`, which also holds its default, and one
of `READING` after its field of `ReadOptions`.
"""

from collections.abc import Callable
from typing import Any

import click

from sopd_cli.cli.types import BYTES, DURATION, SHARD, STATUSES
from sopd_cli.errors import UsageError
from sopd_cli.files.sources import LAYOUTS, STDOUT, STREAM, UNLISTED

PATH = click.Path(readable=False, allow_dash=True)  # for shell completion; readers do the checking
COUNT = click.IntRange(min=1)


def _not_empty(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    if value == "":  # as an unset shell variable leaves it
        raise UsageError(f"{param.opts[-1]} is empty; give it a value, or drop it")
    return value


def destination(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """Commands keep their own words off stdout when it holds a file, under any of its names."""
    return STREAM if value in STDOUT else _not_empty(ctx, param, value)


def option(*names: str, callback: Callable = _not_empty, **attributes: Any) -> click.Option:
    return click.Option(names, callback=callback, **attributes)


def flag(*names: str, help: str) -> click.Option:
    return option(*names, is_flag=True, help=help)


MAX_MEMORY = option("--max-memory", type=BYTES, help="Such as 8GB. [default: what the job has]")
ALLOW_EXTERNAL = flag("--allow-external", help="Let HDF5 refer to files outside its folder.")
QUIET = flag("-q", "--quiet", help="Leave only errors on stderr.")
TENSOR = option(
    "--tensor",
    type=PATH,
    metavar="INPUT",
    help="What was fitted, for core consistency and every mode's error by slice.",
)

MODEL = (
    option(
        "-s",
        "--symmetry",
        metavar="SPEC",
        help="One letter per mode, as in iik; modes with one letter share a factor. "
        "[default: measured]",
    ),
    flag("--symmetrize", help="Accept a tensor that lacks the stated symmetry."),
    flag("--ignore-diagonal", help="Leave out self-pairs, as of networks and correlations."),
    flag("--each", help="The first axis counts independent tensors."),
    option("-m", "--method", help="One of {methods}. [default: auto]", metavar="NAME"),
    option("--init", metavar="START", help="auto, algebraic, svd, random, or a result file."),
    option("--starts", type=int, metavar="N", help="How many starts to try."),
    option("--seed", type=int, metavar="N", help="Seed of the random starts. [default: 0]"),
    option("--tol", type=float, help="Relative change that counts as converged; 0 for never."),
    option("--target-error", type=float, help="Relative error at which to stop."),
    option("--max-iterations", type=int, metavar="N", help="The limit on iterations."),
)

FINDING = (
    option("--dataset", metavar="NAME", help="The dataset in every input, or a pattern."),
    option("--files-from", type=PATH, metavar="LIST", help="More inputs, one a line; - is stdin."),
)
JOIN = flag("--join", help="The inputs are slices of one tensor, along a new last mode.")

READING = (
    option("--observed", metavar="FILE", help="A mask that is false where an entry is missing."),
    option(
        "--unlisted",
        type=click.Choice(UNLISTED),
        default="zero",
        help="What the entries that a list omits are.  [default: zero]",
    ),
    flag("--mirror", help="Fill the other half of a list that names each pair once."),
    option(
        "--labels",
        metavar="LETTER=FILE",
        multiple=True,
        help="Names for a mode's rows, one a line. Repeat it for more modes.",
    ),
    option(
        "--layout",
        type=click.Choice(LAYOUTS),
        default="auto",
        help="A text table is long, a list of entries, or a matrix. A matrix is plain if its "
        "first row is data, headed if that is names, and framed if its first column is too.  "
        "[default: auto]",
    ),
    option("--columns", metavar="LIST", help="A table's columns to read: 2-9, or from,to,count."),
    flag("--count-rows", help="A long table has no values: each row counts as 1."),
    ALLOW_EXTERNAL,
)

INPUT = (*FINDING, JOIN, *READING)

OUTPUT = (
    option(
        "-o",
        "--output",
        type=PATH,
        callback=destination,
        help="A file, a folder/, a template such as out/{stem}-r{rank}.h5, or - for stdout. "
        "[default: STEM.sopd.h5]",
    ),
    flag("--force", help="Replace existing results."),
    flag("--resume", help="Reuse finished results, and continue interrupted ones."),
    flag("--dry-run", help="Print the plan and its memory need, and stop."),
    option("--accept", type=STATUSES, help="Statuses that should exit with 0 rather than 3."),
    flag("--json", help="Print lines of JSON even at a terminal."),
    QUIET,
    flag("-v", "--verbose", help="Log every stage."),
)

RESOURCES = (
    option("-j", "--jobs", type=COUNT, metavar="N", help="Fits at once. [default: one per CPU]"),
    option("--threads", type=COUNT, metavar="N", help="BLAS threads per fit. [default: the rest]"),
    option("--shard", type=SHARD, help="Fit only share K of N of the inputs, counting from 0."),
    option("--time-limit", type=DURATION, help="Save the best models and stop, as in 30m or 2h."),
    option("--checkpoint-every", type=DURATION, help="How often to save a fit. [default: 30s]"),
    MAX_MEMORY,
    option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to compute."),
    option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, its file, or local."),
)

SECTIONS = {"Model": MODEL, "Input": INPUT, "Output": OUTPUT, "Resources": RESOURCES}
