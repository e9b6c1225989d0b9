"""Where a fit's passes run, who hears of them, and what they have cost."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sopd_cli.machine import array_room, memory_limit, require_total
from sopd_cli.monitor import Monitor

if TYPE_CHECKING:
    from sopd_cli.tensors.cluster import Cluster
    from sopd_cli.tensors.device import Card


@dataclass
class Site:
    max_memory: int | None = None
    card: Card | None = None
    cluster: Cluster | None = None
    monitor: Monitor = field(default_factory=Monitor)
    held: int = 0  # bytes of an earlier form of the data, which stays in memory
    passes: int = 0  # over a tensor that is streamed

    @property
    def room(self) -> int:
        return array_room(self.max_memory)

    def require(self, needed: int, what: str) -> None:
        """Refuse arrays that would take the process past its limit."""
        limit = min(self.max_memory or memory_limit(), memory_limit())
        require_total(needed, limit - self.room, what, self.max_memory)

    def details(self) -> dict[str, Any]:
        """What a result records."""
        details: dict[str, Any] = {"passes": self.passes} if self.passes else {}
        if self.cluster is not None:
            details |= self.cluster.details()
        if self.card is not None:
            details["device"] = self.card.name
        return details
