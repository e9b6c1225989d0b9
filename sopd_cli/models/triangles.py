"""What a fit does and says about matrices that hold one triangle only (`tensors.triangles`)."""

from dataclasses import replace

from sopd_cli.algebra.symmetry import MODE_NAMES, equal_pairs, parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.models.settings import Settings
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import check_entries
from sopd_cli.tensors.stored import StoredArray
from sopd_cli.tensors.triangles import Modes, completed, is_one_way, starts_full, triangles

COMPLETED = "Some matrices held one triangle only, which was copied to the other."
HALVED = (
    "The list gives each pair one way only, so --symmetrize averaged it with zero. If the pairs "
    "are undirected, give --mirror, which keeps their values."
)
HALF_WEIGHT = (
    "Where only one triangle is observed, its pairs weigh half as much as in a whole matrix. Add "
    "--symmetrize to complete it."
)


def with_whole_matrices(data: Data, settings: Settings) -> Data:
    """The data with any lone triangles of the stated symmetry copied across."""
    for group in _tied_modes(data, settings):
        if found := triangles(data, group, settings.each):
            if isinstance(data.entries, StoredArray):
                raise SopdError(
                    f"--symmetrize would halve this streamed tensor, as {cause_and_remedy(data)}"
                )
            data, warning = completed(data, group, found), COMPLETED
        elif data.is_list and data.observed is None and is_one_way(data, group[:2]):
            warning = HALVED
        else:
            continue
        if warning not in data.warnings and not settings.each:
            data = replace(data, warnings=[*data.warnings, warning])
    return data


def doubts(data: Data, each: bool) -> list[str]:
    """Without a stated symmetry they may be an acyclic graph's, and are left as they are."""
    shape = data.entries.shape[each:]
    for first, second in equal_pairs(shape):
        pair = first + each, second + each
        if not starts_full(data, pair) and triangles(data, pair, each):
            spec = MODE_NAMES[: len(shape)].replace(MODE_NAMES[second], MODE_NAMES[first])
            return [
                "The matrices hold one triangle only, and the zeros in the other were fitted too. "
                f"If they are symmetric, give --symmetry {spec} --symmetrize."
            ]
    return []


def cause_and_remedy(data: Data) -> str:
    remedy = "add --symmetrize to copy it to the other"
    if isinstance(data.entries, StoredArray):
        remedy = "save whole matrices, or use --symmetrize in main memory (see --max-memory)"
    return f"its matrices hold one triangle only; if they are symmetric, {remedy}"


def are_lone(data: Data, settings: Settings) -> bool:
    """Whether any matrix of the stated symmetry holds one triangle only."""
    return any(triangles(data, group, settings.each) for group in _tied_modes(data, settings))


def _tied_modes(data: Data, settings: Settings) -> list[Modes]:
    """The axes of each letter that the stated symmetry repeats."""
    if settings.symmetry is None:
        return []
    symmetry, each = parse_symmetry(settings.symmetry), settings.each
    check_entries(data.entries, each)
    symmetry.sizes(data.entries.shape[each:])
    return [tuple(mode + each for mode in symmetry.modes[letter]) for letter in symmetry.shared]
