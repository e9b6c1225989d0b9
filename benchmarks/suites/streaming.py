"""8 GB tensors under `--max-memory 1GB`, against the fit in memory and against reading the file.

It needs 10 GB of memory for the comparison. Files are made in a temporary folder, or kept for later
runs in the one that SOPD_SCRATCH names. They are then in the page cache, which makes reading as
quick as it can be, and so leaves the least time in which to hide the arithmetic.
"""

import os
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, timed
from benchmarks.suites.process import SOPD, peak_bytes, run
from sopd_cli.tensors.blocks import in_order
from sopd_cli.tensors.boxes import cut, whole

PLANTED = {"iik.npy": (1000, 1000, 1000), "kii.npy": (12, 9130, 9130)}
CHUNKS = (50, 50, 100)
COMMANDS = {"CP": ("decompose", "-r", 20), "Tucker": ("tucker", "-r", "20,20,20")}


def make(path: Path) -> Path:
    if path.exists():
        return path
    if path.name in PLANTED:
        shape = ",".join(map(str, PLANTED[path.name]))
        run(
            SOPD,
            "generate",
            "-s",
            path.stem,
            "--shape",
            shape,
            "-r",
            20,
            "--noise",
            0.1,
            "-o",
            path,
        )
        return path
    source = np.load(make(path.with_name("iik.npy")), mmap_mode="r")
    if path.suffix == ".h5":
        write_gzip(source, path)
    else:
        np.save(path, np.asfortranarray(source))
    return path


def write_gzip(source: np.ndarray, path: Path) -> None:
    """Noise has no repeats, so not looking for them gives the same size in a fifth of the time."""

    def pack(box) -> bytes:
        packer = zlib.compressobj(1, strategy=zlib.Z_HUFFMAN_ONLY)
        return packer.compress(source[box].tobytes()) + packer.flush()

    boxes = list(cut(whole(source.shape), CHUNKS))
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", source.shape, "f8", chunks=CHUNKS, compression="gzip")
        for box, packed in zip(boxes, in_order(pack, boxes, os.cpu_count()), strict=True):
            dataset.id.write_direct_chunk(tuple(span.start for span in box), packed)


def read_through(path: Path) -> None:
    """With its own library, and nothing done with the entries."""
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            for box in file["x"].iter_chunks():
                file["x"][box]
    else:
        buffer = bytearray(1 << 24)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def measure(case: tuple[str, str]) -> Row:
    name, model = case
    with TemporaryDirectory() as folder:
        path, output = make(Path(os.environ.get("SOPD_SCRATCH", folder)) / name), Path(folder)
        command = (SOPD, *COMMANDS[model], path, "--quiet", "-o")
        in_memory, _ = timed(lambda: run(*command, output / "held.h5"))
        reading, _ = timed(lambda: read_through(path))
        seconds, peak = timed(
            lambda: peak_bytes(*command, output / "fit.h5", "--max-memory", "1GB")
        )
        streamed, held = (sopd_cli.load(output / name) for name in ("fit.h5", "held.h5"))
    assert "passes" not in held.details, "the comparison needs a machine that holds the tensor"
    passes = streamed.details["passes"]
    return {
        "passes": passes,
        "peak memory": f"{peak / 1e6:.0f} MB",
        "error above in-memory": f"{streamed.relative_error / held.relative_error - 1:.0e}",
        "streamed": format_seconds(seconds),
        "as many reads": format_seconds(passes * reading),
        "in memory": format_seconds(in_memory),
        "ratio to the longer": seconds / max(passes * reading, in_memory),
    }


SUITE = Suite(
    {
        "CP, iik 1000³": ("iik.npy", "CP"),
        "Tucker, iik 1000³": ("iik.npy", "Tucker"),
        "CP, iik in Fortran order": ("fortran.npy", "CP"),
        "CP, iik in gzip chunks": ("gzip.h5", "CP"),
        "CP, kii 12×9130×9130": ("kii.npy", "CP"),
    },
    measure,
)
