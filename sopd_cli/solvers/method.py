"""What the loop asks of an iterative method: a first state and one step."""

from abc import ABC, abstractmethod
from math import inf
from typing import Any, NamedTuple, Protocol, Self

from sopd_cli.algebra.arrays import Array, Factors, repeated


class Stack(Protocol):
    """What a method works on: an objective, or a bare tensor."""

    def select(self, members: Array) -> Self: ...


class Standing(Protocol):
    """An objective's evaluation of the current models."""

    @property
    def error(self) -> Array:
        """The relative error."""

    @property
    def loss(self) -> Array:
        """What the method minimises, on the error's scale. Without a penalty it is the error."""


class State[At: Standing](NamedTuple):
    """A nest of named tuples and dicts of arrays, each with a leading axis of fits."""

    at: At
    gain: Array  # the relative change in loss that the method still expects from a step
    memory: Any = ()  # the method's own

    @property
    def error(self) -> Array:
        return self.at.error

    @property
    def loss(self) -> Array:
        return self.at.loss


def first_state[At: Standing](at: At, memory: Any = ()) -> State[At]:
    return State(at, repeated(inf, len(at.loss)), memory)


class Method[At: Standing](ABC):
    name: str  # of the stage in the log

    @abstractmethod
    def start(self, objective: Any, factors: Factors) -> State[At]:
        """The first state, whose gain is infinite unless it is known to be optimal."""

    @abstractmethod
    def step(self, objective: Any, state: State[At]) -> State[At]:
        """Advance every fit. It may reuse the old state's arrays."""

    @abstractmethod
    def solution(self, objective: Any, state: State[At]) -> Factors:
        """The model as named arrays, from which any method of that model can start."""

    def diverging(self, objective: Any, state: State[At]) -> Array | None:
        """Which fits chase an optimum that doesn't exist, where the model can tell."""
        return None
