"""The options that every fitting command shares, by the section of the help page that lists them.

An option of `MODEL` is named after its field of `Settings`, which also holds its default.
"""

from typing import Any

import click

from sopd_cli.cli.types import BYTES, DURATION, SHARD, STATUSES
from sopd_cli.files.sources import STDOUT, STREAM

PATH = click.Path(readable=False, allow_dash=True)  # for shell completion; readers do the checking


class _OutputPath(click.Path):
    """Commands keep their own words off stdout when it holds a file, under any of its names."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return STREAM if value in STDOUT else value


OUTPUT_PATH = _OutputPath()
COUNT = click.IntRange(min=1)


def option(*names: str, **attributes: Any) -> dict[str, Any]:
    return {"param_decls": names, **attributes}


def flag(*names: str, help: str) -> dict[str, Any]:
    return option(*names, is_flag=True, help=help)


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

INPUT = (
    option("--dataset", metavar="NAME", help="The dataset in every input, or a pattern."),
    option("--files-from", type=PATH, metavar="LIST", help="More inputs, one a line; - is stdin."),
    flag("--join", help="The inputs are slices of one tensor, along a new last mode."),
)

OUTPUT = (
    option(
        "-o",
        "--output",
        type=OUTPUT_PATH,
        help="A file, a folder/, a template such as out/{stem}-r{rank}.h5, or - for stdout. "
        "[default: STEM.sopd.h5]",
    ),
    flag("--force", help="Replace existing results."),
    flag("--resume", help="Reuse finished results, and continue interrupted ones."),
    flag("--dry-run", help="Print the plan and its memory need, and stop."),
    option("--accept", type=STATUSES, help="Statuses that should exit with 0 rather than 3."),
    flag("--json", help="Print lines of JSON even at a terminal."),
    flag("-q", "--quiet", help="Leave only errors on stderr."),
    flag("-v", "--verbose", help="Log every stage."),
)

RESOURCES = (
    option("-j", "--jobs", type=COUNT, metavar="N", help="Fits at once. [default: one per CPU]"),
    option("--threads", type=COUNT, metavar="N", help="BLAS threads per fit. [default: the rest]"),
    option("--shard", type=SHARD, help="Fit only share K of N of the inputs, counting from 0."),
    option("--time-limit", type=DURATION, help="Save the best models and stop, as in 30m or 2h."),
    option("--checkpoint-every", type=DURATION, help="How often to save a fit. [default: 30s]"),
    option("--max-memory", type=BYTES, help="Such as 8GB. [default: what the job has]"),
    option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where to compute."),
    option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, its file, or local."),
)

SECTIONS = {"Model": MODEL, "Input": INPUT, "Output": OUTPUT, "Resources": RESOURCES}
