import pickle
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat
from scipy.io.matlab import MatlabObject

from sopd_cli.errors import SopdError
from sopd_cli.files.arrays import write_array
from sopd_cli.files.reading import describe_header, digest, list_datasets, read, read_matrix
from sopd_cli.files.sources import ReadOptions, Source


def test_other_programs_files_read_to_their_expected_arrays(shared, full, refusal):
    folder = shared / "formats"
    with np.load(folder / "expected.npz") as expected:
        for key, array in expected.items():
            source = f"{folder}/{key.replace(':', '::').replace('__', '/')}"
            if array.dtype.kind == "c":
                assert "complex" in refusal(source)
                assert "complex" in refusal(source.partition("::")[0])
            else:
                assert_array_equal(full(source), array, err_msg=key)
                assert full(source).shape == array.shape
    amino = np.load(shared / "data" / "amino.npy")
    assert_array_equal(full(folder / "ttb_aminoacids_tensor_object.mat"), amino)
    assert full(folder / "nway_howto1.mat").shape == (10, 18, 5)
    masked = [[np.nan, 2], [3, 4], [5, np.nan]]
    assert_array_equal(full(folder / "scipy_example_3_maskedvals.nc"), masked)
    assert "holds no tensor" in refusal(folder / "matjl_v7.3_old_class.mat")
    assert read_matrix(shared / "data" / "foetal_ecg.dat").entries.shape == (2500, 9)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "f2", ">i2", "u1", "bool"])
