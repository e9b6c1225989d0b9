"""From a source to `Data`: recognise the format, choose the array, check its size, read it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib import import_module

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import SopdError
from sopd_cli.files.container import (
    Container,
    Header,
    Variable,
    blaming,
    check_header,
    stays_in_place,
)
from sopd_cli.files.labels import given_labels
from sopd_cli.files.npy import NpyPipe, raw_bytes
from sopd_cli.files.pipes import find_pipe, first_bytes, seekable_path
from sopd_cli.files.sources import DEFAULTS, ReadOptions, Source, SourceLike
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.stored import HeldArray, StoredArray

# A format's first bytes, and the module and class that read it. Anything else is text.
READERS = {
    b"\x93NUMPY": "npy.NpyFile",
    b"PK\x03\x04": "npy.NpzFile",
    b"\x89HDF": "hdf5.Hdf5File",
    b"MATLAB 7": "matlab.Matlab73File",
    b"MATLAB 5": "matlab.Matlab5File",
    b"CDF\x01": "netcdf.ClassicFile",
    b"CDF\x02": "netcdf.ClassicFile",
    **dict.fromkeys((b"RIFF", b"RIFX", b"RF64"), "wav.WavFile"),
}
REFUSALS = {
    b"\x80": "is a pickle, which could run code and is never loaded; save it with numpy.save",
    b"CDF\x05": "is netCDF's CDF-5 variant; convert it with `nccopy -k nc4`",
    b"\x0e\x03\x13\x01": "is HDF4; convert it with `h4toh5`",
}


def read(source: SourceLike, options: ReadOptions = DEFAULTS) -> Data:
    """The tensor in a file or a pipe."""
    return _read(Source.parse(source), options)


def read_matrix(source: SourceLike, options: ReadOptions = DEFAULTS) -> Data:
    """A dense matrix, such as a design or a recording. A vector becomes one column."""
    source = Source.parse(source)
    data = _read(source, options, as_matrix=True)
    with blaming(source):
        if data.entries.ndim > 2:
            raise SopdError(f"has the shape {format_shape(data.entries.shape)}; give a matrix")
        data.entries = _dense(data.entries, options)
    return data


def read_mask(source: Source, data: Data, options: ReadOptions) -> Array:
    """Where `data` is observed. One mask may serve every joined slice, or tensor of a stack."""
    plain = ReadOptions(allow_external=options.allow_external, max_memory=options.max_memory)
    shape = data.entries.shape
    part = shape[:-1] if options.joined else shape
    found = _read(source, plain, as_matrix=len(part) == 2)
    mask = found.entries
    if any(data.labels.get(mode, names) != names for mode, names in found.labels.items()):
        raise SopdError(f"the mask {source} has other labels; give it the same ones, in order")
    if mask.shape not in (shape, part, part[options.each :]):
        raise SopdError(
            f"has the shape {format_shape(shape)}, but the mask {source} has "
            f"{format_shape(mask.shape)}; give --observed one of the same shape"
        )
    mask = _dense(mask, options)
    if mask.dtype != bool:
        numbers, mask = mask, mask == 1
        if np.count_nonzero(numbers) != np.count_nonzero(mask):
            raise SopdError(f"the mask {source} may hold only 0 and 1, or false and true")
    if mask.shape == shape:
        return mask
    if options.joined:
        return np.broadcast_to(mask[..., None], shape).copy()
    return np.broadcast_to(mask, shape)


def describe_header(source: SourceLike, options: ReadOptions = DEFAULTS) -> Header:
    """The size of what `read` would return."""
    source = Source.parse(source)
    with _opened(source, options) as container:
        return container.choose(source.dataset).header


def would_stream(source: SourceLike, options: ReadOptions) -> bool:
    """Whether `read` would leave the entries in their file. It is false for what can't be read."""
    source = Source.parse(source)
    with suppress(SopdError), _opened(source, options) as container:
        return stays_in_place(container.choose(source.dataset), options)
    return False


def list_datasets(path: SourceLike, options: ReadOptions = DEFAULTS) -> list[str]:
    """The names of a file's real matrices and tensors."""
    with _opened(Source.parse(path), options) as container:
        variables = container.variables()
    return [name for name, found in variables.items() if name and found.is_real and found.order > 1]


