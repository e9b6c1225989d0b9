"""Where an input is and how to read it. Nothing here loads NumPy, so planning a batch is quick."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import UsageError

STREAM = "-"  # stdin as an input, stdout as an output
STDOUT = (STREAM, "/dev/stdout", "/dev/fd/1")
MATRIX_LAYOUTS = ("matrix", "plain", "headed", "framed")  # the last three say where names are
LAYOUTS = ("auto", "long", *MATRIX_LAYOUTS)
UNLISTED = ("zero", "missing")
JOINED_LABELS = "--join labels the mode {} with the names of its inputs; drop its --labels"

# What a folder is searched for. A file that is named directly is recognised by its content.
SUFFIXES = (
    *(".npy", ".npz", ".h5", ".hdf5", ".hdf", ".he5", ".mat", ".nc", ".nc4", ".cdf"),
    *(".tns", ".mtx", ".csv", ".tsv", ".tns.gz", ".mtx.gz", ".csv.gz", ".tsv.gz", ".wav"),
)


@dataclass(frozen=True)
class Source:
    """A file or stdin, and where it holds several arrays, the name of one."""

    path: str
    dataset: str | None = None

    @classmethod
    def parse(cls, source: SourceLike) -> Source:
        """Split `FILE::DATASET`, unless a file has that very name."""
        if isinstance(source, Source):
            return source
        text = os.fspath(source)
        path, separator, dataset = text.rpartition("::")
        if not separator or os.path.lexists(text):
            return cls(text)
        return cls(path, dataset.strip("/") or None)

    def __str__(self) -> str:
        return self.path if self.dataset is None else f"{self.path}::{self.dataset}"

    @property
    def is_stdin(self) -> bool:
        return self.path == STREAM

    @property
    def stem(self) -> str:
        """The file's name without the suffix of its format."""
        path = Path("stdin" if self.is_stdin else self.path)
        return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


type SourceLike = Source | str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    symmetry: str | None = None  # modes of one letter share their labels and their size
    each: bool = False  # the first mode counts tensors, and has no letter
    joined: bool = False  # the input is one slice, and the next letter is that of the slices
    directed: bool = False  # modes of one letter need not hold mirrored entries

    observed: Source | None = None
    unlisted: str = "zero"
    mirror: bool = False
    labels: dict[str, str] = field(default_factory=dict)  # paths by letter

    layout: str = "auto"
    columns: str | None = None
    count_rows: bool = False

    allow_external: bool = False
    max_memory: int | None = None
    in_place: str = "never"  # when an array stays in its file: or "if large", or "always"

    def __post_init__(self) -> None:
        if self.unlisted not in UNLISTED:
            raise UsageError(f"--unlisted can't be {self.unlisted!r}; choose zero or missing")
        if self.layout not in LAYOUTS:
            raise UsageError(f"--layout can't be {self.layout!r}; choose from {', '.join(LAYOUTS)}")
        if self.count_rows and self.layout in MATRIX_LAYOUTS:
            raise UsageError(f"--count-rows reads a long table; drop it or --layout {self.layout}")
        for path in self.labels.values():
            if Source.parse(path).dataset:
                raise UsageError(
                    f"--labels reads a text file, not a dataset such as {path}; save the labels "
                    "one a line, as numpy.savetxt('names.txt', names, '%s') does"
                )
        if self.symmetry is None:
            return
        symmetry = parse_symmetry(self.symmetry)
        if self.mirror and not symmetry.shared:
            raise UsageError(
                f"--mirror swaps modes that share a letter, and '{self.symmetry}' repeats none; "
                "give a symmetry such as iik"
            )
        if unknown := sorted(set(self.labels) - set(symmetry.letters)):
            raise UsageError(f"--labels names {unknown[0]!r}, which is not in '{self.symmetry}'")

    @property
    def order(self) -> int | None:
        """How many modes the symmetry gives the input."""
        return len(self.symmetry) + self.each if self.symmetry else None

    def recorded(self) -> dict[str, object]:
        """Those that decide which tensor a file holds, as a result keeps them."""
        names = ("unlisted", "mirror", "layout", "columns", "count_rows")
        return {name: getattr(self, name) for name in names} | {"observed": bool(self.observed)}


DEFAULTS = ReadOptions()