@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_every_real_type_and_order_survives(tensor, dtype, name):
    for array in (abs(9 * tensor).astype(dtype, order=order) for order in "CF"):
        write_array(array, name, replace=True)
        assert_array_equal(read(name).entries, array, strict=True)
        header = describe_header(name)
        assert (header.shape, header.dtype, header.nbytes) == (array.shape, dtype, array.nbytes)


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.npz"])
def test_reading_and_digesting_make_no_second_copy(name):
    array = np.zeros((100, 200, 250), order="F")
    np.savez(name, x=array) if name.endswith("z") else write_array(array, name)
    tracemalloc.start()
    digest(read(name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert array.nbytes < peak < 1.2 * array.nbytes


def test_the_content_names_the_format_not_the_suffix(tensor, full):
    for format in ("npy", "h5", "mat"):
        write_array(tensor, "DATA.CSV", replace=True, format=format)
        assert_array_equal(full("DATA.CSV"), tensor)


def test_a_dataset_is_chosen_only_when_there_is_one_candidate(tensor, full, refusal):
    with h5py.File("a.h5", "w") as file:
        file.update({"g/x": tensor, "matrix": np.eye(3), "time": np.arange(4), "note": "text"})
    assert_array_equal(full("a.h5"), tensor)
    assert_array_equal(full("a.h5::/matrix"), np.eye(3))
    with h5py.File("a.h5", "a") as file:
        file["y"] = tensor
        assert "'g/x' (3×4×5), 'y' (3×4×5)" in refusal("a.h5")
    assert "no dataset 'z'" in refusal("a.h5::z")
    assert "text" in refusal("a.h5::note")
    assert list_datasets("a.h5") == ["g/x", "matrix", "y"]
    assert read_matrix("a.h5::time").entries.shape == (4, 1)


def test_bad_files_are_refused_with_their_cause(tensor, refusal):
    np.save("complex.npy", tensor + 1j)
    np.save("objects.npy", np.array([[{}, {}]]))
    np.save("vector.npy", np.arange(4))
    np.save("deep.npy", np.ones((1,) * 17))
    Path("a.pkl").write_bytes(pickle.dumps(tensor))
    Path("empty.npy").touch()
    Path("folder").mkdir()
    for name in ("cut.npy", "cut.h5", "cut.mat"):
        write_array(tensor, name)
        Path(name).write_bytes(Path(name).read_bytes()[:-100])
        assert "truncated" in refusal(name)
    causes = {
        "complex.npy": "complex",
        "objects.npy": "pickles",
        "vector.npy": "2 to 16 modes",
        "deep.npy": "2 to 16 modes",
        "a.pkl": "pickle",
        "empty.npy": "empty",
        "folder": "directory",
        "absent.npy": "no such file",
        "vector.npy::x": "no named datasets",
    }
    for source, cause in causes.items():
        assert cause in refusal(source)


@pytest.mark.parametrize("plugin", [hdf5plugin.Zstd(), hdf5plugin.Blosc(), hdf5plugin.LZ4()])
def test_plugin_compression_in_a_fresh_process(sopd, plugin):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((20, 20, 25)), compression=plugin)
    output, errors = sopd.start("inspect a.h5").communicate()
    assert b'"norm": 100.0' in output, errors


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"])
def test_netcdf_agrees_with_its_own_library(kind, tensor, full):
    netcdf = pytest.importorskip("netCDF4")
    cases = {
        "packed": ("i2", -5, {"scale_factor": 0.01, "add_offset": 3.0}),
        "ranged": ("f4", None, {"valid_range": np.float32([-1, 1])}),
        "marked": ("f8", None, {"missing_value": tensor[0, 1, 2]}),
        "unsigned": ("i1", None, {"_Unsigned": "true", "scale_factor": 0.02, "add_offset": -2.5}),
        "whole": ("i4", None, {}),
    }
    with netcdf.Dataset("a.nc", "w", format=kind) as file:
        for name, size in zip("tyx", (None, 4, 5), strict=True):
            file.createDimension(name, size)
        file.createVariable("y", "f4", "y")[:] = [0.1, 0.2, 0.3, 0.4]
        for name, (dtype, fill, attributes) in cases.items():
            variable = file.createVariable(name, dtype, ("t", "y", "x"), fill_value=fill)
            variable.setncatts(attributes)
            variable[:, :3] = tensor[:, :3]  # the rest stays unwritten
    with netcdf.Dataset("a.nc") as file:
        expected = {name: file[name][:].astype(float).filled(np.nan) for name in cases}
    for name in cases:
        assert_array_equal(full(f"a.nc::{name}"), expected[name], err_msg=name)
    assert np.isnan(full("a.nc::whole")[:, 3]).all()
    assert read("a.nc::packed").labels == {1: ["0.1", "0.2", "0.3", "0.4"]}


def test_r_marks_gaps_with_the_lowest_integer(full):
    with h5py.File("r.h5", "w") as file:
        file.update(counts=np.int32([[1, -(2**31)], [3, 4]]), flags=np.int8([[1, -128], [0, 1]]))
        file["counts"].attrs["rhdf5-NA.OK"] = file["flags"].attrs["rhdf5-NA.OK"] = [1]
        file["flags"].attrs["storage.mode"] = np.array([b"logical"])
    assert_array_equal(full("r.h5::counts"), [[1, np.nan], [3, 4]])
    assert_array_equal(full("r.h5::flags"), [[1, np.nan], [0, 1]])


SPTENSOR = {
    "subs": np.array([[1.0, 2, 3], [3, 4, 5]]),
    "vals": np.array([[7.0], [8]]),
    "size": np.array([[3.0, 4, 6]]),
}
MATRIX = np.array([[0, 2.0, 0], [0, 0, 5]])


def check_matlab_file(full, tensor):
    listed = np.zeros((3, 4, 6))
    listed[0, 1, 2], listed[2, 3, 4] = 7, 8
    assert list_datasets("a.mat") == ["M", "S", "T", "study/X"]
    assert_array_equal(full("a.mat::study/X"), tensor)
    assert_array_equal(full("a.mat::T"), tensor[..., None])
    assert_array_equal(full("a.mat::S"), listed)
    assert_array_equal(full("a.mat::M"), MATRIX)


def test_matlab_5_structs_objects_and_sparse_matrices(tensor, full):
    def instance(name, **fields):
        record = np.empty((1, 1), [(field, object) for field in fields])
        record[0, 0] = tuple(fields.values())
        return MatlabObject(record, name)

    variables = {
        "study": {"X": tensor, "title": "text"},
        "T": instance("tensor", data=tensor, size=np.array([[3, 4, 5, 1]])),
        "S": instance("sptensor", **SPTENSOR),
        "M": sparse.csc_array(MATRIX),
    }
    savemat("a.mat", variables, do_compression=True)
    check_matlab_file(full, tensor)


def test_matlab_73_structs_objects_and_sparse_matrices(tensor, full):
    groups = {
        "study": ("struct", {"X": tensor}),
        "T": ("tensor", {"data": tensor, "size": np.array([[3.0, 4, 5, 1]])}),
        "S": ("sptensor", SPTENSOR),
        "M": ("double", {"data": [2.0, 5], "ir": np.uint64([0, 1]), "jc": np.uint64([0, 0, 1, 2])}),
    }
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        for name, (kind, fields) in groups.items():
            for field, array in fields.items():
                file[f"{name}/{field}"] = np.transpose(array)
                file[f"{name}/{field}"].attrs["MATLAB_class"] = np.bytes_("double")
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
        file["M"].attrs["MATLAB_sparse"] = np.uint64(2)
    with Path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    check_matlab_file(full, tensor)


def test_npz_holds_named_arrays_or_one_sparse_array(tensor, full):
    np.savez_compressed("a.npz", x=tensor, names=np.array(["a", "b"]), pickled=np.array([{}]))
    assert_array_equal(full("a.npz"), tensor)
    sparse.save_npz("s.npz", sparse.csr_array(np.eye(200)))
    assert read("s.npz").entries.nnz == 200
    assert_array_equal(full("s.npz"), np.eye(200))


def test_masks_and_labels_are_checked_against_the_tensor(tensor, text, refusal):
    np.savez("a.npz", x=tensor, mask=(tensor > 0).astype(float), small=np.eye(2), wrong=tensor)
    names = text('\ufeffZoë\r\n\r\n"Li, Wei"\r\n c \r\n', "names.txt")
    data = read("a.npz::x", ReadOptions(observed=Source("a.npz", "mask"), labels={"i": names}))
    assert_array_equal(data.observed, tensor > 0, strict=True)
    assert data.labels == {0: ["Zoë", "Li, Wei", "c"]}
    assert "2×2" in refusal("a.npz::x", observed=Source("a.npz", "small"))
    assert "only 0 and 1" in refusal("a.npz::x", observed=Source("a.npz", "wrong"))
    assert "4 rows" in refusal("a.npz::x", labels={"j": names})
    np.save("m.npy", tensor[0])
    mask = Source(text("1,0,1,1,1\n" * 4))
    assert read("m.npy", ReadOptions(observed=mask)).observed.sum(0).tolist() == [4, 0, 4, 4, 4]
    mask = Source(text(",c,d\nb,1,0\na,1,1\n", "mask.csv"))
    assert "other labels" in refusal(text(",c,d\na,1,2\nb,3,4\n"), observed=mask)
    assert "modes are ijk" in refusal("a.npz::x", labels={"z": names})


@pytest.mark.parametrize(
    "option", [{"mirror": True}, {"unlisted": "missing"}, {"columns": "1-2"}, {"layout": "long"}]
)
def test_an_option_that_cannot_apply_is_refused(tensor, refusal, option):
    np.save("a.npy", tensor)
    assert f"--{next(iter(option))}" in refusal("a.npy", **option)


def test_the_digest_follows_the_content_alone(tensor):
    changed = tensor.copy()
    changed[2, 3, 4] = np.nextafter(changed[2, 3, 4], 9)
    np.savez("a.npz", x=tensor, changed=changed, reshaped=tensor.reshape(4, 3, 5), mask=tensor > 0)
    write_array(tensor, "a.h5")
    masked = read("a.h5", ReadOptions(observed=Source("a.npz", "mask")))
    others = [masked, read("a.npz::changed"), read("a.npz::reshaped")]
    assert digest(read("a.npz::x")) == digest(read("a.h5"))
    assert len({digest(data) for data in [read("a.h5"), *others]}) == 4


def test_sources_split_at_the_dataset():
    assert Source.parse("a/f.h5::/g/x") == Source("a/f.h5", "g/x")
    assert Source.parse("d/edges.v2.TNS.gz").stem == "edges.v2"
    Path("odd::name.npy").touch()
    assert Source.parse("odd::name.npy").dataset is None
    with pytest.raises(SopdError, match="repeats none"):
        ReadOptions(symmetry="ijk", mirror=True)


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_matlab_file_on_which_scipy_would_crash_fails_alone(
    sopd, tensor, is_compressed, is_nested
):
    savemat("good.mat", {"X": {"field": tensor} if is_nested else tensor})
    content = Path("good.mat").read_bytes()
    header, array = (
        content[:128],
        content[128:].replace(
            struct.pack("=II", 9, tensor.nbytes), struct.pack("=II", 8, tensor.nbytes)
        ),
    )
    if is_compressed:
        packed = zlib.compress(array)
        array = struct.pack("=II", 15, len(packed)) + packed
    Path("bad.mat").write_bytes(header + array)
    run = sopd("decompose bad.mat good.mat -r 1")
    errors = {line["input"]: line.get("error") for line in run.lines}
    assert "damaged" in errors["bad.mat"] and errors["good.mat"] is None


def test_an_archive_of_many_arrays_is_listed_once_and_again_when_it_changes(monkeypatch, full):
    listings, namelist = [], zipfile.ZipFile.namelist
    monkeypatch.setattr(zipfile.ZipFile, "namelist", lambda z: listings.append(1) or namelist(z))
    for count in (300, 301):
        np.savez("many.npz", *(np.full((2, 2), count + n) for n in range(count)))
        assert [full(f"many.npz::arr_{n}")[0, 0] - count for n in (0, 7, 299)] == [0, 7, 299]
    assert len(listings) == 2


def test_a_valid_range_in_unpacked_units_makes_no_gaps(full):
    with h5py.File("a.nc", "w") as file:
        file["air"] = np.int16([[-2000, -1900], [-1800, -1700]])
        file["air"].attrs.update(scale_factor=0.1, add_offset=480.0, valid_range=[185.0, 331.0])
    assert full("a.nc").tolist() == [[280, 290], [300, 310]]


def test_rows_of_letters_are_labels_in_netcdf_4_too():
    with h5py.File("a.nc", "w") as file:
        file["x"], file["site"] = np.eye(2), np.array([b"Oslo", b"Rom"]).view("S1").reshape(2, 4)
        file["site"].make_scale()
        file["x"].dims[0].attach_scale(file["site"])
    assert read("a.nc").labels == {0: ["Oslo", "Rom"]}


def test_the_coordinates_of_a_pydata_sparse_array_are_no_matrix(refusal):
    np.savez("a.npz", coords=np.eye(3, dtype=int), data=np.ones(3), shape=[2, 2, 2], fill_value=0)
    assert "scipy.sparse.save_npz" in refusal("a.npz")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_coordinates_are_unpacked_and_unwritten_records_are_gaps(kind):
    with pytest.importorskip("netCDF4").Dataset("a.nc", "w", format=kind) as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        time = file.createVariable("time", "i2", ["time"])
        time.scale_factor = 0.5
        time[:] = [0.5, 1, 1.5]
        file.createVariable("T", "i4", ["time", "x", "x"])[:2] = np.ones((2, 2, 2))
    data = read("a.nc")
    assert data.labels == {0: ["0.5", "1.0", "1.5"]}
    assert_array_equal(data.entries[:, 0, 0], [1, 1, np.nan])


def test_hdf5rs_gaps_do_not_pass_for_numbers(full):
    with h5py.File("r.h5", "w") as file:
        logical = h5py.enum_dtype({"FALSE": 0, "TRUE": 1, "NA": 2}, "u1")
        file.create_dataset("flags", data=[[1, 2], [0, 1]], dtype=logical)
        file["counts"] = np.int32([[1, -(2**31)], [3, 4]])
    assert_array_equal(full("r.h5::flags"), [[1, np.nan], [0, 1]])
    assert "R's NA" in read("r.h5::counts").warnings[0]


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
@pytest.mark.parametrize(
    ("units", "calendar", "counts", "labels"),
    [
        ("days since 2024-02-28 00:00:00", "standard", [0, 2], "2024-02-28|2024-03-01"),
        ("days since 2024-01-01", "gregorian", [0, 0.041666], "2024-01-01|2024-01-01T01:00"),
        ("hours since 1800-1-1 6:00:0.0", "standard", [0, 18], "1800-01-01T06:00|1800-01-02"),
        ("days since 2000-1-1", "360_day", [0, 30], "0 days since 2000-1-1|30 days since 2000-1-1"),
    ],
)
def test_times_are_labelled_with_their_dates(engine, units, calendar, counts, labels):
    import xarray

    time = ("time", counts, {"units": units, "calendar": calendar})
    xarray.Dataset({"X": (("time", "x"), np.eye(2))}, {"time": time}).to_netcdf(
        "a.nc", engine=engine
    )
    assert read("a.nc").labels[0] == labels.split("|")
