"""Data made ready for a model: the tensor, its symmetry and its labels."""

from typing import NamedTuple

import numpy as np

from sopd_cli.algebra.arrays import Array, Factors
from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models import triangles
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.asymmetry import LacksSymmetry, settle_symmetry
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.diagonal import diagonal_warnings, find_diagonals
from sopd_cli.tensors.labels import label_order
from sopd_cli.tensors.opening import open_tensor


class Problem(NamedTuple):
    tensor: Tensor  # has the symmetry; this is what solvers see
    given: Tensor  # before any symmetrising; errors are reported against this
    symmetry: Symmetry
    labels: dict[str, list[str]]  # by letter
    warnings: list[str]
    # By letter, the rows of slices in which nothing is observed. None if the tensor has no gaps.
    unobserved: dict[str, Array] | None = None
    bases: Factors | None = None  # with gaps: orthonormal rows whose spans confine these factors
    centred: str = ""  # letters along which the entries add up to zero by construction

    @property
    def observed_sizes(self) -> dict[str, int]:
        """By letter, the slices that hold something."""
        sizes, empty = self.symmetry.sizes(self.tensor.shape), self.unobserved or {}
        return {letter: size - len(empty.get(letter, ())) for letter, size in sizes.items()}

    def blank_unobserved(self, factors: Factors) -> Factors:
        """(size, rank) factors with NaN in the rows of which the data says nothing."""
        for letter, rows in (self.unobserved or {}).items():
            factors[letter][rows] = np.nan
        return factors


def prepare(data: Data, settings: Settings, *, doubt_diagonal: bool = True) -> Problem:
    """`doubt_diagonal` asks for a warning where a constant diagonal is fitted."""
    if settings.symmetrize:
        data = triangles.with_whole_matrices(data, settings)
    diagonals = find_diagonals(data, settings.symmetry) if settings.ignore_diagonal else ()
    given = open_tensor(data, each=settings.each, diagonals=diagonals)
    try:
        symmetry, tensor = settle_symmetry(given, settings.symmetry, settings.symmetrize)
    except LacksSymmetry as error:
        if triangles.are_lone(data, settings):
            raise SopdError(f"{error.finding}, as {triangles.cause_and_remedy(data)}") from None
        raise
    problem = _described(data, tensor, given, symmetry, diagonals, settings.each, doubt_diagonal)
    if settings.symmetry is None and not symmetry.shared and not given.streamed:
        problem.warnings.extend(triangles.doubts(data, settings.each))
    if not given.has_gaps:
        return problem
    from sopd_cli.models.gaps import account_for_gaps

    if given.coverage > 0.5 and triangles.are_lone(data, settings):  # with their diagonals
        problem.warnings.append(triangles.HALF_WEIGHT)
    return account_for_gaps(problem, is_measured=settings.symmetry is None)


def prepare_directed(
    data: Data, symmetry: Symmetry, ignore_diagonal: bool, *, doubt_diagonal: bool = True
) -> Problem:
    """The data as it is: modes with one letter share a factor, but nothing is symmetrised."""
    diagonals = tuple(symmetry.modes[letter] for letter in symmetry.shared if ignore_diagonal)
    tensor = open_tensor(data, diagonals=diagonals)
    problem = _described(data, tensor, tensor, symmetry, diagonals, False, doubt_diagonal)
    if not tensor.has_gaps:
        return problem
    from sopd_cli.models.gaps import name_unobserved

    return name_unobserved(problem)


def _described(
    data: Data,
    tensor: Tensor,
    given: Tensor,
    symmetry: Symmetry,
    ignored: tuple,
    each: bool,
    doubt_diagonal: bool,
) -> Problem:
    """With its labels, and warnings about the data and the `ignored` diagonals."""
    warnings = list(data.warnings)
    if not each and given.norms[0] and (ignored or doubt_diagonal):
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
