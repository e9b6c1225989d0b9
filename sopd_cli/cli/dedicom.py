"""`sopd dedicom`: groups of actors, and the directed relations between the groups."""

from typing import Any

import click

from sopd_cli.cli.fitting import fitting_command
from sopd_cli.cli.run import Run


@fitting_command(methods="auto, lbfgs", without=["--symmetrize"])
@click.option("-r", "--rank", type=int, required=True, metavar="N", help="Groups of actors.")
@click.option("--nonnegative", is_flag=True, help="Keep groups, relations and scales non-negative.")
@click.option(
    "-s",
    "--symmetry",
    metavar="SPEC",
    help="Which modes list the actors: iik, kii, iki or ii. [default: the first that fits]",
)
@click.option("--init", metavar="START", help="auto, svd, random, or a result file.")
def dedicom(run: Run, **fields: Any) -> None:
    """Find groups and their directed relations (DEDICOM).

    An INPUT holds one square matrix, with rows that act on columns, or a stack of them. It is a
    file, FILE::DATASET, a folder, a pattern, or - for stdin.

    \b
      sopd dedicom trade.npy -r 4
      sopd dedicom messages.csv -r 6 --nonnegative --ignore-diagonal
    """
    from sopd_cli.models.dedicom.settings import DedicomSettings

    run.fit(DedicomSettings, **fields)
