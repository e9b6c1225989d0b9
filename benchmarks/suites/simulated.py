"""Large tensors that no CP model fits exactly, simulated as measured ones arise."""

from functools import partial

import numpy as np

import sopd_cli
from benchmarks.cp_cases import cp_race
from benchmarks.race import Race, race_suite

SAMPLES = 300


def correlations(regions: int, subjects: int, sources: int) -> np.ndarray:
    """Each subject has its own version of every source's map, and a recording of finite length."""
    random = np.random.default_rng(regions)
    maps = random.normal(size=(sources, regions)) * (random.random((sources, regions)) < 0.2) + 0.15
    matrices = []
    for _ in range(subjects):
        strengths = random.lognormal(0, 0.4, sources) / np.arange(1, sources + 1) ** 0.6
        signals = random.normal(size=(SAMPLES, sources)) * strengths
        recording = signals @ random.normal(maps, 0.25) + random.normal(0, 0.7, (SAMPLES, regions))
        matrices.append(np.corrcoef(recording.T))
    return np.stack(matrices, axis=-1)


def spike_counts(neurons: int, bins: int, trials: int, assemblies: int) -> np.ndarray:
    """Poisson counts from bursts whose time shifts from trial to trial."""
    random, times = np.random.default_rng(neurons), np.linspace(0, 1, bins)
    members = random.gamma(0.5, 1, (neurons, assemblies))
    peaks, widths = random.uniform([[0], [0.03]], [[1], [0.2]], (2, assemblies))[..., None]
    counts = []
    for gains in random.gamma(2, 0.5, (trials, assemblies)):
        bursts = np.exp(-(((times - peaks - random.normal(0, 0.03)) / widths) ** 2))
        counts.append(random.poisson(0.1 + members * gains @ bursts))
    return np.stack(counts, axis=-1).astype(float)


def contacts(actors: int, layers: int, groups: int) -> np.ndarray:
    """Poisson counts within groups and at large, among actors of very unequal degree."""
    random = np.random.default_rng(actors)
    degrees = random.pareto(2.5, actors) + 1
    belongs = random.integers(groups, size=actors) == np.arange(groups)[:, None]
    members = degrees * np.vstack([belongs, np.full(actors, 0.2)])
    activity = random.gamma(1, 0.1, (groups + 1, layers))
    counts = random.poisson(np.einsum("ri,rj,rk->ijk", members, members, activity, optimize=True))
    return (counts + counts.swapaxes(0, 1)).astype(float)


def prepare(case: tuple) -> Race:
    make, rank = case
    tensor = make()
    searches = (sopd_cli.decompose(tensor, rank=rank, seed=seed) for seed in range(1, 4))
    return cp_race(tensor, rank, 1.0001 * min(result.relative_error for result in searches))


CASES = {
    "correlations 90×90×240, rank 8": (partial(correlations, 90, 240, 20), 8),
    "correlations 160×160×200, rank 15": (partial(correlations, 160, 200, 30), 15),
    "spike counts 150×80×250, rank 8": (partial(spike_counts, 150, 80, 250, 12), 8),
    "spike counts 300×120×160, rank 16": (partial(spike_counts, 300, 120, 160, 14), 16),
    "contacts 350×350×30, rank 6": (partial(contacts, 350, 30, 9), 6),
    "contacts 260×260×50, rank 12": (partial(contacts, 260, 50, 11), 12),
}
SUITE = race_suite(CASES, prepare)
