"""`sopd generate`: tensors with a known model, for trials."""

from typing import Any

import click

from sopd_cli.batch.outputs import check_outputs
from sopd_cli.cli.options import PATH, destination
from sopd_cli.cli.types import SIZES
from sopd_cli.cli.writing import force_option, output_option, refuse_terminal, show_facts
from sopd_cli.files.sources import STREAM


@click.command()
@click.option("-s", "--symmetry", required=True, metavar="SPEC", help="One letter per mode.")
@click.option("--shape", type=SIZES, required=True, help="One size per mode, such as 17,17,18.")
@click.option("-r", "--rank", type=int, required=True, help="The number of components.")
@click.option("--noise", default=0.0, help="The noise's norm over the model's, such as 0.1.")
@click.option(
    "--collinearity", default=0.0, help="The cosine between columns; 0 leaves them random."
)
@click.option(
    "--weights",
    type=click.Choice(["normal", "positive", "signed"]),
    default="normal",
    show_default=True,
    help="How the weights are drawn.",
)
@click.option("--spread", default=1.0, help="Scale the weights from 1 down to 1 over this.")
@click.option("--count", type=int, metavar="N", help="Stack N tensors on a first axis, for --each.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same tensor.")
@output_option(
    default="planted.npy",
    show_default=True,
    help="A .npy, .h5 or .mat file, or - for .npy on stdout.",
)
@click.option("--truth", type=PATH, callback=destination, help="Save the true model as a result.")
@force_option
def generate(output: str, truth: str | None, force: bool, **recipe: Any) -> None:
    """Make a tensor from a random model.

    \b
      sopd generate -s iik --shape 17,17,18 -r 5 --noise 0.1 -o trial.npy --truth truth.h5
      sopd generate -s iiii --shape 8,8,8,8 -r 4 -o - | sopd decompose - -r 4
    """
    from sopd_cli.api.generate import generate as plant
    from sopd_cli.files.arrays import array_format, write_array
    from sopd_cli.files.results import save

    outputs = [output] if truth is None else [output, truth]
    array_format(output)
    refuse_terminal(*outputs)
    check_outputs(outputs, force)
    tensor, model = plant(**recipe, write=lambda array: write_array(array, output, replace=force))
    if truth is not None:
        save(model, truth, replace=force)
    if STREAM not in outputs:
        show_facts({"output": output, "truth": truth, **recipe, "shape": tensor.shape})
