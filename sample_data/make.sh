#!/bin/sh
# Writes the examples of section 6 of the PCLS paper. Run it through `make samples`.
set -eu
cd "$(dirname "$0")"

for suffix in npy h5; do
    sopd generate --symmetry iik --shape 17,17,18 --rank 17 --force -o example1.$suffix
    sopd generate --symmetry iiii --shape 10,10,10,10 --rank 10 --force -o example2.$suffix
done

# The paper prints this cumulant. An entry depends only on how many of its indices are the second.
python - <<'END'
import numpy as np
from sopd_cli.files.arrays import write_array

entries = np.array([-39, -9 * 3**0.5, -21, 5 * 3**0.5, -31]) / 32
for suffix in ("npy", "h5"):
    write_array(entries[np.indices((2,) * 4).sum(axis=0)], f"example3_cumulant.{suffix}", replace=True)
END

# The recording behind that cumulant: a sine and a square wave, mixed, over four periods.
python - <<'END'
import numpy as np

times = (np.arange(1008) + 0.5) * 8 * np.pi / 1008
sources = np.stack([2**0.5 * np.sin(times), np.sign(np.sin(2 * times))], axis=1)
mixed = sources @ np.array([[1, -(3**0.5)], [3**0.5, 1]]) / 2
np.savetxt("example3_signals.csv", mixed, "%.8f", ",", header="z1,z2", comments="")
END

# The tutorial's tensor: covariances of 24 sensors in a row, in 40 windows. Four sources wax and
# wane, and the 27th window is three times as noisy as the others.
python - <<'END'
import numpy as np

sensors, windows = np.linspace(0, 1, 24)[:, None], np.linspace(0, 1, 40)
patterns = np.exp(-(((sensors - [0.15, 0.4, 0.6, 0.85]) / [0.12, 0.15, 0.1, 0.14]) ** 2))
powers = [1.2 + np.sin(4 * np.pi * windows), 1.6 * windows, 2 * np.exp(-3 * windows), 0.2 + (abs(windows - 0.5) < 0.2)]
noise = 0.02 * np.random.default_rng(0).standard_normal((24, 24, 40))
noise[..., 26] *= 3
tensor = np.einsum("ir,jr,rk->ijk", patterns, patterns, powers) + (noise + noise.swapaxes(0, 1))
np.save("covariances.npy", tensor.astype(np.float32))
END
