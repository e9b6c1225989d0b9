"""Opening a tensor that can't simply be held in memory as float64, or that is wanted elsewhere."""

import numpy as np

from sopd_cli.algebra.symmetry import Symmetry
from sopd_cli.errors import SopdError
from sopd_cli.machine import WORKING_FACTOR, format_bytes, memory_limit
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import SAFE_SQUARES, share_budget, unit_for
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.stored import HeldArray, StoredArray
from sopd_cli.tensors.tallies import Gap, Peak, Tally


def open_large(data: Data) -> Tensor:
    """It must be dense and complete."""
    site, entries = data.site, data.entries
    if data.observed is not None or not isinstance(entries, np.ndarray | StoredArray):
        raise SopdError("sparse and masked tensors are fitted on the CPU; drop --device cuda")
    array = HeldArray(entries) if isinstance(entries, np.ndarray) else entries
    try:
        tensor = BlockedTensor(array, site)
        if isinstance(entries, np.ndarray):
            tensor.budget = data.budget()
        if site.card is None or not site.card.holds(array.size):
            return _surveyed(tensor)
        from sopd_cli.tensors.device import Upload

        upload = Upload(site.card, array)
        _surveyed(tensor, upload)
        resident = site.card.tensor(upload.entries, array.is_fortran, tensor.norms)
        resident.units = tensor.units
        return resident
    except Gap as gap:
        if site.card is not None:
            remedy = "drop --device cuda"
        elif site.cluster is not None:
            remedy = "drop --scheduler"
        elif array.in_memory:
            raise  # for `open_tensor`, which then fits the gaps
        else:
            remedy = f"give the job and --max-memory well over {format_bytes(8 * array.size)}"
        raise SopdError(f"{gap}, and gaps are fitted only in main memory; {remedy}") from None


def symmetrized_within_budget(tensor: Tensor, symmetry: Symmetry) -> Tensor:
    """An array whose copy would crowd the memory is symmetrized a block at a time, in each pass."""
    if not tensor.is_array or tensor.count > 1 or tensor.is_on_card:
        return tensor.symmetrized(symmetry)
    budget, size = tensor.budget, 8 * tensor.size
    if budget.spare >= size * max(WORKING_FACTOR, min(len(symmetry.swaps), 2)):
        symmetric = tensor.symmetrized(symmetry)
        budget.held += size
        share_budget(budget, symmetric)
        return symmetric
    site = Site((budget.limit or memory_limit()) - budget.held)
    symmetric = BlockedTensor(HeldArray(tensor.as_stack()[0]), site).symmetrized(symmetry)
    symmetric.budget, symmetric.units = budget, tensor.units
    return symmetric


def _surveyed(tensor: BlockedTensor, instead: Tally | None = None) -> BlockedTensor:
    if not SAFE_SQUARES[0] < tensor.survey(instead) < SAFE_SQUARES[1]:
        (peak,) = tensor.run(Peak())
        if peak[0]:
            tensor.rescale(float(unit_for(peak)[0]))
            tensor.survey(instead)
    return tensor
