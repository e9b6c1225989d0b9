"""Saving and loading results. Nothing in a file is trusted until it has been checked."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError
from sopd_cli.files.arrays import new_hdf5
from sopd_cli.files.atomic import Destination
from sopd_cli.files.container import blaming, shown
from sopd_cli.files.external import GuardedFile
from sopd_cli.files.hdf5 import read_dataset
from sopd_cli.files.packing import text_attribute
from sopd_cli.files.pipes import first_bytes, seekable_path
from sopd_cli.files.result_layout import (
    COLUMNS,
    FORMAT,
    FORMAT_VERSION,
    JSON_ATTRIBUTES,
    SOURCE_ATTRIBUTES,
    TABLES,
    TEXT_ATTRIBUTES,
)
from sopd_cli.files.result_writer import write_model
from sopd_cli.files.sources import Source, SourceLike
from sopd_cli.machine import require_memory
from sopd_cli.models.result import MODELS, SCALARS, Record, Result
from sopd_cli.status import Status


@dataclass(kw_only=True)
class Summary(Record):
    rank: int | tuple[int, ...]


def save(result: Result, destination: Destination, *, replace: bool = False) -> None:
    """Write a result, whole or not at all, to a file or with `-` to stdout."""
    with new_hdf5(destination, replace) as file:
        write_model(file["/"].id, result)


def load(source: SourceLike) -> Result:
    """Read a result from a file, from `FILE::ranks/5` or with `-` from stdin."""
    with _opened(source) as (file, group):
        result = _read_model(file, group)
        ranks = file.find("ranks", group) or ()
        for rank in sorted(map(int, ranks)):
            result.ranks[rank] = _read_model(file, file.find(f"ranks/{rank}", group))
    return result


def read_summary(source: SourceLike) -> Summary:
    with _opened(source) as (file, group):
        facts = _read_facts(file, group)
        del facts["axes"]
        rank = group.attrs["rank"].tolist()
        return Summary(**facts, rank=tuple(rank) if isinstance(rank, list) else rank)


def is_result(source: SourceLike) -> bool:
    """Whether a source claims to be a result, of any version."""
    try:
        with _opened(source):
            return True
    except SopdError:
        return False


@contextmanager
def _opened(source: SourceLike) -> Iterator[tuple[GuardedFile, h5py.Group]]:
    source = Source.parse(source)
    not_a_result = SopdError("is not a sopd result; give a file that a fitting command wrote")
    with blaming(source):
        if not first_bytes(source.path).startswith(b"\x89HDF"):
            raise not_a_result
        with closing(GuardedFile(seekable_path(source.path))) as file:
            if text_attribute(file.root.attrs, "format") != FORMAT:
                raise not_a_result
            group = file.find(source.dataset or "")
            if not isinstance(group, h5py.Group) or "format" not in group.attrs:
                ranks = ", ".join(f"ranks/{r}" for r in sorted(map(int, file.find("ranks") or ())))
                raise SopdError(f"has no such model; it holds {ranks or 'only one'}")
            yield file, group


def _read_facts(file: GuardedFile, group: h5py.Group) -> dict[str, Any]:
    attributes = group.attrs
    if (version := int(attributes["format_version"])) != FORMAT_VERSION:
        raise SopdError(f"is in result format {version}, unknown to this release; upgrade sopd")
    facts: dict[str, Any] = {name: text_attribute(attributes, name) for name in TEXT_ATTRIBUTES}
    facts |= {name: text_attribute(file.root.attrs, name) for name in SOURCE_ATTRIBUTES}
    if facts["model"] not in MODELS:
        raise SopdError(f"holds the unknown model {shown(facts['model'])}; upgrade sopd")
    facts["shape"] = tuple(map(int, attributes["shape"]))
    facts["seed"] = int(text_attribute(attributes, "seed"))
    for name, kind in JSON_ATTRIBUTES.items():
        facts[name] = json.loads(text_attribute(attributes, name) or json.dumps(kind()))
        _require(isinstance(facts[name], kind), f"the attribute {name} is of the wrong kind")
    facts["axes"] = {path: tuple(axes) for path, axes in facts["axes"].items()}

    scalars = {name: _read_array(file, file.find(name, group), name) for name in SCALARS}
    leading = scalars["relative_error"].shape[:1]
    for name, array in scalars.items():
        kinds = "U" if name == "status" else "fiu"
        is_right = array.shape == leading and array.dtype.kind in kinds
        _require(is_right, f"{name} has the wrong shape or type")
        facts[name] = array if leading else array.item()
    _require(set(scalars["status"].flat) <= set(Status), "its status is unknown")
    return facts


def _read_model(file: GuardedFile, group: h5py.Group) -> Result:
    facts = _read_facts(file, group)
    paths = [path for path in file.names(group) if path.split("/")[0] not in ("ranks", *SCALARS)]
    nodes = {path: file.find(path, group) for path in paths}
    datasets = {
        path: node
        for path, node in nodes.items()
        if isinstance(node, h5py.Dataset) and not node.is_scale
    }
    require_memory(sum(dataset.nbytes for dataset in datasets.values()), "this result")
    arrays = {path: _read_array(file, dataset, path) for path, dataset in datasets.items()}

    def take(folder: str, order: Iterable[str] = ()) -> dict[str, Any]:
        """A group's arrays, in their own order and not HDF5's alphabetical one."""
        first = [f"{folder}/{name}" for name in order if f"{folder}/{name}" in arrays]
        inside = dict.fromkeys(first + [path for path in arrays if path.startswith(f"{folder}/")])
        return {path.partition("/")[2]: arrays.pop(path) for path in inside}

    fields: dict[str, Any] = {table: take(table, COLUMNS) for table in TABLES}
    fields |= {"factors": take("factors", facts["symmetry"]), "checkpoint": take("checkpoint")}
    labels = {letter: names.tolist() for letter, names in take("labels").items()}
    weights = arrays.pop("weights", None)
    result = Result(**facts, **fields, labels=labels, weights=weights, arrays=arrays)
    _check_model(result)
    return result


def _read_array(file: GuardedFile, dataset: Any, path: str) -> Any:
    _require(isinstance(dataset, h5py.Dataset), f"{shown(path)} is missing")
    array = np.asarray(read_dataset(file, dataset))
    if h5py.check_string_dtype(dataset.dtype):
        texts = [text.decode() for text in array.ravel().tolist()]
        return np.array(texts, object if path.startswith("labels/") else str).reshape(array.shape)
    _require(array.dtype.kind in "biuf", f"{shown(path)} holds neither numbers nor text")
    return array


def _check_model(result: Result) -> None:
    """Check that the arrays fit together, so that nothing downstream meets a surprise."""
    try:
        sizes = parse_symmetry(result.symmetry).sizes(result.shape)
    except SopdError:
        sizes = {}
    _require(bool(sizes), "its symmetry doesn't match its shape")
    leading = np.shape(result.relative_error)
    core = result.arrays.get("core")
    needs_all = result.model == "cp" or core is not None
    _require(result.model != "cp" or result.weights is not None, "its weights are missing")
    present = result.factors.keys()
    is_complete = present == sizes.keys() if needs_all else present and present <= sizes.keys()
    _require(bool(is_complete), "its factors don't match its symmetry")
    if core is not None:
        _require(core.ndim == len(leading) + len(result.shape), "its core has the wrong order")
    if (weights := result.weights) is not None:
        is_right = weights.ndim and weights.shape[:-1] == leading and weights.dtype.kind == "f"
        _require(bool(is_right), "its weights have the wrong shape or type")
    rank = result.rank
    for mode, letter in enumerate(result.symmetry):
        if (factor := result.factors.get(letter)) is not None:
            shape = (*leading, sizes[letter], rank[mode] if isinstance(rank, tuple) else rank)
            is_right = factor.shape == shape and factor.dtype.kind == "f"
            _require(is_right, f"factor {letter} has the wrong shape or type")
    for letter, labels in result.labels.items():
        is_right = len(labels) == sizes.get(letter, len(labels))
        _require(is_right, f"the labels of {shown(letter)} don't match its size")
    for table in TABLES:
        shapes = {column.shape for column in getattr(result, table).values()}
        _require(len(shapes) <= 1, f"the columns of {table} differ in length")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise SopdError(f"is a damaged result: {fault}; fit it again")
