"""The options of an INDSCAL fit."""

from dataclasses import dataclass

from sopd_cli.errors import UsageError
from sopd_cli.models.cp.settings import CpSettings, check_ranks
from sopd_cli.models.settings import Settings
from sopd_cli.models.square import check_layout


@dataclass(frozen=True, kw_only=True)
class IndscalSettings(Settings):
    """`symmetry` says which two modes list the objects."""

    model = "indscal"
    methods = ("auto", "lbfgs")
    measures_symmetry = False

    rank: int | tuple[int, ...] | str  # as for CP
    scalar_products: bool = False  # the data needs no double centring
    squared: bool = False  # the dissimilarities are squared already
    unscaled: bool = False  # subjects keep their own magnitudes

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranks(self.rank, self)
        check_layout(self.symmetry, "INDSCAL")
        if self.scalar_products and self.squared:
            raise UsageError("--squared describes dissimilarities; drop it or --scalar-products")
        self.as_cp()

    def as_cp(self) -> CpSettings:
        """The fit of the scalar products."""
        ignores = self.ignore_diagonal and self.scalar_products
        own: dict = {"symmetry": "iik", "each": False, "ignore_diagonal": ignores}
        return CpSettings(rank=self.rank, nonnegative="k", **self.common() | own)
