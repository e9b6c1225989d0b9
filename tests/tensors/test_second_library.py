"""The dense passes in JAX's namespace, which shows that they rest on nothing of NumPy's own."""

import os
import subprocess
import sys

import numpy as np

from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.device import Card
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site


class JaxCard(Card):
    def get(self, array):
        assert not isinstance(array, np.ndarray), "the pass left JAX"
        return np.array(array)

    def assign(self, array, place, values):
        return array.at[place].set(values)


def test_the_passes_run_on_jax():
    """In a process of its own, since one that has started JAX must not fork."""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, __file__], check=True, env=os.environ | settings)


if __name__ == "__main__":
    import jax.numpy
    from conftest import compare_passes

    entries = np.random.default_rng(0).standard_normal((5, 4, 5))
    card = JaxCard(jax.numpy, "JAX", 10**9)
    compare_passes(open_tensor(Data(entries, site=Site(card=card))), DenseTensor(entries[None]))
