"""`sopd indscal`: a common space of objects, and each subject's weights for its axes."""

from typing import Any

import click

from sopd_cli.cli.fitting import fitting_command, rank_option
from sopd_cli.cli.run import Run


@fitting_command(methods="auto, lbfgs")
@rank_option("Axes of the space: 2, a range such as 1-5, or auto.")
@click.option("--scalar-products", is_flag=True, help="The data is inner products or covariances.")
@click.option("--squared", is_flag=True, help="The dissimilarities are squared already.")
@click.option("--unscaled", is_flag=True, help="Don't scale every subject to the same size.")
@click.option(
    "-s",
    "--symmetry",
    metavar="SPEC",
    help="Which modes list the objects: iik, kii, iki or ii. [default: measured]",
)
def indscal(run: Run, **fields: Any) -> None:
    """Map objects from subjects' dissimilarities (INDSCAL).

    An INPUT holds one square matrix per subject. It is a file, FILE::DATASET, a folder, a pattern,
    or - for stdin.

    \b
      sopd indscal judgements.npy -r 2
      sopd indscal subjects/ --join -r 1-5
    """
    from sopd_cli.models.indscal.settings import IndscalSettings

    run.fit(IndscalSettings, **fields)
