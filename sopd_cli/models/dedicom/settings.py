"""The options of a DEDICOM fit."""

from dataclasses import dataclass

from sopd_cli.algebra.symmetry import Symmetry, format_shape, parse_symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.settings import Settings, require_count

LAYOUTS = ("ii", "iik", "kii", "iki")  # in order of preference
MAX_RANK = 200  # the core has rank² entries for every slice


@dataclass(frozen=True, kw_only=True)
class DedicomSettings(Settings):
    """`symmetry` says which two modes list the actors. The data need not be symmetric in them."""

    model = "dedicom"
    methods = ("auto", "lbfgs")
    measures_symmetry = False

    rank: int
    nonnegative: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("--rank", self.rank, 1, MAX_RANK)
        if self.symmetrize:
            raise UsageError("DEDICOM models the asymmetry itself; drop --symmetrize")
        if self.init == "algebraic":
            raise UsageError("DEDICOM has no algebraic start; use --init auto")
        if self.symmetry is not None:
            counts = sorted(parse_symmetry(self.symmetry).counts.values())
            if counts not in ([2], [1, 2]):
                raise UsageError(
                    f"DEDICOM needs two modes of actors and at most one more, not '{self.symmetry}'; "
                    f"give one of {', '.join(LAYOUTS)}"
                )

    def layout(self, shape: tuple[int, ...]) -> Symmetry:
        """The stated spec, or the first that suits the shape."""
        specs = [spec for spec in LAYOUTS if _suits(spec, shape)]
        if self.symmetry is None and not specs:
            raise SopdError(
                f"the data has shape {format_shape(shape)}, but DEDICOM needs a square matrix of "
                "relations or a stack of them; list the same actors in rows and columns"
            )
        symmetry = parse_symmetry(self.symmetry or specs[0])
        actors = symmetry.sizes(shape)[symmetry.shared[0]]
        if self.rank > actors:
            raise SopdError(
                f"--rank {self.rank} is above the {actors} actors; give at most {actors}"
            )
        return symmetry


def _suits(spec: str, shape: tuple[int, ...]) -> bool:
    return len(spec) == len(shape) and shape[spec.index("i")] == shape[spec.rindex("i")]
