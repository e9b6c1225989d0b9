#!/bin/sh
# How release 0.1.0 made these files, in an empty folder.
set -e
sopd generate -s iik --shape 6,6,5 -r 3 --noise 0.05 --weights positive -o tensor.npy
sopd generate -s iik --shape 4,4,3 -r 2 --noise 0.05 --count 3 -o stack.npy
printf '%s\n' ant bee cicada damselfly earwig féra > names.txt
python - <<'END'
import numpy as np

mixed = np.random.default_rng(0).uniform(-1, 1, (100, 2)) @ [[1, 0.5], [-0.3, 1]]
np.savetxt("signals.csv", mixed, "%.6f", ",", header="left,right", comments="")
END

sopd decompose tensor.npy -r 3 --labels i=names.txt -o cp.h5
sopd decompose tensor.npy -r 2-3 -o ranks.h5
sopd decompose stack.npy -r 2 --each -o each.h5
sopd tucker tensor.npy -r 3,3,2 -o tucker.h5
sopd indscal tensor.npy -r 2 --scalar-products --unscaled -o indscal.h5
sopd dedicom tensor.npy -r 2 -o dedicom.h5
sopd separate signals.csv -o separation.h5
sopd project cp.h5 tensor.npy -o projection.h5

# A fit this small ends before a signal from outside could arrive, so it sends its own.
python - decompose tensor.npy -r 3 -m lbfgs --seed 1 -o resumed.h5 <<'END' || [ $? = 75 ]
import signal

from sopd_cli.batch.job import _Attempt
from sopd_cli.cli import main


def report(attempt, progress):
    if progress.iteration == 3:
        signal.raise_signal(signal.SIGTERM)


_Attempt.report = report
main()
END
