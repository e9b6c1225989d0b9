"""Opening a tensor that can't simply be held in memory as float64, or that is wanted elsewhere."""

import numpy as np

from sopd_cli.errors import SopdError
from sopd_cli.machine import format_bytes
from sopd_cli.tensors.base import Tensor
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import SAFE_SQUARES, unit_for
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


def _surveyed(tensor: BlockedTensor, instead: Tally | None = None) -> BlockedTensor:
    if not SAFE_SQUARES[0] < tensor.survey(instead) < SAFE_SQUARES[1]:
        (peak,) = tensor.run(Peak())
        if peak[0]:
            tensor.rescale(float(unit_for(peak)[0]))
            tensor.survey(instead)
    return tensor