def digest(data: Data) -> str:
    """A fingerprint of an input as it was read. It tells a changed input, not a forged one."""
    import xxhash

    entries = data.entries
    if isinstance(entries, np.ndarray):
        entries = HeldArray(entries, data.chunks)
    if isinstance(entries, StoredArray):
        arrays = [entries.fingerprint()]
    else:
        arrays = [*entries.coords, entries.data]
    if data.observed is not None:
        arrays.append(data.observed)
    implies_gaps = data.is_sparse and data.unlisted_missing  # an array holds them as NaN
    facts = (entries.shape, entries.dtype.str, implies_gaps, sorted(data.labels.items()))
    state = xxhash.xxh3_128(ascii(facts).encode())
    for array in arrays:
        is_transposed = array.flags.fnc
        state.update(f"{array.dtype.str} {is_transposed}".encode())
        state.update(raw_bytes(array.T if is_transposed else array).data)
    return f"xxh3:{state.hexdigest()}"


def _read(source: Source, options: ReadOptions, as_matrix: bool = False) -> Data:
    with _opened(source, options) as container:
        container.expects_matrix = as_matrix
        options = replace(options, in_place="never") if as_matrix else options
        variable = container.choose(source.dataset)
        _refuse_idle_options(container, variable, options)
        if as_matrix and variable.header.ndim == 1:
            variable = _as_column(variable)
        check_header(variable, options)
        if variable.leave and stays_in_place(variable, options):
            data = variable.leave()
        else:
            data = variable.load()
        data.is_list = variable.listed
        _add_labels(data, options)
        if options.observed is not None:
            data.observed = read_mask(options.observed, data, options)
    return data


def _as_column(vector: Variable) -> Variable:
    shape = (*(vector.header.shape or ()), 1)
    return Variable.dense(shape, vector.header.dtype, lambda: Data(vector.load().entries[:, None]))


@contextmanager
def _opened(source: Source, options: ReadOptions) -> Iterator[Container]:
    with blaming(source), closing(_open(source.path, options)) as container:
        yield container


def _open(path: str, options: ReadOptions) -> Container:
    magic = first_bytes(path)
    if not magic:
        raise SopdError("is empty; check the program that wrote it")
    if refusal := _lookup(REFUSALS, magic):
        raise SopdError(refusal)
    reader = _lookup(READERS, magic)
    if reader == "npy.NpyFile" and (pipe := find_pipe(path)):
        pipe.container = pipe.container or NpyPipe(pipe)
        return pipe.container
    if reader is None:
        # HDF5's own leading bytes may come after a user block.
        is_hdf5 = path.lower().endswith((".h5", ".hdf5", ".hdf", ".he5", ".jld2"))
        reader = "hdf5.Hdf5File" if is_hdf5 else "text.TextFile"
    module, name = reader.split(".")
    return getattr(import_module(f"sopd_cli.files.{module}"), name)(seekable_path(path), options)


def _lookup(table: dict[bytes, str], magic: bytes) -> str | None:
    return next((entry for start, entry in table.items() if magic.startswith(start)), None)


def _refuse_idle_options(container: Container, variable: Variable, options: ReadOptions) -> None:
    describes_table = options.columns or options.count_rows or options.layout != "auto"
    if describes_table and not container.is_text:
        raise SopdError("is no text table, so --layout, --columns and --count-rows don't apply")
    if not variable.listed and (options.mirror or options.unlisted == "missing"):
        raise SopdError("is a full array, not a list, so --mirror and --unlisted don't apply")


def _add_labels(data: Data, options: ReadOptions) -> None:
    for mode, labels in given_labels(data.entries.ndim, options).items():
        if len(labels) != (size := data.entries.shape[mode]):
            raise SopdError(
                f"mode {mode + 1} has {size} rows, but --labels gives it {len(labels)} labels; "
                "give one a line, without a header"
            )
        own = data.labels.get(mode, labels)
        if own != labels and sorted(own) == sorted(labels):
            data.warnings.append(
                f"--labels gives mode {mode + 1} its own labels in another order. "
                "Its rows were renamed, not moved."
            )
        data.labels[mode] = labels


def _dense(entries: Array, options: ReadOptions) -> Array:
    if isinstance(entries, np.ndarray):
        return entries
    size = int(np.prod(entries.shape, dtype=object))
    require_memory(8 * size, f"a full {format_shape(entries.shape)} array", options.max_memory)
    return entries.toarray()
