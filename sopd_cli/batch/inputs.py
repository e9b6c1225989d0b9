"""Paths, folders, lists and patterns become inputs, each with a name of its own.

Folders grow between runs, so an input's `stem`, which decides its output and its shard, follows
from its path below the folder or pattern that found it and from its dataset, and from nothing else.
"""

import codecs
import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from sopd_cli.batch.outcome import explain
from sopd_cli.batch.outputs import PARTIAL_SUFFIX, RESULT_SUFFIX
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files import reading, results
from sopd_cli.files.sources import STREAM, SUFFIXES, ReadOptions, Source

NOTHING_FOUND = (
    "there are no inputs; a folder is searched for known suffixes only, so name other files with "
    "a pattern such as 'data/*.txt'"
)
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Input:
    source: Source
    stem: str
    problem: str | None = None  # why it can't even be listed

    @property
    def parent(self) -> str:
        """The name of the folder that holds it."""
        return Path(os.path.normpath(Path(self.source.path).absolute())).parent.name

    def in_shard(self, index: int, count: int) -> bool:
        """What can't be listed, or may be a mistyped folder, is missing from every shard."""
        path = self.source.path
        is_known = self.source.is_stdin or path.lower().endswith(SUFFIXES) or os.path.lexists(path)
        digest = hashlib.sha256(os.fsencode(self.stem)).digest()
        return bool(self.problem) or not is_known or int.from_bytes(digest[:8]) % count == index


def is_tensor_file(path: str) -> bool:
    """Whether a file that a search found is data. The results of an earlier run are not."""
    return not is_result_file(path)


def is_result_file(path: str) -> bool:
    if path.endswith((RESULT_SUFFIX, PARTIAL_SUFFIX)):
        return True
    return not path.endswith(".npy") and results.is_result(path)


def is_collection(source: Source) -> bool:
    """Whether an argument stands for any number of inputs, however many it has today."""
    return _is_folder(source) or _is_pattern(source.path) or _has_wildcard(source.dataset)


def has_dataset(path: str, pattern: str, options: ReadOptions) -> bool:
    found = _find_datasets(Input(Source(path), ""), pattern, options)
    return any(item.problem is None for item in found)


def parse_arguments(arguments: Iterable[str], dataset: str | None) -> list[Source]:
    sources = [Source.parse(argument) for argument in arguments]
    for source in sources:
        if not source.path:
            raise UsageError("an input's name is empty; give a path, or - for stdin")
        if dataset is not None and source.dataset not in (None, dataset.strip("/")):
            raise UsageError(f"{source} and --dataset {dataset} disagree; give only one of them")
    return sources


def read_list(path: str) -> list[str]:
    """The inputs in a file or stdin, one a line, or ended by NUL as `find -print0` writes them."""
    if path == STREAM and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("--files-from - reads a list from stdin; pipe one in, or name a file")
    try:
        content = sys.stdin.buffer.read() if path == STREAM else Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"--files-from {explain(error)}") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0\0" in content:
        raise UsageError(f"--files-from {path} is no list of names; give UTF-8 text, a name a line")
    content = content.removeprefix(codecs.BOM_UTF8)
    lines = content.split(b"\0") if b"\0" in content else content.splitlines()
    names = [os.fsdecode(line) for line in lines if line.strip()]
    return [f"./{name}" if name == STREAM else name for name in names]


def find_inputs(
    source: Source,
    dataset: str | None,
    options: ReadOptions,
    wanted: Callable[[str], bool] = is_tensor_file,
) -> Iterator[Input]:
    """The inputs that one argument names, in natural order. `dataset` is `--dataset`."""
    name = source.dataset or dataset
    for item in _find_files(source, wanted):
        if item.problem or name is None:
            yield item
        elif _has_wildcard(name):
            yield from _find_datasets(item, name, options)
        elif source.dataset:
            yield _with_dataset(item, name)
        else:
            yield replace(item, source=Source(item.source.path, name))


def slice_labels(inputs: list[Input]) -> tuple[str, ...]:
    """The shortest kind of name that tells the inputs apart."""
    one_file = len({item.source.path for item in inputs}) == 1
    datasets = [item.source.dataset or item.stem for item in inputs]
    short = [[name.rpartition("/")[2] for name in datasets], datasets] if one_file else []
    for labels in (*short, [item.stem for item in inputs], [str(item.source) for item in inputs]):
        if len(set(labels)) == len(inputs):
            return tuple(label.encode(errors="replace").decode() for label in labels)
    raise UsageError("--join has an input twice; name each input once")


def _find_files(source: Source, wanted: Callable[[str], bool]) -> Iterator[Input]:
    if _is_folder(source):
        root, matches = source.path, [source.path]
    elif _is_pattern(source.path):
        root = str(Path(*takewhile(lambda part: not _has_wildcard(part), Path(source.path).parts)))
        matches = glob.glob(source.path, recursive=True)  # noqa: PTH207  (it may be absolute)
    else:
        yield Input(Source(source.path), source.stem)
        return
    if not matches:
        yield Input(source, source.stem, "no file has this name or matches it as a pattern")
    problems: list[OSError] = []
    paths = {path for match in matches for path in _walk(match, problems.append)}
    yield from _below(root, filter(wanted, paths))
    for error in problems:
        yield Input(Source(error.filename), error.filename, error.strerror or explain(error))


def _walk(path: str, complain: Callable[[OSError], None]) -> Iterator[str]:
    """A file itself, or the visible files of a known kind in a folder."""
    if not Path(path).is_dir():
        yield path
        return
    for parent, folders, names in os.walk(path, onerror=complain):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if not name.startswith(".") and name.lower().endswith((*SUFFIXES, PARTIAL_SUFFIX)):
                yield f"{parent.rstrip('/')}/{name}"


def _below(folder: str, paths: Iterable[str]) -> Iterator[Input]:
    for path in sorted(paths, key=_natural):
        source = Source(path)
        yield Input(source, str(Path(path).parent.relative_to(folder) / source.stem))


def _find_datasets(item: Input, pattern: str, options: ReadOptions) -> Iterator[Input]:
    try:
        names = reading.list_datasets(item.source.path, options)
    except SopdError as error:
        yield replace(item, problem=str(error))
        return
    pattern = pattern.strip("/")
    matches = [pattern] if pattern in names else [name for name in names if _fits(name, pattern)]
    if not matches:
        some = ", ".join(names[:5]) + (", …" if names[5:] else "") or "none"
        problem = f"no dataset matches {pattern!r}; its datasets: {some}"
        yield replace(item, problem=problem)
    yield from (_with_dataset(item, name) for name in sorted(matches, key=_natural))


def _fits(name: str, pattern: str) -> bool:
    """As in a shell, a wildcard stays within one level."""
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _with_dataset(item: Input, name: str) -> Input:
    """A dataset's name is the file's to choose, so it never adds a folder to the output."""
    return Input(Source(item.source.path, name), f"{item.stem}-{name.replace('/', '-')}")


def _is_folder(source: Source) -> bool:
    return not source.is_stdin and os.path.isdir(source.path)  # noqa: PTH112  (never raises)


def _is_pattern(path: str) -> bool:
    return _has_wildcard(path) and not os.path.lexists(path)


def _has_wildcard(text: str | None) -> bool:
    return text is not None and bool(_WILDCARD.search(text))


def _natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts subject2 before subject10."""
    parts = re.split("([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
