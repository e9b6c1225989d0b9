import gzip
import io
import resource
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli import machine
from sopd_cli.files.reading import describe_header

HUGE = (10_000, 10_000, 10_000)


def test_tiny_files_that_declare_terabytes_are_refused_under_a_cap(sopd, text):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": HUGE}
    )
    Path("a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", HUGE, "f8", chunks=(10, 10, 10))
    names = [
        *("a.npy", "a.npz", "a.h5"),
        text("tensor\n3\n10000 10000 10000\n1\n", "dense.tns"),
        text("ktensor\n3\n10000 10000 10000\n1\n1\n", "model.tns"),
        text("sptensor\n3\n5 5 5\n250000000000\n1 1 1 1\n", "count.tns"),
        text("1 1 1 1\n1 2 1000000000000 1\n", "index.tns"),
    ]
    assert describe_header("a.h5").nbytes == 8 * 10**12

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))

    run = sopd.start("inspect", *names, preexec_fn=cap, text=True)
    messages = run.communicate()[1].splitlines()
    assert run.returncode == 1
    # These two could be streamed, if they held what they declare.
    reasons = {"a.npy": "is truncated", "a.h5": "declares 8,000,000,000,000 bytes but holds"}
    for name, message in zip(names, messages, strict=True):
        assert name in message
        assert reasons.get(name, "needs 8 TB of memory, but this job has 1.") in message


def test_the_users_limit_counts_widened_integers_and_growing_text(refusal):
    np.save("bytes.npy", np.zeros((100, 100, 100), np.uint8))
    assert "needs 8 MB of memory, but the limit is 2 MB" in refusal(
        "bytes.npy", max_memory=2 * 10**6
    )
    Path("long.tns.gz").write_bytes(gzip.compress(b"1 1 1 1\n" * 10**6))
    assert "--max-memory" in refusal("long.tns.gz", max_memory=10**6)
    Path("line.csv.gz").write_bytes(gzip.compress(b"1," * 10**7))
    assert "has a line of over" in refusal("line.csv.gz")


@pytest.mark.parametrize(
    ("membership", "setting"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_parent_cgroup_applies(tmp_path, monkeypatch, membership, setting):
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_PROCESS", tmp_path)
    Path("cgroup").write_text(f"1:cpu:/other\n{membership}\n")
    own = Path(setting).parent / "step" / Path(setting).name
    own.parent.mkdir(parents=True)
    own.write_text("max\n")
    Path(setting).write_text("5000000\n")
    assert machine.memory_limit.__wrapped__() == 5_000_000
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2")
    assert machine.memory_limit.__wrapped__() == 2 * 2**20


def refer(kind, target, shape):
    """Writes `in/a.h5`, whose dataset `x` has its entries in `target`."""
    with h5py.File("in/a.h5", "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink(target, "x")
        elif kind == "soft":
            file["hidden"] = h5py.ExternalLink(target, "/")
            file["x"] = h5py.SoftLink("/hidden/x")
        elif kind == "virtual":
            layout = h5py.VirtualLayout(shape, float)
            layout[:] = h5py.VirtualSource(target, "x", shape)
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", shape, float, external=[(target, 0, h5py.h5f.UNLIMITED)])


def store(kind, path, tensor):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if kind == "raw":
        tensor.tofile(path)
    else:
        with h5py.File(path, "w") as file:
            file["x"] = tensor


@pytest.mark.parametrize("kind", ["link", "soft", "virtual", "raw"])
def test_hdf5_may_refer_only_within_its_folder(kind, tensor, full, refusal):
    store(kind, "in/parts/near", tensor)
    store(kind, "parts/near", -tensor)  # under the working folder, where HDF5 would also look
    store(kind, "far", 2 * tensor)
    Path("in/alias").symlink_to("../far")

    refer(kind, "parts/near", tensor.shape)
    assert_array_equal(full("in/a.h5::x"), tensor)
    Path("in/parts/near").unlink()
    assert "gone" in refusal("in/a.h5::x")
    for target in ("../far", str(Path("far").resolve()), "alias"):
        refer(kind, target, tensor.shape)
        assert "--allow-external" in refusal("in/a.h5::x")
        assert "--allow-external" in refusal("in/a.h5")
        assert_array_equal(full("in/a.h5::x", allow_external=True), 2 * tensor)


def test_a_source_that_lost_its_data_is_an_error(tensor, refusal):
    store("raw", "in/short", tensor[:2])
    refer("raw", "short", tensor.shape)
    assert "truncated" in refusal("in/a.h5")
    h5py.File("in/hollow", "w").close()
    refer("virtual", "hollow", tensor.shape)
    assert "gone" in refusal("in/a.h5")
    refer("link", "a.h5", tensor.shape)
    assert "circle" in refusal("in/a.h5")


def test_references_are_followed_to_their_end(tensor, refusal):
    store("link", "far", tensor)
    Path("in").mkdir()
    refer("link", "../far", tensor.shape)
    Path("in/a.h5").rename("in/middle.h5")
    refer("virtual", "middle.h5", tensor.shape)
    assert "--allow-external" in refusal("in/a.h5")
