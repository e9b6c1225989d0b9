"""Data made ready for a model: the tensor, its symmetry and its labels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import MODE_NAMES, Symmetry, equal_pairs, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.asymmetry import LacksSymmetry, settle_symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.diagonal import diagonal_warnings, find_diagonals
from sopd_cli.tensors.labels import meaning
from sopd_cli.tensors.opening import check_entries, open_tensor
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


class Problem(NamedTuple):
    tensor: Tensor  # has the symmetry; this is what solvers see
    given: Tensor  # before any symmetrising; errors are reported against this
    symmetry: Symmetry
    labels: dict[str, list[str]]  # by letter
    warnings: list[str]
    # By letter, the rows of slices in which nothing is observed. None if the tensor has no gaps.
    unobserved: dict[str, Array] | None = None
    bases: Factors | None = None  # with gaps: orthonormal rows whose spans confine these factors

    def blank_unobserved(self, factors: Factors) -> Factors:
        """(size, rank) factors with NaN in the rows of which the data says nothing."""
        for letter, rows in (self.unobserved or {}).items():
            factors[letter][rows] = np.nan
        return factors


def prepare(data: Data, settings: Settings) -> Problem:
    if settings.symmetrize:
        data = with_whole_matrices(data, settings)
    diagonals = find_diagonals(data, settings.symmetry) if settings.ignore_diagonal else ()
    given = open_tensor(data, each=settings.each, diagonals=diagonals)
    try:
        symmetry, tensor = settle_symmetry(given, settings.symmetry, settings.symmetrize)
    except LacksSymmetry as error:
        if not _has_triangles(data, settings):
            raise
        remedy = "add --symmetrize to copy it to the other"
        if isinstance(data.entries, StoredArray):
            remedy = "save whole matrices, or fit the tensor in memory with --symmetrize"
        cause = "its matrices hold one triangle only"
        raise SopdError(f"{error.finding}, as {cause}; if they are symmetric, {remedy}") from None
    problem = _described(data, tensor, given, symmetry, diagonals, settings.each)
    if settings.symmetry is None and not symmetry.shared and not given.streamed:
        problem.warnings.extend(_triangle_doubts(data, settings.each))
    if not given.has_gaps:
        return problem
    from sopd_cli.models.gaps import account_for_gaps

    if given.coverage > 0.5 and _has_triangles(data, settings):  # with their diagonals
        problem.warnings.append(HALF_WEIGHT)
    return account_for_gaps(problem, is_measured=settings.symmetry is None)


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


def _triangle_doubts(data: Data, each: bool) -> list[str]:
    """Without a stated symmetry they may be an acyclic graph's, and are left as they are."""
    shape = data.entries.shape[each:]
    for first, second in equal_pairs(shape):
        if triangles(data, (first + each, second + each), each).any():
            spec = MODE_NAMES[: len(shape)].replace(MODE_NAMES[second], MODE_NAMES[first])
            return [
                "The matrices hold one triangle only, and the zeros in the other were fitted too. "
                f"If they are symmetric, give --symmetry {spec} --symmetrize."
            ]
    return []


def _has_triangles(data: Data, settings: Settings) -> bool:
    return any(triangles(data, pair, settings.each).any() for pair in _tied_pairs(data, settings))


def _tied_pairs(data: Data, settings: Settings) -> list[Pair]:
    """The axes of each letter that the stated symmetry has twice."""
    if settings.symmetry is None:
        return []
    symmetry, each = parse_symmetry(settings.symmetry), settings.each
    check_entries(data.entries, each)
    symmetry.sizes(data.entries.shape[each:])
    return [(own[0] + each, own[1] + each) for own in symmetry.modes.values() if len(own) == 2]


def prepare_directed(data: Data, symmetry: Symmetry, ignore_diagonal: bool) -> Problem:
    """The data as it is: modes with one letter share a factor, but nothing is symmetrised."""
    diagonals = tuple(symmetry.modes[letter] for letter in symmetry.shared if ignore_diagonal)
    tensor = open_tensor(data, diagonals=diagonals)
    problem = _described(data, tensor, tensor, symmetry, diagonals, each=False)
    if not tensor.has_gaps:
        return problem
    from sopd_cli.models.gaps import name_unobserved

    return name_unobserved(problem)


def _described(
    data: Data, tensor: Tensor, given: Tensor, symmetry: Symmetry, ignored: tuple, each: bool
) -> Problem:
    """With its labels, and warnings about the data and the `ignored` diagonals."""
    warnings = list(data.warnings)
    if not each and given.norms[0]:
        warnings += diagonal_warnings(data, symmetry, ignored)
    return Problem(tensor, given, symmetry, labels_by_letter(data, symmetry, each), warnings)


def checked_letters(option: str, choice: str, symmetry: Symmetry) -> str:
    """The distinct letters that an option names, with or without commas."""
    letters = "".join(dict.fromkeys(choice.replace(",", "")))
    for letter in letters:
        if letter not in symmetry.letters:
            raise SopdError(
                f"{option} names {letter!r}, which is not in the symmetry '{symmetry.spec}'; "
                "give letters of that spec, or state --symmetry"
            )
    return letters


def labels_by_letter(data: Data, symmetry: Symmetry, each: bool = False) -> dict[str, list[str]]:
    """A letter's later modes may have wholly other names, as R puts an X before a number."""
    labels: dict[str, list[str]] = {}
    for mode, letter in enumerate(symmetry.spec, start=each):
        names = data.labels.get(mode)
        if names is None or labels.setdefault(letter, names) == names:
            continue
        is_respelled = label_order(names, labels[letter]) == list(range(len(names)))
        if not is_respelled and not set(names).isdisjoint(labels[letter]):
            raise SopdError(
                f"the modes of letter '{letter}' carry different labels, so they can't share a "
                "factor; put them in one order, or give them different letters in --symmetry"
            )
    return labels


def label_places(given: list[str], known: list[str]) -> list[int]:
    """Where each label is among the known ones, if need be in another spelling, or else −1."""
    exact = {label: place for place, label in enumerate(known)}
    alike: dict[float | str, int] = {}
    for place, key in enumerate(map(meaning, known)):
        alike[key] = -1 if key in alike else place  # a third spelling could mean either
    return [exact.get(label, alike.get(meaning(label), -1)) for label in given]


def label_order(given: list[str], known: list[str]) -> list[int] | None:
    """The same, if both lists name the same rows. A repeated label must keep its places."""
    rows = list(range(len(known)))
    if given == known:
        return rows
    if sorted(order := label_places(given, known)) == rows:
        return order
    return rows if [*map(meaning, given)] == [*map(meaning, known)] else None
