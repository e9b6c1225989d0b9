"""A fitted model with its history: the same object for every model, in memory and from a file."""

from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.machine import require_memory

MODELS = ("cp", "tucker", "indscal", "dedicom", "separation", "projection")
SCALARS = ("relative_error", "status", "iterations", "seconds", "norm")  # fields of `Result`


@cache
def model_module(name: str) -> ModuleType:
    """The module with a model's `fit(data, settings, monitor, resume)` and `rebuild(result)`."""
    if name not in MODELS:
        raise SopdError(f"the model {name!r} is unknown to this release; upgrade sopd")
    return import_module(f"sopd_cli.models.{name}")


@dataclass(kw_only=True, eq=False, repr=False)
class Record:
    """What a result says of itself, apart from its arrays."""

    model: str
    symmetry: str
    shape: tuple[int, ...]

    # The `SCALARS`: a float, the value of a `Status`, an int and two floats, or arrays of those.
    relative_error: Any
    status: Any
    iterations: Any = 0
    seconds: Any = 0.0
    norm: Any

    method: str = "auto"
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    source_digest: str = ""
    # Further findings as strict JSON, such as "compression_ratio" and "rank_evidence".
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def each(self) -> bool:
        return getattr(self.relative_error, "ndim", 0) == 1


@dataclass(kw_only=True, eq=False, repr=False)
class Result(Record):
    """A model of one tensor, or with `each` of many.

    With `each`, every array gains a leading axis, the `SCALARS` become arrays, and `shape` is that
    of one tensor.
    """

    factors: dict[str, Array]  # by letter: (size, rank)
    weights: Array | None = None

    # Columns iteration, stage, relative_error and seconds, for the winning start.
    convergence: dict[str, Array] = field(default_factory=dict)
    # Columns relative_error, iterations, seconds and status, with a row for every start.
    starts: dict[str, Array] = field(default_factory=dict)

    # The model's own arrays by path, such as "core", and the names of their axes without `each`'s.
    arrays: dict[str, Array] = field(default_factory=dict)
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)  # by letter
    ranks: dict[int, Result] = field(default_factory=dict)  # each model of a rank range
    # The runner's journal by path, in an interrupted result only: numeric arrays of any shape.
    checkpoint: dict[str, Array] = field(default_factory=dict)

    @property
    def rank(self) -> int | tuple[int, ...]:
        """The number of components, or for a Tucker model one number per mode."""
        if "core" in self.arrays:
            return self.arrays["core"].shape[self.each :]
        if self.weights is not None:
            return self.weights.shape[-1]
        return next(iter(self.factors.values())).shape[-1]

    def scores(self, letter: str) -> Array:
        """A letter's rows on the scale that `project` gives new ones: factor × weights for CP."""
        if letter not in set(self.symmetry):
            raise SopdError(f"{letter!r} is no letter of the symmetry '{self.symmetry}'; give one")
        if letter not in self.factors:
            return self.arrays["scales"]
        if self.weights is None:
            return self.factors[letter]
        return self.factors[letter] * self.weights[..., None, :]

    def to_tensor(self) -> Array:
        """The tensor that the model describes, in full."""
        count = len(self.status) if self.each else 1
        require_memory(8 * count * prod(self.shape), "the rebuilt tensor")
        return model_module(self.model).rebuild(self)

    def __repr__(self) -> str:
        names = ("model", "symmetry", "shape", "rank", "status", "relative_error")
        with np.printoptions(threshold=6):  # `each` may have thousands
            return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
