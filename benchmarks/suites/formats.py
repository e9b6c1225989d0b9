"""Reading each format, beside the plainest script that gets the same tensor from the same file."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat
from scipy.sparse import coo_array

from benchmarks.harness import Row, Suite, format_seconds, median_seconds
from sopd_cli.files.arrays import write_array
from sopd_cli.files.reading import digest, read
from sopd_cli.files.sources import ReadOptions

ROWS = 500_000
type Case = Callable[[Path], tuple[Path, str, Callable[[], Any]]]  # the file, and the peer by name


def _read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["tensor"][()]


def _array(suffix: str, name: str, peer: Callable[[Path], Any], folder: Path) -> Any:
    path = folder / f"tensor{suffix}"
    write_array(np.random.default_rng(0).random((400, 400, 200)), path)
    return path, name, partial(peer, path)


def _entries() -> list[tuple[int, int, int, float]]:
    random = np.random.default_rng(0)
    columns = [random.integers(1, size, ROWS).tolist() for size in (20_000, 20_000, 50)]
    return list(zip(*columns, random.random(ROWS).round(6).tolist(), strict=True))


def _summed(values: Any, coordinates: list[Any]) -> Any:
    tensor = coo_array((values, tuple(coordinates)))
    tensor.sum_duplicates()
    return tensor


def _frostt(folder: Path) -> Any:
    path = folder / "list.tns"
    path.write_text("".join(f"{i} {j} {k} {value}\n" for i, j, k, value in _entries()))

    def peer() -> Any:
        *indices, values = np.loadtxt(path, unpack=True)
        return _summed(values, [column.astype(int) - 1 for column in indices])

    return path, "loadtxt, SciPy", peer


def _long_table(separator: str, decimal: str, folder: Path) -> Any:
    import pandas

    rows = "".join(f"u{i},u{j},w{k},{value}\n" for i, j, k, value in _entries())
    path = folder / "table.csv"
    path.write_text(("from,to,week,count\n" + rows).replace(",", separator).replace(".", decimal))

    def peer() -> Any:
        table = pandas.read_csv(path, sep=separator, decimal=decimal)
        people, _ = pandas.factorize(pandas.concat([table["from"], table["to"]]), sort=True)
        weeks, _ = pandas.factorize(table["week"], sort=True)
        return _summed(table["count"].to_numpy(), [*people.reshape(2, -1), weeks])

    return path, "pandas, SciPy", peer


def measure(case: Case) -> Row:
    options = ReadOptions(directed=True)
    with tempfile.TemporaryDirectory() as folder:
        path, name, peer = case(Path(folder))
        data = read(path, options)
        ours, theirs, digesting = median_seconds(
            lambda: read(path, options), peer, lambda: digest(data), repeats=3
        )
    return {
        "read": format_seconds(ours),
        "digest": format_seconds(digesting),
        "script": name,
        "its time": format_seconds(theirs),
        "read / script": round(ours / theirs, 2),
    }


SUITE = Suite(
    {
        ".npy, 256 MB": partial(_array, ".npy", "numpy.load", np.load),
        "HDF5, 256 MB": partial(_array, ".h5", "h5py", _read_hdf5),
        "MATLAB, 256 MB": partial(_array, ".mat", "loadmat", loadmat),
        ".tns, 500,000 rows": _frostt,
        "CSV, 500,000 rows": partial(_long_table, ",", "."),
        "the same with decimal commas": partial(_long_table, ";", ","),
    },
    measure,
)
