"""An input as it was read, before a model decides how to hold it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.machine import Budget
from sopd_cli.tensors.site import Site


@dataclass
class Data:
    """What every reader returns and every model accepts.

    `entries` is one of three things, each with `shape`, `ndim` and `dtype`:

    - a NumPy array of any real dtype, byte order and memory order, where NaN marks a gap;
    - a `scipy.sparse.coo_array` of any order, without repeated coordinates;
    - a `tensors.stored.StoredArray`, which stays in its file and is read by blocks.
    """

    entries: Any
    observed: Array | None = None  # false where an entry is to be ignored
    is_list: bool = False  # read as coordinates and values, even if they are now held as an array
    unlisted_missing: bool = False  # what a list leaves out is gaps, not zeros
    is_joined: bool = False  # the last mode counts the inputs of --join
    has_uneven_sums: bool = False  # whether a list repeats some entries more often than others
    labels: dict[int, list[str]] = field(default_factory=dict)  # by mode
    notes: dict[str, Any] = field(default_factory=dict)  # such as a recording's "sample_rate"
    warnings: list[str] = field(default_factory=list)
    chunks: tuple[int, ...] | None = None  # of the file, on which a fingerprint depends
    site: Site = field(default_factory=Site)

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.entries, "coords")  # asking SciPy would import it

    def budget(self) -> Budget:
        """A new one, which holds the entries and the mask. They must be in memory."""
        arrays = [self.entries.data, *self.entries.coords] if self.is_sparse else [self.entries]
        held = sum(own.nbytes for own in (*arrays, self.observed) if own is not None)
        return Budget(self.site.max_memory, self.site.held + held)

    def members(self, places: Array | int) -> Data:
        """Some tensors of a stack, or one, with their part of the mask."""
        if self.observed is None:
            return Data(self.entries[places])
        observed = np.broadcast_to(self.observed, self.entries.shape)
        return Data(self.entries[places], observed[places])

    def member(self, place: int, limit: int | None) -> Data:
        """One tensor of a stack, with what the others leave of the limit."""
        data = self.members(place)
        data.site = Site(limit, held=self.budget().held - data.budget().held)
        return data

    def expanded(self) -> Array:
        """Sparse entries as a full array, with NaN for the unlisted ones where those are gaps."""
        values = np.full(self.entries.shape, np.nan if self.unlisted_missing else 0.0)
        values[self.entries.coords] = self.entries.data
        return values
