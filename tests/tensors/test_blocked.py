"""A blocked tensor's passes equal those of the same entries in memory."""

import h5py
import numpy as np
import pytest

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.files.reading import digest, read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.monitor import Interrupted, Monitor
from sopd_cli.tensors import stored
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor, symmetrize
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site

SHAPE = (11, 7, 11, 5)
IN_PLACE = ReadOptions(in_place="always")


def write_hdf5(path, array, attributes=(), **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=array, **options).attrs.update(attributes)


def write_matlab(path, array):
    write_hdf5(path, array.T, {"MATLAB_class": np.bytes_("double")}, chunks=(2, 4, 7, 3))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "narrow.npy": lambda path, array: np.save(path, array.astype(">i2")),
    "plain.h5": lambda path, array: write_hdf5(path, array.astype("f4")),
    "gzip.h5": lambda path, array: write_hdf5(path, array, chunks=(4, 3, 5, 2), compression="gzip"),
    "packed.h5": lambda path, array: write_hdf5(
        path, (2 * array).astype("i2"), {"scale_factor": 0.5}
    ),
    "shuffled.h5": lambda path, array: write_hdf5(
        path, array.astype(">f4"), chunks=(3, 7, 2, 5), compression="gzip", shuffle=True
    ),
    "lzf.h5": lambda path, array: write_hdf5(path, array, chunks=(4, 3, 5, 2), compression="lzf"),
    "v73.mat": write_matlab,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stored, "GRAIN_BYTES", 400)
    monkeypatch.setattr("sopd_cli.tensors.blocked.BLOCK_ENTRIES", 300)
    monkeypatch.setattr("sopd_cli.tensors.blocked.SMALL_RESULT", 0)


@pytest.fixture
def entries():
    return np.random.default_rng(0).integers(-99, 99, SHAPE).astype(float)


@pytest.fixture(params=WRITERS)
def path(request, tmp_path, entries):
    WRITERS[request.param](tmp_path / request.param, entries)
    return tmp_path / request.param


def streamed(tmp_path, array, **site):
    np.save(tmp_path / "a.npy", array)
    data = read(tmp_path / "a.npy", IN_PLACE)
    data.site = Site(**site)
    return open_tensor(data)


def test_every_pass_matches_in_every_layout(path, entries, same_passes):
    tensor = open_tensor(read(path, IN_PLACE))
    assert isinstance(tensor, BlockedTensor) and len(tensor.boxes) > 10
    same_passes(tensor, DenseTensor(entries[None]))


def test_the_digest_is_the_same_however_a_file_is_read(path):
    surveyed = read(path, IN_PLACE)
    open_tensor(surveyed)
    assert surveyed.entries.known_fingerprint is not None
    assert digest(surveyed) == digest(read(path, IN_PLACE)) == digest(read(path))


def test_unwritten_chunks_hold_the_fill_value_and_damaged_ones_are_an_error(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        options = {"chunks": (5, 5, 5), "compression": "gzip", "fillvalue": 2}
        file.create_dataset("x", (10, 10, 10), "f8", **options)[:5] = 1
    assert open_tensor(read(path, IN_PLACE)).norms ** 2 == pytest.approx(2500)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((5, 0, 0), b"not gzip")
    with pytest.raises(SopdError, match="is damaged"):
        open_tensor(read(path, IN_PLACE))


def test_the_digest_tells_moved_and_negated_entries(entries):
    variants = (
        entries,
        -entries,
        entries[::-1].copy(),
        entries.view("i8"),
        entries.reshape(77, 55),
    )
    assert len({digest(Data(variant)) for variant in variants}) == len(variants)


@pytest.mark.parametrize("held", [0, 10**6])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("spec", ["iik", "kii", "iji", "ijk", "iii", "ijij", "iiik"])
def test_an_evaluation_takes_two_passes_or_with_room_one(tmp_path, spec, order, held):
    symmetry, random = parse_symmetry(spec), np.random.default_rng(1)
    sizes = {"i": 9, "j": 6, "k": 8}
    stack = symmetrize(random.standard_normal((1, *(sizes[name] for name in spec))), symmetry)
    tensor, memo = streamed(tmp_path, np.asarray(stack[0], order=order)), {}
    tensor.held_entries, tensor.site.passes = held, 0
    factors = {name: random.standard_normal((2, 3, sizes[name])) for name in symmetry.letters}
    for letter in (*symmetry.unshared[-1:], *symmetry.letters):
        is_first = not memo and letter in symmetry.unshared
        known = {name: rows for name, rows in factors.items() if name != letter or not is_first}
        expected = DenseTensor(stack).contract_but(letter, symmetry, known, {})
        np.testing.assert_allclose(tensor.contract_but(letter, symmetry, known, memo), expected)
    assert tensor.site.passes == (1 if (held and symmetry.shared) or not symmetry.unshared else 2)


@pytest.mark.parametrize(("spec", "shape"), [("ijik", SHAPE), ("kiii", (3, 9, 9, 9))])
def test_symmetrizing_reads_mirrored_blocks(tmp_path, spec, shape, same_passes):
    array, symmetry = np.random.default_rng(2).standard_normal(shape), parse_symmetry(spec)
    expected = DenseTensor(array[None]).symmetrized(symmetry)
    same_passes(streamed(tmp_path, array).symmetrized(symmetry), expected)


@pytest.mark.parametrize("scale", [0, 1e-170, 1e170])
def test_extreme_scales_keep_their_norm(tmp_path, entries, scale):
    tensor = streamed(tmp_path, entries * scale)
    assert tensor.norms * tensor.units == pytest.approx(np.linalg.norm(entries) * scale, abs=0)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.inf, "not finite"), (np.nan, "missing, and gaps")]
)
def test_a_bad_entry_is_named(tmp_path, entries, value, cause):
    entries[9, 2, 3, 4] = value
    with pytest.raises(SopdError, match=rf"\(9, 2, 3, 4\) is {cause}"):
        streamed(tmp_path, entries)


def test_a_file_that_changes_is_an_error(path):
    tensor = open_tensor(read(path, IN_PLACE))
    with path.open("ab") as file:
        file.write(b"more")
    with pytest.raises(SopdError, match="changed during the fit"):
        tensor.project([None] * 4)


def test_progress_counts_bytes_and_a_stop_ends_the_pass(tmp_path, entries):
    heard = []

    class Impatient(Monitor):
        report = staticmethod(heard.append)

        def should_stop(self):
            return bool(heard) and heard[-1].done > entries.nbytes / 2

    with pytest.raises(Interrupted):
        streamed(tmp_path, entries, monitor=Impatient())
    assert {(now.stage, now.total, now.unit) for now in heard} == {
        ("pass 1", entries.nbytes, "bytes")
    }
    assert heard[-1].done < 0.7 * entries.nbytes


def test_a_narrow_array_in_memory_is_not_widened_whole(entries, same_passes, monkeypatch):
    monkeypatch.setattr("sopd_cli.tensors.opening.CONVERTED_BYTES", 1000)
    data = Data(entries.astype("f4"))
    tensor = open_tensor(data)
    assert isinstance(tensor, BlockedTensor) and not tensor.streamed
    same_passes(tensor, DenseTensor(entries[None]))
    data.entries[3, 3, 3, 3] = np.nan
    assert open_tensor(data).has_gaps
