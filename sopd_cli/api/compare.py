"""`sopd_cli.compare`."""

from os import PathLike
from typing import Any

from sopd_cli.analysis.matching import match
from sopd_cli.api.inputs import as_result
from sopd_cli.models.result import Result


def compare(
    first: Result | str | PathLike[str], second: Result | str | PathLike[str]
) -> dict[str, Any]:
    """Match two models' components up to order, sign and scale.

    Returns what `sopd compare` prints: `factor_match_score`, from 0 to 1, the same
    `score_without_weights`, and the `pairs`, whose components count from 1.
    """
    return match(as_result(first), as_result(second))
