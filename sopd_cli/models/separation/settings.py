"""The options of a source separation, and of the statistic that it decomposes."""

from dataclasses import dataclass

from sopd_cli.errors import UsageError
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.settings import MAX_RANK, Settings, require_count

MAX_SLICES = 100_000


@dataclass(frozen=True, kw_only=True)
class SignalOptions:
    """How a recording becomes a tensor."""

    lags: tuple[int, ...] | None = None
    windows: int | None = None
    pca: int | None = None  # how many principal components whitening keeps
    time_axis: int | None = None  # by default the longer axis

    def __post_init__(self) -> None:
        if self.lags is not None:
            if self.windows is not None:
                raise UsageError("--lags and --windows ask for different tensors; give one")
            require_count("the number of --lags", len(self.lags), 1, MAX_SLICES)
            for lag in self.lags:
                require_count("a lag", lag, 0)
        if self.windows is not None:
            require_count("--windows", self.windows, 2, MAX_SLICES)
        if self.pca is not None:
            require_count("--pca", self.pca, 1)
        if self.time_axis is not None:
            require_count("--time-axis", self.time_axis, 0, 1)

    @property
    def statistic(self) -> str:
        return "lags" if self.lags else "windows" if self.windows else "cumulant"


@dataclass(frozen=True, kw_only=True)
class SeparationSettings(SignalOptions, Settings):
    model = "separation"
    methods = CpSettings.methods
    measures_symmetry = False
    uses_card = True

    tol: float = 1e-6  # turns a source by far less than sampling noise does
    sources: int | None = None  # by default one per independent channel

    def __post_init__(self) -> None:
        Settings.__post_init__(self)
        SignalOptions.__post_init__(self)
        for name in ("symmetry", "symmetrize", "ignore_diagonal", "each", "target_error"):
            if getattr(self, name) is not getattr(Settings, name):
                raise UsageError(f"--{name.replace('_', '-')} doesn't apply to separate; drop it")
        if self.sources is not None:
            require_count("--sources", self.sources, 1, MAX_RANK)
            if self.sources > (self.pca or MAX_RANK):
                raise UsageError(f"--pca {self.pca} leaves too few for --sources; raise --pca")
        if self.lags is not None and not any(self.lags):
            raise UsageError("lag 0 alone can't separate sources; give lags such as --lags 12")
