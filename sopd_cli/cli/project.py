"""`sopd project`: scores for new data under a fitted model."""

import click

from sopd_cli.cli.fitting import fitting_command
from sopd_cli.cli.options import PATH
from sopd_cli.cli.run import Run

# The fitted model settles these.
SETTLED = ("--symmetry", "--each", "--method", "--init", "--starts", "--seed", "--tol")


@fitting_command(without=[*SETTLED, "--target-error", "--checkpoint-every"])
@click.argument("result", type=PATH)
@click.option(
    "--free",
    metavar="LETTER",
    help="The mode that counts the new slices. [default: the only unshared letter]",
)
def project(run: Run, result: str, free: str | None) -> None:
    """Score new subjects or time windows under a fitted model.

    An INPUT is one new slice or a stack of them: a file, FILE::DATASET, a folder, a pattern, or -
    for stdin. Every other factor of RESULT stays fixed.

    \b
      sopd project study.sopd.h5 newcomers.npy --free k
      sopd project study.sopd.h5 newcomers/ --join
      sopd export newcomers.sopd.h5 scores/k
      sopd export newcomers.sopd.h5 residuals
    """
    from sopd_cli.models.projection.settings import ProjectionSettings

    run.fit(ProjectionSettings, fitted=run.load_result(result), free=free)
