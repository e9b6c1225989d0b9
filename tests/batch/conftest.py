import time
from pathlib import Path

import numpy as np
import pytest

import sopd_cli


@pytest.fixture
def plant(sopd):
    """Writes a small tensor under each name."""

    def plant(*names, symmetry="iik", shape=(5, 5, 4), rank=2, noise=0.0):
        for seed, name in enumerate(names):
            tensor, _ = sopd_cli.generate(symmetry, shape, rank, noise=noise, seed=seed)
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            np.save(name, tensor)

    return plant


@pytest.fixture
def wait_for():
    def wait_for(condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.005)
        return value

    return wait_for
