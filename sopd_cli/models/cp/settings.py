"""The options of a CP decomposition."""

from dataclasses import dataclass, field

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import UsageError
from sopd_cli.models.settings import MAX_RANK, Settings, require_count, require_nonnegative

BOUNDED_METHODS = ("auto", "als", "lbfgs")
ORTHOGONAL_METHODS = ("auto", "lbfgs", "ncg", "gauss-newton")


@dataclass(frozen=True, kw_only=True)
class CpSettings(Settings):
    model = "cp"
    scales = True
    methods = ("auto", "pcls", "pcls-power", "als", "lbfgs", "ncg", "gauss-newton")

    rank: int | tuple[int, ...] | str  # one rank, several to choose from, or "auto"
    ridge: float = 0.0
    nonnegative: str = ""  # letters
    orthogonal: str = ""  # letters
    basis: dict[str, Array] = field(default_factory=dict)  # design matrices by letter
    basis_labels: dict[str, list[str]] = field(default_factory=dict)  # of their rows, where named

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranks(self.rank, self)
        require_nonnegative("--ridge", self.ridge)
        if not isinstance(self.nonnegative, str) or not isinstance(self.orthogonal, str):
            raise UsageError("--nonnegative and --orthogonal take letters, such as 'k' or 'ijk'")
        designs = {letter: _design(letter, own) for letter, own in self.basis.items()}
        object.__setattr__(self, "basis", designs)
        self._check_constraints()

    @property
    def in_lockstep(self) -> bool:
        return not (self.nonnegative or self.orthogonal or self.basis or self.ignore_diagonal)

    def _check_constraints(self) -> None:
        for letters, kind, methods in (
            (self.nonnegative, "non-negative", BOUNDED_METHODS),
            (self.orthogonal, "orthogonal", ORTHOGONAL_METHODS),
        ):
            if letters and self.method not in methods:
                raise UsageError(
                    f"{self.method} can't keep a factor {kind}; "
                    f"choose --method from {', '.join(methods)}"
                )
        if self.ridge and self.method.startswith("pcls"):
            raise UsageError(f"{self.method} doesn't minimise a penalty; use --method auto")
        if self.orthogonal and self.nonnegative:
            raise UsageError("--orthogonal and --nonnegative can't be combined; drop one of them")
        if both := set(self.basis) & set(self.nonnegative):
            raise UsageError(
                f"factor '{min(both)}' can't have both --basis and --nonnegative; drop one"
            )


def check_ranks(rank: int | tuple[int, ...] | str, settings: Settings) -> None:
    if isinstance(rank, tuple) and not rank:
        raise UsageError("--rank names no rank; give one such as 5, a range or auto")
    if rank != "auto":
        for own in rank if isinstance(rank, tuple) else (rank,):
            require_count("--rank", own, 1, MAX_RANK)
    if isinstance(rank, tuple | str) and (settings.each or not isinstance(settings.init, str)):
        option = "--each" if settings.each else "--init with a result"
        raise UsageError(f"{option} needs a single rank; choose one first, without it")


def _design(letter: str, matrix: Array) -> Array:
    """A basis as a matrix of floats, which a single column need not be."""
    design = np.asarray(matrix)
    if design.dtype.kind not in "biuf" or design.ndim not in (1, 2):
        raise UsageError(
            f"the basis of '{letter}' is no matrix of real numbers; give one row per index"
        )
    if not np.isfinite(design).all() or not design.any():
        raise UsageError(
            f"the basis of '{letter}' is all zeros or has NaN or Inf; give finite columns"
        )
    return design.reshape(len(design), -1).astype(float)
