"""Writing an array that is computed as it goes."""

from numpy.lib import format as npy_format

from sopd_cli.errors import SopdError
from sopd_cli.files.arrays import MATLAB_MAX_BYTES, new_hdf5, write_array
from sopd_cli.files.atomic import Destination, open_output
from sopd_cli.files.npy import raw_bytes
from sopd_cli.tensors.blocks import gather, pieces
from sopd_cli.tensors.stored import StoredArray


def write_in_pieces(
    array: StoredArray, destination: Destination, replace: bool, format: str
) -> None:
    if format == "npy":
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        with open_output(destination, replace) as file:
            npy_format.write_array_header_1_0(file, header)
            for _, entries in pieces(array):
                file.write(raw_bytes(entries).data)
    elif format == "h5":
        with new_hdf5(destination, replace) as hdf5:
            dataset = hdf5.create_dataset("tensor", array.shape, array.dtype)
            for box, entries in pieces(array):
                dataset[box] = entries
    elif array.nbytes < MATLAB_MAX_BYTES:
        write_array(gather(array), destination, replace=replace, format=format)
    else:
        raise SopdError(f"{destination}: a .mat array holds 2 GB at most; write .h5 instead")
