"""Writing one array, in the format that its destination names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.atomic import Destination, open_output
from sopd_cli.files.npy import write_npy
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
    format = format or array_format(destination)
    if isinstance(array, StoredArray):
        from sopd_cli.files.in_pieces import write_in_pieces

        write_in_pieces(array, destination, replace, format)
    elif format == "npy":
        with open_output(destination, replace) as file:
            write_npy(array, file)
    else:
        {"h5": write_hdf5, "mat": write_matlab}[format]({"tensor": array}, destination, replace)


def write_hdf5(arrays: dict[str, Array], destination: Destination, replace: bool) -> None:
    with new_hdf5(destination, replace) as file:
        for path, array in arrays.items():
            file[path] = array.tolist() if array.dtype.kind in "UO" else array


def write_matlab(variables: dict[str, Any], destination: Destination, replace: bool) -> None:
    from scipy.io import savemat

    if any(getattr(value, "nbytes", 0) >= MATLAB_MAX_BYTES for value in variables.values()):
        raise SopdError(f"{destination}: a .mat array holds 2 GB at most; write .h5 instead")
    with open_output(destination, replace, seekable=True) as file:
        savemat(file, variables, oned_as="column", long_field_names=True)


@contextmanager
def new_hdf5(destination: Destination, replace: bool) -> Iterator[Any]:
    """An HDF5 file that every reader since HDF5 1.8 opens, and that appears whole."""
    import h5py

    with (
        open_output(destination, replace, seekable=True) as file,
        h5py.File(file, "w", libver=("v108", "v108")) as hdf5,
    ):
        yield hdf5
