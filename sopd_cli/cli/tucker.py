"""`sopd tucker`: a small core and one orthonormal factor per letter."""

from typing import Any

import click

from sopd_cli.cli.fitting import fitting_command
from sopd_cli.cli.run import Run
from sopd_cli.cli.types import SIZES


@fitting_command(methods="auto, hosvd, hooi, als, newton")
@click.option(
    "-r",
    "--rank",
    type=SIZES,
    metavar="RANKS",
    help="One per mode, as in 3,3,2, or one for all. [default: chosen to meet --target-error]",
)
@click.option("--init", metavar="START", help="auto or svd (the HOSVD), random, or a result file.")
def tucker(run: Run, **fields: Any) -> None:
    """Compress to a core and orthonormal factors (Tucker).

    An INPUT is a file, FILE::DATASET, a folder, a pattern, or - for stdin.

    \b
      sopd tucker tensor.npy -r 3,3,2
      sopd tucker simulation.h5 --target-error 1e-4
      sopd tucker networks.npy -s iik -r 8,8,4 -m newton
    """
    from sopd_cli.models.tucker.settings import TuckerSettings

    run.fit(TuckerSettings, **fields)
