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
