"""What a fit does and says about matrices that hold one triangle only (`tensors.triangles`)."""

from dataclasses import replace

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import MODE_NAMES, equal_pairs, parse_symmetry
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries
from sopd_cli.tensors.stored import StoredArray
from sopd_cli.tensors.triangles import Pair, completed, triangles

COMPLETED = "Some matrices held one triangle only, which was copied to the other."
HALVED = (
    "The first matrix seems to hold one triangle only. In a streamed tensor --symmetrize averages "
    "that with the zeros, which halves it; save whole matrices, or fit the tensor in memory."
)
HALF_WEIGHT = (
    "Where only one triangle is observed, its pairs weigh half as much as in a whole matrix. Add "
    "--symmetrize to complete it."
)


def with_whole_matrices(data: Data, settings: Settings) -> Data:
    """The data with any lone triangles of the stated symmetry copied across."""
    for pair in _tied_pairs(data, settings):
        if not (sides := triangles(data, pair, settings.each)).any():
            continue
        if isinstance(data.entries, StoredArray):
            return replace(data, warnings=[*data.warnings, HALVED])
        data = completed(data, pair, sides)
        if COMPLETED not in data.warnings and not settings.each:
            data.warnings = [*data.warnings, COMPLETED]
    return data


def doubts(data: Data, each: bool) -> list[str]:
    """Without a stated symmetry they may be an acyclic graph's, and are left as they are."""
    if isinstance(data.entries, np.ndarray) and _starts_full(data.entries):
        return []
    shape = data.entries.shape[each:]
    for first, second in equal_pairs(shape):
        if triangles(data, (first + each, second + each), each).any():
            spec = MODE_NAMES[: len(shape)].replace(MODE_NAMES[second], MODE_NAMES[first])
            return [
                "The matrices hold one triangle only, and the zeros in the other were fitted too. "
                f"If they are symmetric, give --symmetry {spec} --symmetrize."
            ]
    return []


def _starts_full(entries: Array) -> bool:
    """Whether the first entry has a number next to it in every mode, as no lone triangle has."""
    place = 1
    for size in entries.shape[::-1]:
        if size > 1 and not abs(entries.item(place)) > 0:
            return False
        place *= size
    return True


def cause_and_remedy(data: Data) -> str:
    remedy = "add --symmetrize to copy it to the other"
    if isinstance(data.entries, StoredArray):
        remedy = "save whole matrices, or fit the tensor in memory with --symmetrize"
    return f"its matrices hold one triangle only; if they are symmetric, {remedy}"


def are_lone(data: Data, settings: Settings) -> bool:
    """Whether any matrix of the stated symmetry holds one triangle only."""
    return any(triangles(data, pair, settings.each).any() for pair in _tied_pairs(data, settings))


def _tied_pairs(data: Data, settings: Settings) -> list[Pair]:
    """The axes of each letter that the stated symmetry has twice."""
    if settings.symmetry is None:
        return []
    symmetry, each = parse_symmetry(settings.symmetry), settings.each
    check_entries(data.entries, each)
    symmetry.sizes(data.entries.shape[each:])
    return [(own[0] + each, own[1] + each) for own in symmetry.modes.values() if len(own) == 2]
