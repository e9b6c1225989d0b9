"""`sopd decompose`: the CP model, with any symmetry."""

from typing import Any

import click

from sopd_cli.cli.fitting import fitting_command, rank_option
from sopd_cli.cli.read_options import files_by_letter
from sopd_cli.cli.run import Run
from sopd_cli.cli.types import LETTERS


@fitting_command(methods="auto, pcls, pcls-power, als, lbfgs, ncg, gauss-newton")
@rank_option("Components: 17, a range such as 1-8, or auto.")
@click.option(
    "--nonnegative", type=LETTERS, help="Keep these factors non-negative, as in k or ijk."
)
@click.option("--orthogonal", type=LETTERS, help="Keep these factors orthogonal, as in i.")
@click.option(
    "--basis",
    metavar="LETTER=FILE",
    multiple=True,
    help="Keep a factor in the span of a design matrix.",
)
@click.option("--ridge", type=float, help="Penalise large components, to bound a degenerate fit.")
def decompose(run: Run, basis: tuple[str, ...], **fields: Any) -> None:
    """Fit a sum of rank-one terms (CP), with any symmetry.

    An INPUT is a file, FILE::DATASET, a folder, a pattern, or - for stdin.

    \b
      sopd decompose tensor.npy -r 5
      sopd decompose scan.h5::covariances -s iik -r 1-8
      sopd decompose spectra.mat -r auto --nonnegative ijk
      sopd decompose networks/ --join -r 5 --ignore-diagonal -o group.h5
      sopd decompose data/ -r 5 -o results/ --resume
    """
    from sopd_cli.api.decompose import basis_fields
    from sopd_cli.models.cp.settings import CpSettings

    paths = files_by_letter("--basis", basis)
    designs = {letter: run.read_matrix(path) for letter, path in paths.items()}
    run.fit(CpSettings, **basis_fields(designs, run.warn), **fields)
