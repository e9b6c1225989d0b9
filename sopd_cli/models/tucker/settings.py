"""The options of a Tucker decomposition."""

from dataclasses import dataclass

from sopd_cli.algebra.symmetry import Symmetry, format_shape
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.models.settings import MAX_RANK, Settings, require_count


@dataclass(frozen=True, kw_only=True)
class TuckerSettings(Settings):
    model = "tucker"
    scales = True
    methods = ("auto", "hosvd", "hooi", "als", "newton")

    rank: tuple[int, ...] | None = None  # one per mode, or one for all; None meets `target_error`

    def __post_init__(self) -> None:
        super().__post_init__()
        for rank in self.rank or ():
            require_count("--rank", rank, 1, MAX_RANK)
        if self.init == "algebraic":
            raise UsageError("a Tucker model has no algebraic start; use --init svd, the HOSVD")
        chooses_start = self.init not in ("auto", "svd") or (self.starts or 1) > 1
        if self.method == "hosvd" and chooses_start:
            raise UsageError("hosvd is direct and takes no --init or --starts; use --method auto")
        if self.rank:
            return
        if self.target_error is None:
            raise UsageError("give --rank, such as 3,3,2, or a --target-error to choose it for")
        if self.each:
            raise UsageError("--each needs the same ranks for every tensor; give --rank")
        if chooses_start:
            raise UsageError(
                "the HOSVD chooses ranks and starts the fit; give --rank with --init or --starts"
            )

    @property
    def in_lockstep(self) -> bool:
        return not self.ignore_diagonal

    @property
    def _asked(self) -> str:
        return f"--rank {','.join(map(str, self.rank or ()))}"

    def ranks_for(self, symmetry: Symmetry, shape: tuple[int, ...]) -> dict[str, int]:
        """The stated ranks by letter, checked against the tensor."""
        assert self.rank is not None
        by_mode = self.rank * len(shape) if len(self.rank) == 1 else self.rank
        if len(by_mode) != len(shape):
            raise SopdError(
                f"{self._asked} has {len(by_mode)} numbers, but the tensor has {len(shape)} modes "
                f"(shape {format_shape(shape)}); give one rank per mode, or one for all"
            )
        ranks = dict(zip(symmetry.spec, map(int, by_mode), strict=True))
        for rank, size in zip(by_mode, shape, strict=True):
            if rank > size:
                raise SopdError(
                    f"{self._asked} asks for {rank} vectors in a mode of size {size} (shape "
                    f"{format_shape(shape)}); give no rank above its mode's size"
                )
        for letter, rank in zip(symmetry.spec, by_mode, strict=True):
            if rank != ranks[letter]:
                raise SopdError(
                    f"{self._asked} differs between modes that share a factor in "
                    f"'{symmetry.spec}'; give them one rank, or untie them with --symmetry "
                    f"{symmetry.untied().spec}"
                )
        return ranks
