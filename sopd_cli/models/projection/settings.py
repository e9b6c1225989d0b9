"""The options of a projection."""

from dataclasses import dataclass

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import UsageError
from sopd_cli.models.projection.scores import SCORERS
from sopd_cli.models.result import Result
from sopd_cli.models.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ProjectionSettings(Settings):
    model = "projection"
    methods = ("auto",)
    scales = True
    measures_symmetry = False

    fitted: Result
    free: str | None = None  # by default the model's only unshared letter

    def __post_init__(self) -> None:
        super().__post_init__()
        fitted = self.fitted
        if fitted.model not in SCORERS or fitted.each:
            kind = "one model per tensor" if fitted.each else f"a {fitted.model}"
            raise UsageError(f"RESULT holds {kind}; give one model of {', '.join(SCORERS)}")
        unshared = parse_symmetry(fitted.symmetry).unshared
        if not unshared:
            raise UsageError(
                f"every factor of '{fitted.symmetry}' is shared, so no mode can take new slices; "
                "fit the new data with --init RESULT instead"
            )
        if self.free is None and len(unshared) == 1:
            object.__setattr__(self, "free", unshared[0])
        if self.free not in unshared:
            raise UsageError(
                f"--free must name the mode of the new slices, a letter that occurs once in "
                f"'{fitted.symmetry}'; give {' or '.join(unshared)}"
            )

    @property
    def streams(self) -> bool:
        """INDSCAL converts its data in memory, and an ignored diagonal makes gaps."""
        has_gaps = self.fitted.options.get("ignore_diagonal")
        return super().streams and self.fitted.model != "indscal" and not has_gaps
