"""Which objective serves a tensor."""

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.objectives.base import Objective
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
