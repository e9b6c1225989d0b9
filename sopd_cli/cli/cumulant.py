"""`sopd cumulant`: a recording's statistics as a tensor."""

from typing import Any

import click

from sopd_cli.batch.outputs import check_outputs
from sopd_cli.cli.options import ALLOW_EXTERNAL, MAX_MEMORY, PATH, QUIET
from sopd_cli.cli.signal_options import signal_options
from sopd_cli.cli.text import about, naming, say
from sopd_cli.cli.writing import force_option, output_option, refuse_terminal, show_facts
from sopd_cli.files.sources import STREAM, ReadOptions, Source


@click.command()
@click.argument("signals", type=PATH)
@click.option("--order", type=int, metavar="2|3|4", help="The cumulant's order.  [default: 4]")
@click.option("--whiten", is_flag=True, help="Decorrelate the channels first, as separate does.")
@signal_options
@click.option("--columns", metavar="LIST", help="The channels to read: 2-9, or names.")
@click.option("--dataset", metavar="NAME", help="The dataset in the input.")
@output_option(default=STREAM, help="A .npy, .h5 or .mat file.  [default: .npy on stdout]")
@force_option
def cumulant(signals: str, output: str, force: bool, quiet: bool, **options: Any) -> None:
    """Turn a recording of samples × channels into a symmetric tensor.

    \b
      sopd cumulant ecg.csv --columns 2-9 --whiten | sopd decompose - -r 8 --orthogonal i
      sopd cumulant eeg.npy --windows 100 -o covariances.npy
    """
    from sopd_cli.api.separate import checked_order, tensor_of
    from sopd_cli.batch.inputs import parse_arguments
    from sopd_cli.files.arrays import array_format, write_array
    from sopd_cli.files.recordings import read_recording
    from sopd_cli.models.separation.settings import SignalOptions

    dataset, whiten, order = map(options.pop, ("dataset", "whiten", "order"))
    for_reading = ("columns", "allow_external", "max_memory")
    reading = ReadOptions(**{name: options.pop(name) for name in for_reading})
    shaping = SignalOptions(**options)
    order = checked_order(order, whiten, shaping)
    (source,) = parse_arguments([signals], dataset)
    source = Source(source.path, source.dataset or dataset)
    array_format(output)
    refuse_terminal(output)
    check_outputs([output], force, [source.path])
    data = read_recording(source, reading, shaping.time_axis)
    with about(str(source)):
        tensor, warnings = tensor_of(data, order, whiten, shaping, reading.max_memory)
    write_array(tensor, output, replace=force)
    if not quiet:
        for warning in warnings:
            say(f"warning: {naming(str(source), warning)}")
    if output != STREAM:
        facts = {"input": str(source), "output": output, "shape": tensor.shape}
        show_facts(facts | {"warnings": warnings})


cumulant.params += [ALLOW_EXTERNAL, MAX_MEMORY, QUIET]
