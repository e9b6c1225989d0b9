"""An earlier result as the start of a fit (`--init RESULT`). Its spec may tie fewer modes."""

import numpy as np

from sopd_cli.algebra.arrays import Factors
from sopd_cli.algebra.symmetry import Symmetry, format_shape
from sopd_cli.errors import SopdError
from sopd_cli.models.result import Result
from sopd_cli.tensors.base import Tensor


def check_init(
    result: Result, tensor: Tensor, rank: int | tuple[int, ...], kind: str, is_kind: bool
) -> None:
    """Refuse a result that isn't of this `kind` of model, with this rank and the tensor's shape."""
    if not is_kind or (result.rank, tuple(result.shape)) != (rank, tensor.shape):
        raise SopdError(
            f"--init is a {result.model} model of rank {result.rank} and shape "
            f"{format_shape(result.shape)}; give a {kind} model of rank {rank} and shape "
            f"{format_shape(tensor.shape)}"
        )
    if (count := np.size(result.status)) not in (1, tensor.count):
        raise SopdError(f"--init holds {count} models; give one, or one per tensor")


def init_rows(result: Result, symmetry: Symmetry, count: int) -> Factors:
    """Its factors by this symmetry's letters, as (count, rank, size), with zeros for NaN."""
    rows = {}
    for letter, modes in symmetry.modes.items():
        columns = result.factors[result.symmetry[modes[0]]]
        rows[letter] = np.nan_to_num(np.broadcast_to(columns, (count, *columns.shape[-2:])).mT)
    return rows
