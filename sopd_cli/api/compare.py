"""`sopd_cli.compare`."""

from os import PathLike
from typing import Any

from sopd_cli.analysis.matching import match
from sopd_cli.api.inputs import as_result
from sopd_cli.errors import UsageError
from sopd_cli.models.result import Result


def compare(
    first: Result | str | PathLike[str],
    second: Result | str | PathLike[str],
    *,
    skip: str | None = None,
) -> dict[str, Any]:
    """Match two models' components up to order, sign and scale.

    `skip` names letters of the first model to leave out, as the samples' in a split-half check.

    Returns what `sopd compare` prints: `factor_match_score`, from 0 to 1, the same
    `score_without_weights`, and the `pairs`, whose components count from 1.
    """
    if not isinstance(skip, str | None):
        raise UsageError(f"skip can't be {skip!r}; give letters of the symmetry, such as 'k'")
    return match(as_result(first), as_result(second), skip or "")
