"""The options that say how to read an input, for every command that reads one."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sopd_cli.cli.options import PATH
from sopd_cli.errors import UsageError
from sopd_cli.files.sources import LAYOUTS, UNLISTED, ReadOptions, Source

if TYPE_CHECKING:
    from sopd_cli.tensors.data import Data

_OPTIONS: dict[str, dict[str, Any]] = {
    "observed": {"metavar": "FILE", "help": "A mask that is false where an entry is missing."},
    "unlisted": {
        "type": click.Choice(UNLISTED),
        "default": "zero",
        "help": "What the entries that a list omits are.  [default: zero]",
    },
    "mirror": {"is_flag": True, "help": "Fill the other half of a list that names each pair once."},
    "labels": {
        "metavar": "LETTER=FILE",
        "multiple": True,
        "help": "Names for a mode's rows, one a line. Repeat it for more modes.",
    },
    "layout": {
        "type": click.Choice(LAYOUTS),
        "default": "auto",
        "help": "A text table is long, a list of entries, or a matrix. A matrix is plain if its "
        "first row is data, headed if that is names, and framed if its first column is too.  "
        "[default: auto]",
    },
    "columns": {
        "metavar": "LIST",
        "help": "The columns of a table to read: 2-9, or from,to,count.",
    },
    "count_rows": {"is_flag": True, "help": "A long table has no values: each row counts as 1."},
    "allow_external": {"is_flag": True, "help": "Let HDF5 refer to files outside its folder."},
}

tensor_option = click.option(
    "--tensor",
    type=PATH,
    metavar="INPUT",
    help="The tensor that was fitted, for core consistency and every mode's error by slice.",
)


def declare_read_options() -> list[click.Option]:
    return [click.Option([f"--{name.replace('_', '-')}"], **own) for name, own in _OPTIONS.items()]


def pop_read_options(parameters: dict[str, Any], **others: Any) -> ReadOptions:
    """Take these options out of a command's parameters. `others` are further `ReadOptions`."""
    given = {name: parameters.pop(name) for name in _OPTIONS if name in parameters}
    for name in ("observed", "columns"):
        if given.get(name) == "":  # as an unset shell variable leaves it
            raise UsageError(f"--{name} is empty; give it a value, or drop it")
    given["observed"] = Source.parse(given["observed"]) if given.get("observed") else None
    given["labels"] = files_by_letter("--labels", given.get("labels", ()))
    return ReadOptions(**given | others)


def pop_tensor(parameters: dict[str, Any]) -> Data | None:
    """What `--tensor` names, for a command whose read options serve nothing else."""
    options = pop_read_options(parameters, directed=True)
    if path := parameters.pop("tensor"):
        return read_tensor(path, options)
    if options != ReadOptions(directed=True):
        raise UsageError("the options for reading a tensor need one; give --tensor, or drop them")
    return None


def read_tensor(source: Source | str, options: ReadOptions) -> Data:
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
