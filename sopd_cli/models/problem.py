"""Data made ready for a model: the tensor, its symmetry and its labels."""

from typing import NamedTuple

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.asymmetry import settle_symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor


class Problem(NamedTuple):
    tensor: Tensor  # has the symmetry; this is what solvers see
    given: Tensor  # before any symmetrising; errors are reported against this
    symmetry: Symmetry
    labels: dict[str, list[str]]  # by letter
    warnings: list[str]


def prepare(data: Data, settings: Settings) -> Problem:
    given = open_tensor(data, each=settings.each)
    symmetry, tensor = settle_symmetry(given, settings.symmetry, settings.symmetrize)
    labels = labels_by_letter(data, symmetry, settings.each)
    return Problem(tensor, given, symmetry, labels, list(data.warnings))


def labels_by_letter(data: Data, symmetry: Symmetry, each: bool = False) -> dict[str, list[str]]:
    labels: dict[str, list[str]] = {}
    for mode, letter in enumerate(symmetry.spec, start=each):
        if (
            mode in data.labels
            and labels.setdefault(letter, data.labels[mode]) != data.labels[mode]
        ):
            raise SopdError(
                f"the modes of letter '{letter}' carry different labels, so they can't share a "
                "factor; give them different letters in --symmetry"
            )
    return labels
