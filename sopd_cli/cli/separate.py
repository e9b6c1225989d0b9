"""`sopd separate`: from a recording to its independent sources."""

from functools import partial
from typing import Any

import click

from sopd_cli.cli.fitting import fitting_command
from sopd_cli.cli.run import Run
from sopd_cli.cli.signal_options import signal_options

FOR_TENSORS_ONLY = (
    *("--symmetry", "--symmetrize", "--ignore-diagonal", "--each", "--join", "--target-error"),
    *("--observed", "--unlisted", "--mirror", "--labels", "--layout", "--count-rows"),
)


@fitting_command(
    methods="auto, lbfgs, ncg, gauss-newton; or, without orthogonality, pcls, pcls-power, als",
    without=FOR_TENSORS_ONLY,
    inputs="SIGNALS...",
)
@click.option("--sources", type=int, metavar="N", help="[default: one per independent channel]")
@signal_options
def separate(run: Run, **fields: Any) -> None:
    """Unmix recordings into independent sources.

    SIGNALS holds samples × channels, as an array, a text table or WAV; --columns picks channels.
    The fourth cumulant tells sources apart unless they are Gaussian; --lags does so by their
    spectra, and --windows by their power over time.

    \b
      sopd separate ecg.csv --columns 2-9
      sopd separate eeg.npy --lags 50 --sources 10
      sopd export ecg.sopd.h5 sources -o sources.csv
    """
    from sopd_cli.files.recordings import read_recording
    from sopd_cli.models.separation.settings import SeparationSettings

    reader = partial(read_recording, time_axis=fields["time_axis"])
    run.fit(SeparationSettings, reader=reader, **fields)
