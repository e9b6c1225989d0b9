"""Which objective serves a tensor."""

from collections.abc import Container

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import WEIGHTS, Objective
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.tensors.base import Tensor


def least_squares(
    tensor: Tensor, symmetry: Symmetry, ridge: float = 0.0, linear: str | None = None
) -> Objective:
    if tensor.is_on_card:
        from sopd_cli.objectives.on_card import CardObjective

        return CardObjective(tensor, symmetry, ridge, linear=linear)
    if not tensor.has_gaps:
        return CompleteObjective(tensor, symmetry, ridge, linear=linear)
    from sopd_cli.objectives.incomplete import IncompleteObjective

    return IncompleteObjective(tensor, symmetry, ridge, linear)


def largest_free(tensor: Tensor, symmetry: Symmetry, confined: Container[str]) -> str:
    """What to eliminate, where a constraint couples the rows of the `confined` factors."""
    free = [letter for letter in symmetry.unshared if letter not in confined]
    return max(free, key=symmetry.sizes(tensor.shape).__getitem__, default=WEIGHTS)
