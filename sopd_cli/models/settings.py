"""What a user asks of a fit. Each model extends `Settings` with its own fields."""

import math
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import UsageError
from sopd_cli.models.result import Result

INITS = ("auto", "algebraic", "svd", "random")
MAX_RANK = 10_000
MAX_STARTS = 100_000
STREAMED_TOL = 1e-6  # a pass over a file that promises less than this doesn't pay
_JSON_TYPES = frozenset((type(None), str, bool, int, float))


class _Unstated(float):
    """A default, which unlike the user's own value may yield to the kind of tensor."""


def native(value: Any) -> Any:
    """Python's own scalar for NumPy's, which overflows and can't be stored among the options."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _make_native(frozen: object) -> None:
    vars(frozen).update({name: native(value) for name, value in vars(frozen).items()})


@dataclass(frozen=True)
class Resources:
    """Where a fit runs. None of these changes which model is asked for."""

    max_memory: int | None = None  # bytes
    device: str = "cpu"
    scheduler: str | None = None

    def __post_init__(self) -> None:
        _make_native(self)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of every model. Building one raises `UsageError` for a wrong value."""

    model: ClassVar[str]  # its module in `models/`, and the result's `model`
    methods: ClassVar[tuple[str, ...]]
    scales: ClassVar[bool] = False  # whether it needs only passes, which any kind of tensor has
    uses_card: ClassVar[bool] = False  # whether it runs on a card, although it doesn't scale
    measures_symmetry: ClassVar[bool] = True  # false where the model itself fixes the spec

    symmetry: str | None = None
    symmetrize: bool = False
    ignore_diagonal: bool = False
    each: bool = False
    method: str = "auto"
    init: str | Result = "auto"
    starts: int | None = None
    seed: int = 0
    tol: float = _Unstated(1e-8)
    target_error: float | None = None
    max_iterations: int = 2000
    resources: Resources = Resources()

    def __post_init__(self) -> None:
        _make_native(self)
        if self.symmetry is not None:
            parse_symmetry(self.symmetry)
        require_choice("--method", self.method, self.methods)
        if not isinstance(self.init, Result):
            require_choice("--init", self.init, INITS)
        if self.starts is not None:
            require_count("--starts", self.starts, 1, MAX_STARTS)
        require_count("--seed", self.seed, 0)
        require_count("--max-iterations", self.max_iterations, 0)
        require_nonnegative("--tol", self.tol)
        if self.target_error is not None:
            require_nonnegative("--target-error", self.target_error)
        self._check_resources()

    @property
    def streams(self) -> bool:
        """Whether the tensor may stay in its file, or go to a cluster or a card."""
        return self.scales and not self.each and not self.ignore_diagonal

    @property
    def in_place(self) -> str:
        """When an input stays in its file, as `ReadOptions` puts it."""
        is_elsewhere = self.resources.scheduler or self.resources.device != "cpu"
        return "never" if not self.streams else "always" if is_elsewhere else "if large"

    @property
    def in_lockstep(self) -> bool:
        """Whether the model's `fit` can advance a whole stack of complete tensors at once."""
        return False

    def when_streamed(self) -> Self:
        return replace(self, tol=STREAMED_TOL) if isinstance(self.tol, _Unstated) else self

    def _check_resources(self) -> None:
        require_choice("--device", self.resources.device, ("cpu", "cuda"))
        if self.resources.max_memory is not None:
            require_nonnegative("--max-memory, in bytes,", self.resources.max_memory)
        if self.resources.device == "cpu":
            return
        if self.resources.scheduler is not None:
            raise UsageError("a Dask cluster computes on its CPUs; drop --device or --scheduler")
        if not (self.streams or self.uses_card):
            obstacle = "--each" if self.each else "--ignore-diagonal" if self.scales else self.model
            raise UsageError(f"{obstacle} runs on the CPU only; drop --device cuda")

    def common(self) -> dict[str, Any]:
        """The fields that every model has, for a fit that runs inside this one."""
        return {common.name: getattr(self, common.name) for common in fields(Settings)}

    def options(self) -> dict[str, Any]:
        """The values that decide the result, as JSON. An array or a result stands as a digest."""
        return {
            name: value if type(value) in _JSON_TYPES else _plain(value)
            for name, value in vars(self).items()
            if name != "resources"
        }

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """What a result was made with, if it is older than an option."""
        return {
            own.name: _plain(
                own.default_factory() if own.default_factory is not MISSING else own.default
            )
            for own in fields(cls)
            if own.name != "resources" and (own.default, own.default_factory) != (MISSING, MISSING)
        }


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{option} can't be {value!r}; choose from {', '.join(choices)}")


def require_count(option: str, value: Any, lowest: int, highest: float = math.inf) -> None:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_whole or not lowest <= value <= highest:
        limits = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise UsageError(f"{option} can't be {value!r}; give a whole number {limits}")


def require_nonnegative(option: str, value: Any) -> None:
    if not isinstance(value, (float, Real)) or not 0 <= float(value) < math.inf:
        raise UsageError(f"{option} can't be {value!r}; give a finite number of 0 or more")


def _plain(value: Any) -> Any:
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, (tuple, list, range)):
        return [*map(_plain, value)]
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Result):
        return _plain(value.factors | value.arrays | {"weights": value.weights})
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    import hashlib

    return "sha256:" + hashlib.sha256(value.tobytes()).hexdigest()
