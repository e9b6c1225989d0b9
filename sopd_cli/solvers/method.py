"""What the loop asks of an iterative method: a first state and one step."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, Self, TypeVar

from sopd_cli.algebra.arrays import Array, Factors


class Stack(Protocol):
    """What a method works on: an objective, or a bare tensor."""

    def select(self, members: Array) -> Self: ...


class Standing(Protocol):
    """A state is a nest of named tuples and dicts of arrays, each with a leading axis of fits."""

    @property
    def error(self) -> Array:
        """The relative error."""

    @property
    def loss(self) -> Array:
        """What the method minimises, on the error's scale. Without a penalty it is the error."""

    @property
    def gain(self) -> Array:
        """The relative change in loss that the method still expects from a step."""


State = TypeVar("State", bound=Standing)


class Method(ABC, Generic[State]):
    name: str  # of the stage in the log

    @abstractmethod
    def start(self, objective: Any, factors: Factors) -> State:
        """The first state, whose gain is infinite unless it is known to be optimal."""

    @abstractmethod
    def step(self, objective: Any, state: State) -> State:
        """Advance every fit. It may reuse the old state's arrays."""

    @abstractmethod
    def solution(self, objective: Any, state: State) -> Factors:
        """The model as named arrays, from which any method of that model can start."""

    def diverging(self, objective: Any, state: State) -> Array | None:
        """Which fits chase an optimum that doesn't exist, where the model can tell."""
        return None
