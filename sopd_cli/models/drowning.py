"""When zeros in the gaps may have hidden weak parts of a tensor from a start.

With the share p missing, they are a noise of about p/(1 − p) times the observed energy, spread over
all entries. Its best term explains some three entries' worth per unknown. A model whose direction
isn't well above that may have taken it from the zeros. Where entries are plentiful, a start has
better than zeros (`tensors.refilling`). The remedy for any tensor is a start that grows from the
strongest part down, and seeks each next one in the residual.
"""

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.machine import array_room
from sopd_cli.solvers.exchange import noise_share
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.incomplete import MaskedTensor

GROWING = Stopping(1e-3, None, max_iterations=40)  # for each stage of such a start
SCARCE = 0.5  # the observed share below which zeros are no stand-in for the gaps
AMPLE = 0.1  # of white noise: the most that a model may fit, where next to nothing is observed
COPIES = 6  # of the tensor: itself, its values and mask, and what refilling makes
LOUDER = 5  # in energy
DROWNED = 10  # times the best term of that noise


def is_plentiful(tensor: Tensor, symmetry: Symmetry, rank: int) -> bool:
    return shows_enough(tensor, symmetry, rank) and has_room_to_refill(tensor)


def shows_enough(tensor: Tensor, symmetry: Symmetry, rank: int) -> bool:
    """Whether it is dense, with gaps, and its observed entries show nearly what all would."""
    if not isinstance(tensor, MaskedTensor):
        return False
    shortfall = 1 - tensor.coverage / SCARCE
    return shortfall * rank * noise_share(tensor, symmetry) < AMPLE


def has_room_to_refill(tensor: Tensor) -> bool:
    return 8 * COPIES * tensor.size <= array_room(tensor.budget.limit)


def zeros_outweigh(tensor: Tensor, error: float) -> bool:
    """Whether zeros in the gaps are a far louder noise than a residual, and may hide its terms."""
    return LOUDER * error**2 < 1 - tensor.coverage


def drowned_energy(tensor: Tensor, symmetry: Symmetry) -> float:
    """The share of the tensor up to which a direction may be one that those zeros made."""
    return DROWNED * (1 - tensor.coverage) * noise_share(tensor, symmetry)
