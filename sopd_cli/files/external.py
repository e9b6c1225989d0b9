"""Opening HDF5 objects without letting a file read whatever other file it names.

External links, virtual datasets and external storage may lead to files under the input's folder.
Where a virtual dataset's source is gone, HDF5 would give zeros, so each source is opened first.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5l, h5o, h5p

from sopd_cli.errors import SopdError
from sopd_cli.files.container import shown
from sopd_cli.files.hdf5_library import require_sound_hdf5
from sopd_cli.files.pipes import SPOOL_PREFIX

MAX_HOPS = 16


class GuardedFile:
    """An HDF5 file, open for reading, with the other files that it leads to."""

    def __init__(self, path: Path, allow_external: bool = False) -> None:
        self.path = path
        self.allow_external = allow_external
        self.files: dict[Path, h5py.File] = {}
        self.root = self._open(path)

    def close(self) -> None:
        for file in self.files.values():
            file.close()

    def find(self, name: str, start: Any = None, hops: int = 0) -> Any:
        """The group or dataset at a path, or None. Links are followed here, one at a time."""
        if hops > MAX_HOPS:
            raise SopdError("has links that lead in a circle; save the data itself")
        node = self.root if start is None else start.file if name.startswith("/") else start
        for part in name.split("/"):
            if part in ("", "."):
                continue
            key = part.encode(errors="surrogateescape")
            if not isinstance(node, h5py.Group) or not node.id.links.exists(key):
                return None
            kind = node.id.links.get_info(key).type
            if kind == h5l.TYPE_HARD:
                node = _wrap(h5o.open(node.id, key))
            elif kind == h5l.TYPE_SOFT:
                node = self.find(os.fsdecode(node.id.links.get_val(key)), node, hops + 1)
            else:
                file_name, target = map(os.fsdecode, node.id.links.get_val(key))
                node = self._follow(node, file_name, target, hops)
        return node

    def names(self, start: Any = None, prefix: str = "", hops: int = 0) -> list[str]:
        """The path of every link, including those under groups in other files."""
        group = self.root if start is None else start
        links: dict[str, int] = {}
        group.id.links.visit(
            lambda name, link: links.update({os.fsdecode(name): link.type}), info=True
        )
        names = [prefix + name for name in links]
        for name, kind in links.items():
            if kind == h5l.TYPE_EXTERNAL and hops == 0:
                target = self.find(name, group)
                if isinstance(target, h5py.Group):
                    names += self.names(target, f"{prefix}{name}/", hops + 1)
        return names

    def checked(self, dataset: h5py.Dataset, hops: int = 0) -> h5py.Dataset:
        """The dataset, once every file that holds its entries is known to be there and allowed."""
        if dataset.id.get_offset() is not None:  # one plain block in this file
            return dataset
        creation = dataset.id.get_create_plist()
        if creation.get_layout() == h5d.VIRTUAL:
            for index in range(creation.get_virtual_count()):
                names = creation.get_virtual_filename(index), creation.get_virtual_dsetname(index)
                self._check_source(dataset, *names, hops)
        elif creation.get_external_count():
            return self._with_storage(dataset)
        for index in range(creation.get_nfilters()):
            _require_filter(creation.get_filter(index)[0])
        return dataset

    def _check_source(self, dataset: h5py.Dataset, file_name: str, target: str, hops: int) -> None:
        if "%" in (file_name + target).replace("%%", ""):
            raise SopdError("is a virtual dataset over a pattern of names; save the data itself")
        literal_name, literal_target = file_name.replace("%%", "%"), target.replace("%%", "%")
        source = self._follow(dataset, literal_name, literal_target, hops)
        if not isinstance(source, h5py.Dataset) or source.external:
            raise SopdError(f"its source {shown(target)} is no plain dataset; save the data itself")
        self.checked(source, hops + 1)

    def _with_storage(self, dataset: h5py.Dataset) -> h5py.Dataset:
        """Reopen a dataset so that its raw files are sought beside it, where they were checked."""
        remaining = dataset.nbytes
        for file_name, offset, size in dataset.external:
            needed = min(size, remaining)
            remaining -= needed
            if self._locate(dataset, file_name).stat().st_size < offset + needed:
                raise SopdError(f"its data file {shown(file_name, 200)} is truncated; restore it")
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(Path(dataset.file.filename).absolute().parent))
        file, name = dataset.file, dataset.name
        dataset.id.close()  # HDF5 keeps the prefix with which a dataset was first opened
        return h5py.Dataset(h5d.open(file.id, name.encode(), access))

    def _follow(self, node: Any, file_name: str, target: str, hops: int) -> Any:
        file = node.file if file_name == "." else self._open(self._locate(node, file_name))
        found = self.find(target, file, hops + 1)
        if found is None:
            raise SopdError(
                f"refers to {shown(target, 200)} in {shown(file_name, 200)}, which is gone; "
                "restore it"
            )
        return found

    def _locate(self, node: Any, file_name: str) -> Path:
        path = Path(node.file.filename).parent / file_name
        if not self.allow_external and not path.resolve().is_relative_to(self._folder):
            raise SopdError(
                f"refers to {shown(file_name, 200)}, outside its own folder; "
                "give --allow-external if you trust it"
            )
        if not path.is_file():
            raise SopdError(f"refers to {shown(file_name, 200)}, which is gone; restore it")
        return path

    @cached_property
    def _folder(self) -> Path:
        """A pipe has no folder: its spool's neighbours are other people's temporary files."""
        return self.path if self.path.name.startswith(SPOOL_PREFIX) else self.path.resolve().parent

    def _open(self, path: Path) -> h5py.File:
        if path not in self.files:
            self.files[path] = open_hdf5(path)
        return self.files[path]


def open_hdf5(path: Path) -> h5py.File:
    """Readers need no lock, and on NFS and Lustre they can't have one."""
    require_sound_hdf5()
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # the calling program has it open, and the flags must agree


def _wrap(identifier: Any) -> Any:
    if isinstance(identifier, h5d.DatasetID):
        return h5py.Dataset(identifier, readonly=True)
    return h5py.Group(identifier) if isinstance(identifier, h5py.h5g.GroupID) else None


def _require_filter(code: int) -> None:
    if not h5py.h5z.filter_avail(code):
        import hdf5plugin  # noqa: F401  (registers Blosc, LZ4, Zstd and others)
    if not h5py.h5z.filter_avail(code):
        raise SopdError(f"is compressed with the unknown HDF5 filter {code}; repack it with gzip")
