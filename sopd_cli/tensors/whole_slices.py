"""A cheaper tensor with nearly the optima of a dense one that has few gaps."""

import numpy as np

from sopd_cli.algebra.batched import dominant_rows
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.incomplete import MaskedTensor


def shortened(tensor: MaskedTensor, mode: int, count: int) -> MaskedTensor | None:
    """With a mode's complete slices compressed to `count`, if that at least halves the mode."""
    entries = np.moveaxis(tensor.given.entries[0], mode, 0)
    observed = np.moveaxis(tensor.observed, mode, 0)
    is_whole = tensor.mask.slice_counts(mode) == entries[0].size
    if is_whole.sum() - count < len(entries) / 2:
        return None
    slices = entries[is_whole].reshape(1, -1, entries[0].size)
    mixtures = (dominant_rows(slices, count) @ slices).reshape(-1, *entries.shape[1:])
    entries = np.concatenate([entries[~is_whole], mixtures])
    observed = np.concatenate([observed[~is_whole], np.ones(mixtures.shape, bool)])
    entries, observed = (np.moveaxis(own, 0, mode).copy() for own in (entries, observed))
    return MaskedTensor(DenseTensor(entries[None]), observed)
