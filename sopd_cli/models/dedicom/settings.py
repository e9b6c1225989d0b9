"""The options of a DEDICOM fit."""

from dataclasses import dataclass

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.settings import Settings, require_count
from sopd_cli.models.square import check_layout, find_layout

MAX_RANK = 200  # the core has rank² entries for every slice


@dataclass(frozen=True, kw_only=True)
class DedicomSettings(Settings):
    """`symmetry` says which two modes list the actors. The data need not be symmetric in them."""

    model = "dedicom"
    methods = ("auto", "lbfgs")
    scales = True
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
        check_layout(self.symmetry, "DEDICOM")

    def layout(self, shape: tuple[int, ...]) -> Symmetry:
        """Which modes list the actors, of whom there must be enough for the rank."""
        symmetry = find_layout(self.symmetry, shape, "DEDICOM")
        actors = symmetry.sizes(shape)[symmetry.shared[0]]
        if self.rank > actors:
            raise SopdError(
                f"--rank {self.rank} is above the {actors} actors; give at most {actors}"
            )
        return symmetry
