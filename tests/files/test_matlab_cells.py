"""Cells and structs, which both kinds of MATLAB file must give alike."""

from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from sopd_cli.files.reading import describe_header, read
from sopd_cli.files.sources import ReadOptions


def cells(items, shape=(1, -1)):
    return np.fromiter(items, object).reshape(shape)


def structs(**fields):
    rows = list(zip(*fields.values(), strict=True))
    return np.array([rows], [(name, object) for name in fields])


def save_73(name, variables):
    numbers = count()

    def references(items):
        written = [write(f"#refs#/{next(numbers)}", item).ref for item in items.T.ravel()]
        return np.array(written, h5py.ref_dtype).reshape(items.T.shape)

    def write(path, value):
        if isinstance(value, dict):
            kind = "struct"
            for field, item in value.items():
                write(f"{path}/{field}", item)
        elif isinstance(value, str):
            kind, file[path] = "char", np.uint16([[ord(letter)] for letter in value])
        elif sparse.issparse(value):
            kind, group = "double", file.create_group(path)
            group.update(data=value.data, ir=value.indices, jc=value.indptr)
            group.attrs["MATLAB_sparse"] = value.shape[0]
        elif value.dtype.names:
            kind = "struct"
            file.update({f"{path}/{n}": references(value[n]) for n in value.dtype.names})
        elif value.dtype == object:
            kind, file[path] = "cell", references(value)
        elif value.size:
            kind, file[path] = "double", value.T
        else:
            kind, file[path] = "double", np.uint64(value.shape)
            file[path].attrs["MATLAB_empty"] = 1
        file[path].attrs["MATLAB_class"] = np.bytes_(kind)
        return file[path]

    with h5py.File(name, "w", userblock_size=512) as file:
        for path, value in variables.items():
            write(path, value)
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.fixture(params=[savemat, save_73])
def saved(request):
    def saved(**variables):
        request.param("a.mat", variables)
        return "a.mat"

    return saved


@pytest.fixture
def slices(tensor):
    return list(np.moveaxis(tensor, -1, 0))


def test_cells_are_a_stack_along_new_last_modes(saved, full, tensor, slices):
    for shape in ((1, 5), (5, 1)):
        name = saved(C=cells(slices, shape), names=cells(["ab", "cd"]))
        assert_array_equal(full(name), tensor)
        assert describe_header(name).shape == tensor.shape
    assert_array_equal(full(saved(C=cells(slices[:4], (2, 2))))[..., 1, 0], slices[2])
    assert_array_equal(full(saved(C=cells(own[:, :1] for own in slices))), tensor[:, 0])


def test_a_field_across_structs_is_a_stack(saved, full, tensor, slices):
    subjects = structs(conn=slices, name="abcde", trace=[np.ones((n, 1)) for n in range(2, 7)])
    assert_array_equal(full(saved(S=subjects)), tensor)
    name = saved(study={"S": cells({"conn": own} for own in slices)})
    assert_array_equal(full(f"{name}::study/S/conn"), tensor)


def test_sparse_cells_stay_sparse(saved):
    layers = [sparse.csc_array(([n], ([3], [n])), (200, 200), float) for n in (1, 2)]
    entries = read(saved(C=cells(layers)), ReadOptions(symmetry="iik", mirror=True)).entries
    assert entries.shape == (200, 200, 2) and entries.data.tolist() == [1, 2, 1, 2]
    assert np.transpose(entries.coords).tolist() == [[1, 3, 0], [2, 3, 1], [3, 1, 0], [3, 2, 1]]


def test_the_cell_that_differs_is_named(saved, refusal, slices):
    assert "number 2 is 2×4" in refusal(saved(C=cells([slices[0], slices[1][:2]])))
    assert "number 1 is 0×0" in refusal(saved(C=cells([np.empty((0, 0)), *slices])))


def test_a_stack_rivals_a_matrix_and_yields_to_a_tensor(saved, full, refusal, tensor, slices):
    assert "'C' (3×4×5), 'xyz' (3×3)" in refusal(saved(C=cells(slices), xyz=np.eye(3)))
    assert_array_equal(full(saved(C=cells(slices), X=-tensor)), -tensor)


def test_the_toolboxs_structs_are_not_taken_for_their_fields(saved, full, refusal, slices):
    fields = {"subs": [[1.0, 1, 2], [2, 3, 1]], "vals": [[7.0], [8]], "size": [[2.0, 3, 4]]}
    entries = full(saved(S={name: np.array(value) for name, value in fields.items()}))
    assert entries.shape == (2, 3, 4) and (entries[0, 0, 1], entries[1, 2, 0]) == (7, 8)
    assert "double(X)" in refusal(saved(K={"lambda": np.ones((4, 1)), "u": cells(slices)}))
