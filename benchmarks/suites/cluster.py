"""What crosses the network in a pass on two Dask workers, as Linux counts it on loopback."""

from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import Row, Skipped, Suite, format_seconds, timed
from benchmarks.suites.process import SOPD, run
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.files.reading import read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.machine import format_bytes
from sopd_cli.tensors.cluster import connect
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site

WORKERS, PASSES = 2, 10
COUNTER = Path("/sys/class/net/lo/statistics/tx_bytes")


def measure(case: tuple[int, int]) -> Row:
    """A result goes from its worker to the scheduler and on to us, and a message the other way."""
    if not COUNTER.exists():
        raise Skipped("it reads Linux's count of the bytes on loopback")
    size, rank = case
    shape, random = (size,) * 3, np.random.default_rng(0)
    rows = [random.standard_normal((1, rank, size)) for _ in range(2)]
    with TemporaryDirectory() as folder, connect("local", WORKERS) as cluster:
        path = Path(folder) / "a.npy"
        run(SOPD, "generate", "-s", "iik", "--shape", f"{size},{size},{size}", "-r", 2, "-o", path)
        data = read(path, ReadOptions(in_place="always"))
        data.site = Site(cluster=cluster)
        tensor = open_tensor(data)
        before, counted = int(COUNTER.read_text()), cluster.sent
        seconds, _ = timed(lambda: [tensor.contract([*rows, None]) for _ in range(PASSES)])
        sent, counted = int(COUNTER.read_text()) - before, cluster.sent - counted
    return {
        "tensor": format_bytes(8 * prod(shape)),
        "model, 2·8·W·R·Σn": format_bytes(2 * 8 * WORKERS * rank * sum(shape)),
        "on the wire": format_bytes(sent // PASSES),
        "twice `bytes_sent`": format_bytes(2 * counted // PASSES),
        "time": format_seconds(seconds / PASSES),
    }


SUITE = Suite(
    {
        f"{format_shape((size,) * 3)}, rank {rank}": (size, rank)
        for size, rank in ((125, 20), (250, 20), (500, 20), (500, 80))
    },
    measure,
)
