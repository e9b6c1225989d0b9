"""Where results go, and the refusals that come before any work."""

import os
import stat
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import TYPE_CHECKING

from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.atomic import check_writable, is_stream, remove_stale
from sopd_cli.files.sources import STREAM, Source

if TYPE_CHECKING:
    from sopd_cli.batch.inputs import Input

RESULT_SUFFIX = ".sopd.h5"
PARTIAL_SUFFIX = ".partial"
NAME_BYTES = 255  # the most that the usual file systems take
OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".npy", ".npz", ".mat", ".tns", ".wav")
PLOT_FORMATS = (".png", ".svg", ".pdf", ".html")


@dataclass(frozen=True)
class Naming:
    """The rule that gives an input its output, from that input alone."""

    template: str
    fields: Mapping[str, str]  # those that are the same for every input
    makes_folders: bool = True

    @classmethod
    def choose(cls, output: str | None, many: bool, fields: Mapping[str, str]) -> Naming:
        """Interpret `--output`. `many` says that the inputs come from a folder, pattern or list."""
        if output is None:
            return cls("{stem}" + RESULT_SUFFIX, fields)
        _status(output)  # refuses a name that the system can't take
        if "{" in output and not Path(output).is_dir():
            _check_template(output, ["stem", "parent", *fields])
            return cls(output + ("{stem}" + RESULT_SUFFIX) * output.endswith("/"), fields)
        literal = output.replace("{", "{{").replace("}", "}}")
        if not is_stream(output) and (many or output.endswith("/") or Path(output).is_dir()):
            return cls(f"{literal.rstrip('/')}/{{stem}}{RESULT_SUFFIX}", fields)
        return cls(literal, fields, makes_folders=False)

    def output_of(self, item: Input) -> str:
        parent = item.parent if "{parent}" in self.template else ""
        name = self.template.format(stem=item.stem, parent=parent, **self.fields)
        return f"./{name}" if name == STREAM != self.template else name


def _check_template(template: str, known: list[str]) -> None:
    try:
        parts = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
    except ValueError:
        parts = [("", "", None)]
    if any(name not in known or spec or conversion for name, spec, conversion in parts):
        choices = ", ".join(f"{{{name}}}" for name in known)
        raise UsageError(f"--output {template} has an unknown field; choose from {choices}")


def partial_of(output: str) -> str:
    """A name without room for the suffix is cut, and a checksum keeps it apart from its like."""
    name = os.fsencode(Path(output).name)
    if len(name) + len(PARTIAL_SUFFIX) <= NAME_BYTES:
        return output + PARTIAL_SUFFIX
    ending = f"-{zlib.crc32(name):08x}{PARTIAL_SUFFIX}"
    kept = name[: NAME_BYTES - len(ending)].decode(errors="ignore")
    return str(Path(output).with_name(kept + ending))


def refuse_shared(outputs: Iterable[tuple[str, str]]) -> None:
    """Given each input's name and output, make sure that no two outputs are one."""
    owners: dict[str, str] = {}
    for name, output in outputs:
        key = os.path.normpath(output)
        if key not in owners or key == os.devnull:
            owners[key] = name
        elif owners[key] == name:
            raise UsageError(f"{name} is given twice; name each input once")
        elif output == STREAM:
            raise UsageError("stdout takes one result; give one input, or a folder as --output")
        else:
            remedy = _remedy(Source.parse(owners[key]), Source.parse(name))
            raise UsageError(
                f"{owners[key]} and {name} would both be written to {output}; {remedy}"
            )


def _remedy(one: Source, other: Source) -> str:
    first, second = Path(one.path), Path(other.path)
    if first != second and (first.parent, one.stem) == (second.parent, other.stem):
        return f"rename one, or choose a format with a pattern such as 'data/**/*{first.suffix}'"
    return (
        "give --output a folder or a template with {stem}, such as 'out/{parent}-{stem}.h5', or "
        "give their common folder as the input"
    )


def refuse_misnamed(outputs: Iterable[str]) -> None:
    for output in outputs:
        if output.lower().endswith(OTHER_FORMATS + PLOT_FORMATS):
            raise UsageError(
                f"{output} would hold HDF5; end its name in .h5, and use `sopd export` or "
                "`sopd plot` for other formats"
            )


def refuse_existing(
    paths: Iterable[str], inputs: Iterable[str], allowed: bool, remedy: str = "--force replaces it"
) -> None:
    """Refuse to write over an input or a special file, and unless `allowed` over any file."""
    found = {path: status for path in paths if (status := _status(path))}
    if not found:
        return
    read = ("/dev/stdin" if path == STREAM else path for path in inputs)  # as after `< FILE`
    protected = {_identity(status) for path in read if (status := _status(path, strict=False))}
    for path, status in found.items():
        if _identity(status) in protected:
            raise UsageError(f"{path} is an input, and is never overwritten; choose another output")
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"{path} is a folder or a special file; choose another output")
    if not allowed:
        others = f", and so do {len(found) - 1} more outputs" if len(found) > 1 else ""
        raise UsageError(f"{next(iter(found))} already exists{others}; {remedy}")


def prepare_folders(outputs: Iterable[str], create: bool = False) -> None:
    """Prove each output folder writable, and clear away what killed runs left in it."""
    files = [Path(output) for output in outputs if not is_stream(output)]
    for folder, output in {output.parent: output for output in files}.items():
        try:
            if create:
                folder.mkdir(parents=True, exist_ok=True)
            check_writable(output)
        except OSError as error:
            raise UsageError(f"{folder}: can't make this folder ({error.strerror})") from None
        except SopdError as error:
            raise UsageError(str(error)) from None
        remove_stale(folder)


def check_outputs(outputs: list[str], force: bool, inputs: Iterable[str] = ()) -> None:
    """Every refusal, for a command that writes a few named files."""
    if folders := [output for output in outputs if output.endswith("/")]:
        raise UsageError(f"{folders[0]} names a folder, and one file is written; add its name")
    if len({os.path.realpath(output) for output in outputs}) < len(outputs):
        raise UsageError(f"{outputs[-1]} is named for two outputs; give each its own")
    refuse_existing([output for output in outputs if not is_stream(output)], inputs, force)
    prepare_folders(outputs)


def _status(path: str, strict: bool = True) -> os.stat_result | None:
    try:
        return Path(path).stat()
    except FileNotFoundError, NotADirectoryError:
        return None
    except (OSError, ValueError) as error:
        if not strict:
            return None
        cause = getattr(error, "strerror", error)
        raise UsageError(f"can't write {path}: {cause}; choose another output") from None


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
