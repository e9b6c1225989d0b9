"""The options of a DEDICOM fit."""

from dataclasses import dataclass

from sopd_cli.errors import UsageError
from sopd_cli.models.settings import Settings, require_count
from sopd_cli.models.square import check_layout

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
