"""A sampled cumulant whose samples are on the card, or pass through it if they are too many."""

from collections.abc import Iterator

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.tensors.device import Card
from sopd_cli.tensors.sampled import SampledCumulant, third_moments

BLOCK_ENTRIES = 1 << 23


class CardCumulant(SampledCumulant):
    def __init__(self, tensor: SampledCumulant, card: Card) -> None:
        super().__init__(tensor.recording, tensor.matrix, tensor.spread)
        self.card = card
        self.kept = list(self._upload()) if card.holds(self.recording.samples.size) else None

    def thinned(self, count: int, random: np.random.Generator) -> SampledCumulant:
        part = super().thinned(count, random)
        return self if part is self else CardCumulant(part, self.card)

    def _moments(self, filters: Array, runs: tuple[slice, ...]) -> Array:
        blocks = self.kept or self._upload()
        return self.card.get(third_moments(self.card.put(filters), runs, blocks))

    def _upload(self) -> Iterator[Array]:
        length, channels = self.recording.samples.shape
        step = max(BLOCK_ENTRIES // channels, 1)
        for start in range(0, length, step):
            yield self.card.put(self.recording.centred(slice(start, start + step)))
