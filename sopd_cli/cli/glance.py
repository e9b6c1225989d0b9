"""What a person who inspects one result at a terminal wants beside its summary."""

from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import EPSILON, Array
from sopd_cli.files.results import load

SHOWN = 12  # weights and shares
BARS = "▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 32


def at_a_glance(facts: dict[str, Any]) -> dict[str, Any]:
    if facts["kind"] != "result" or "counts" in facts:
        return facts
    result, diagnostics = load(facts["file"]), facts.pop("diagnostics", {"findings": []})
    shares = [f"{100 * share:.3g}%" for share in diagnostics.get("shares", [])]
    return facts | {
        "weights": _first([] if result.weights is None else result.weights.tolist()),
        "shares": _first(shares),
        "stages": list(dict.fromkeys(map(str, result.convergence.get("stage", ())))),
        "convergence": sparkline(result.convergence.get("relative_error", np.empty(0))),
        "diagnostics": diagnostics["findings"],
    }


def sparkline(errors: Array) -> str:
    """The error by iteration on a logarithmic scale, between its first and last values."""
    errors = errors[np.isfinite(errors)]
    if len(errors) < 2:
        return ""
    picks = np.linspace(0, len(errors) - 1, min(len(errors), SPARKLINE_WIDTH)).round().astype(int)
    heights = np.log(np.maximum(errors[picks], EPSILON))
    levels = (heights - heights.min()) / (np.ptp(heights) or 1) * (len(BARS) - 1)
    bars = "".join(BARS[level] for level in levels.round().astype(int))
    return f"{errors[0]:.3g} {bars} {errors[-1]:.3g}"


def _first(values: list) -> list:
    return values[:SHOWN] + ["…"] * (len(values) > SHOWN)
