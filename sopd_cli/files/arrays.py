"""Writing one array, in the format that its destination names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy_format

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.atomic import Destination, open_output
from sopd_cli.files.hdf5_library import require_sound_hdf5
from sopd_cli.files.npy import raw_bytes
from sopd_cli.tensors.stored import StoredArray

ARRAY_FORMATS = {"": "npy", ".npy": "npy", ".h5": "h5", ".hdf5": "h5", ".mat": "mat"}
MATLAB_MAX_BYTES = 2**31


def array_format(destination: Destination) -> str:
    suffix = Path(destination).suffix.lower()
    if suffix not in ARRAY_FORMATS:
        raise UsageError(f"{destination}: an array can be written as .npy, .h5 or .mat")
    return ARRAY_FORMATS[suffix]


def write_array(
    array: Array | StoredArray,
    destination: Destination,
    *,
    replace: bool = False,
    format: str | None = None,
) -> None:
    """Write `npy`, `h5` or `mat`. The last two call the array `tensor`."""
    from sopd_cli.tensors.blocks import gather, pieces

    format = format or array_format(destination)
    if format == "mat":
        _require_small([array], destination)
        whole = gather(array) if isinstance(array, StoredArray) else array
        write_matlab({"tensor": whole}, destination, replace)
    elif format == "h5":
        with new_hdf5(destination, replace) as hdf5:
            dataset = hdf5.create_dataset("tensor", array.shape, array.dtype)
            for box, entries in pieces(array) if isinstance(array, StoredArray) else [(..., array)]:
                dataset[box] = entries
    else:
        with open_output(destination, replace) as file:
            _write_npy(array, file)


def _write_npy(array: Array | StoredArray, file: IO[bytes]) -> None:
    """`numpy.save` fails on a pipe, and needs the whole array."""
    from sopd_cli.tensors.blocks import pieces

    if isinstance(array, StoredArray):
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        parts: Iterable[Array] = (entries for _, entries in pieces(array))
    else:
        header = npy_format.header_data_from_array_1_0(array)
        parts = [array.T if header["fortran_order"] else array]
    npy_format.write_array_header_1_0(file, header)
    file.writelines(raw_bytes(entries).data for entries in parts)


def write_hdf5(arrays: dict[str, Array], destination: Destination, replace: bool) -> None:
    with new_hdf5(destination, replace) as file:
        for path, array in arrays.items():
            file[path] = array.tolist() if array.dtype.kind in "UO" else array


def write_matlab(variables: dict[str, Any], destination: Destination, replace: bool) -> None:
    from scipy.io import savemat

    _require_small(variables.values(), destination)
    with open_output(destination, replace, seekable=True) as file:
        savemat(file, variables, oned_as="column", long_field_names=True)


def _require_small(values: Iterable[Any], destination: Destination) -> None:
    if any(getattr(value, "nbytes", 0) >= MATLAB_MAX_BYTES for value in values):
        raise SopdError(f"{destination}: a .mat array holds 2 GB at most; write .h5 instead")


@contextmanager
def new_hdf5(destination: Destination, replace: bool) -> Iterator[Any]:
    """An HDF5 file that every reader since HDF5 1.8 opens, and that appears whole."""
    import h5py

    require_sound_hdf5()
    with (
        open_output(destination, replace, seekable=True) as file,
        h5py.File(file, "w", libver=("v108", "v108")) as hdf5,
    ):
        yield hdf5
