"""From the options that say how to read an input, to the tensor that a command looks at."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sopd_cli.cli.options import READING
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.sources import ReadOptions, Source

if TYPE_CHECKING:
    from sopd_cli.tensors.data import Data


def read_options(parameters: dict[str, Any], **others: Any) -> ReadOptions:
    """From a command's parameters. `others` are further `ReadOptions`."""
    given = {item.name: parameters[item.name] for item in READING if item.name in parameters}
    given["observed"] = Source.parse(given["observed"]) if given.get("observed") else None
    given["labels"] = files_by_letter("--labels", given.get("labels", ()))
    return ReadOptions(**given | others)


def read_fitted(path: str | None, options: ReadOptions) -> Data | None:
    """What `--tensor` names. A folder or a pattern is joined, as it was for the fit."""
    if path is None:
        return None
    from sopd_cli.batch.inputs import NOTHING_FOUND, find_inputs, is_collection, slice_labels
    from sopd_cli.batch.joining import read_joined

    if not is_collection(source := Source.parse(path)):
        return read_tensor(source, options)
    inputs = list(find_inputs(source, None, options))
    if faults := [item.problem for item in inputs if item.problem] if inputs else [NOTHING_FOUND]:
        raise SopdError(f"--tensor {path}: {faults[0]}")
    return read_joined([item.source for item in inputs], slice_labels(inputs), options)


def read_tensor(source: Source, options: ReadOptions) -> Data:
    """For a command that only looks at a tensor."""
    from sopd_cli.files.reading import read

    data = read(source, replace(options, in_place="if large"))
    data.site.max_memory = options.max_memory
    return data


def files_by_letter(option: str, pairs: tuple[str, ...]) -> dict[str, str]:
    """Parse the values of a repeated `LETTER=FILE` option."""
    files = {}
    for pair in pairs:
        letter, _, path = pair.partition("=")
        if len(letter) != 1 or not path:
            raise UsageError(f"{option} can't be {pair!r}; give LETTER=FILE, such as i=names.txt")
        if letter in files:
            raise UsageError(f"{option} names {letter!r} twice; give each letter one file")
        files[letter] = path
    return files
