"""What every format offers: named variables whose size is known before they are read."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sopd_cli.algebra.symmetry import format_shape
from sopd_cli.errors import MemoryShortage, SopdError, UsageError
from sopd_cli.files.sources import ReadOptions
from sopd_cli.machine import WORKING_FACTOR, array_room, require_memory
from sopd_cli.monitor import Interrupted
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import MAX_ORDER, check_entries

FLOAT = np.dtype(np.float64)
LISTED = 20  # variables in a message
_NOT_REAL = {
    "c": "complex numbers",
    "O": "objects",
    "V": "records",
    **dict.fromkeys("SUT", "text"),
    **dict.fromkeys("mM", "dates or durations"),
}


@dataclass(frozen=True)
class Header:
    """An input's size in memory. Text doesn't state its shape, so its `nbytes` is an estimate."""

    shape: tuple[int, ...] | None
    dtype: np.dtype[Any]
    nbytes: int

    @property
    def ndim(self) -> int:
        return len(self.shape or ())


@dataclass(frozen=True)
class Variable:
    header: Header
    load: Callable[[], Data]
    listed: bool = False  # stored as coordinates and values
    leave: Callable[[], Data] | None = None  # like `load`, where the entries can stay in the file
    stacked_modes: int = 0  # the last ones, which count MATLAB's cells

    @classmethod
    def dense(
        cls,
        shape: Iterable[int],
        dtype: Any,
        load: Callable[[], Data],
        leave: Callable[[], Data] | None = None,
    ) -> Variable:
        sizes, dtype = tuple(map(int, shape)), np.dtype(dtype)
        return cls(Header(sizes, dtype, math.prod(sizes) * dtype.itemsize), load, leave=leave)

    @classmethod
    def sparse(cls, shape: Iterable[int], count: int, load: Callable[[], Data]) -> Variable:
        sizes = tuple(map(int, shape))
        return cls(Header(sizes, FLOAT, 8 * count * (len(sizes) + 1)), load, listed=True)

    @classmethod
    def unreadable(cls, dtype: str = "O") -> Variable:
        """Something that is no array of numbers, such as cells of text."""
        return cls.dense((), dtype, lambda: Data(np.empty((), dtype)))

    @property
    def is_real(self) -> bool:
        return self.header.dtype.kind not in _NOT_REAL

    @property
    def order(self) -> int:
        """An empty array or a MATLAB vector is less than a matrix, and a stack is as its cells."""
        shape = self.header.shape or ()
        if 0 in shape or self.header.dtype.kind not in "biufc":
            return 0
        return 1 if len(shape) == 2 and 1 in shape else len(shape) - self.stacked_modes

    def __str__(self) -> str:
        content = _NOT_REAL.get(self.header.dtype.kind)
        return content or format_shape(self.header.shape or ())


class Container:
    """An open file. A format without names has one variable, whose name is empty."""

    is_text = False
    expects_matrix = False  # set by the caller, for text that could also be a list of entries

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options

    def names(self) -> list[str]:
        return [""]

    def variable(self, name: str) -> Variable | None:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of the file."""

    def variables(self) -> dict[str, Variable]:
        return {name: found for name in sorted(self.names()) if (found := self.variable(name))}

    def choose(self, name: str | None) -> Variable:
        """The named variable, or the only tensor, or failing that the only matrix."""
        if name is not None:
            if variable := self.variable(name.strip("/")):
                return variable
            if self.names() == [""]:
                raise SopdError("this format has no named datasets; drop the dataset's name")
            raise SopdError(f"there is no dataset {name!r}; it has {_listing(self.variables())}")
        variables = self.variables()
        if "" in variables:
            return variables[""]
        for order in (3, 2, 1):
            fitting = {name: found for name, found in variables.items() if found.order >= order}
            if len(fitting) == 1:
                return fitting.popitem()[1]
            if fitting and order > 1:
                raise SopdError(
                    f"there are several arrays: {_listing(fitting)}; "
                    "choose one with --dataset NAME or FILE::NAME"
                )
        remedy = "save an array of numbers, as MATLAB's table2array(T) or double(X) gives"
        has_cells = any(found.header.dtype.hasobject for found in variables.values())
        raise SopdError(
            f"holds no tensor; it has {_listing(variables)}" + f"; {remedy}" * has_cells
        )


def stays_in_place(variable: Variable, options: ReadOptions) -> bool:
    """Whether an array is to be streamed from its file rather than loaded."""
    if variable.leave is None or options.in_place == "never" or options.observed is not None:
        return False
    is_large = WORKING_FACTOR * _needed(variable) > array_room(options.max_memory)
    return is_large or options.in_place == "always"


def check_header(variable: Variable, options: ReadOptions) -> None:
    """Refuse what is no real tensor, or too large, before anything is allocated for it."""
    header = variable.header
    if header.shape is None:
        return
    if header.dtype.hasobject:
        raise SopdError(
            "holds objects, such as pickles or cells, which are never loaded; "
            "save a plain array of numbers"
        )
    check_entries(header, options.each)
    if not stays_in_place(variable, options):
        what = f"a {format_shape(header.shape)} tensor"
        require_memory(_needed(variable), what, options.max_memory)


def _needed(variable: Variable) -> int:
    header, shape = variable.header, variable.header.shape or ()
    if variable.listed:  # the factors are dense, however few entries there are
        return header.nbytes + 8 * sum(shape)
    return header.nbytes if header.dtype.kind == "f" else 8 * math.prod(shape)


def check_order(order: int, options: ReadOptions) -> None:
    """Refuse a list of entries from its width."""
    if not 2 <= order - options.each <= MAX_ORDER:
        raise SopdError(
            f"holds no tensor: it has {max(order, 0)} columns of indices or labels before its "
            f"values, and needs 2 to {MAX_ORDER}; give --count-rows if it has no values"
        )


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one message that begins with its name."""
    try:
        yield
    except UsageError, Interrupted, ImportError:
        raise
    except SopdError as error:
        kind = MemoryShortage if isinstance(error, MemoryShortage) else SopdError
        raise kind(f"{source}: {error}") from error
    except MemoryError as error:
        raise SopdError(f"{source}: doesn't fit in this job's memory; run it with more") from error
    except UnicodeError as error:
        raise SopdError(
            f"{source}: is neither UTF-8 text nor .npy, .npz, HDF5, MATLAB 5 or later, or netCDF; "
            "unpack it if it is compressed, and save a table as 'CSV UTF-8'"
        ) from error
    except IsADirectoryError as error:
        raise SopdError(f"{source}: is a directory; name one of the files in it") from error
    except Exception as error:  # each format's library has its own kinds, and few are documented
        if isinstance(error, OSError) and error.errno:
            raise SopdError(f"{source}: {os.strerror(error.errno).lower()}") from error
        raise SopdError(
            f"{source}: is damaged or truncated ({error}); copy or save it again"
        ) from error


def shown(text: str, width: int = 40) -> str:
    """A user's text in quotes: short, and with nothing that a terminal would obey."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def _listing(variables: dict[str, Variable]) -> str:
    parts = [f"{shown(name, 200)} ({found})" for name, found in list(variables.items())[:LISTED]]
    if len(variables) > LISTED:
        parts.append(f"and {len(variables) - LISTED} more")
    return ", ".join(parts) or "no arrays"
