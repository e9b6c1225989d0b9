"""What every suite shares: its description, timing, and the reference data."""

import json
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
OUT = ROOT / "out" / "benchmarks"

type Row = dict[str, Any]  # one case's figures by column, as JSON


class Skipped(Exception):
    """A case or a suite can't run here. The message says why."""


@dataclass(frozen=True)
class Suite:
    """Named cases, and how to measure and show them."""

    cases: Mapping[str, Any]
    measure: Callable[[Any], Row]
    present: Callable[[Row], Row] = dict  # from a measured row to its table cells
    summarise: Callable[[list[Row]], str] = lambda rows: ""
    measure_ours: Callable[[Any], Row] | None = None  # for --ours-only: the columns without peers


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and what it returns."""
    began = time.perf_counter()
    value = call()
    return time.perf_counter() - began, value


def median_seconds(*calls: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Each call's median time after a warm-up. They take turns, so drift affects all alike."""
    rounds = [[timed(call)[0] for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def shared_data() -> Path:
    """The folder of other people's tensors, which is kept outside the project."""
    folder = ROOT / os.environ.get("SOPD_SHARED", "../shared") / "data"
    if not (folder / "reference.json").is_file():
        raise Skipped(f"no reference data in {folder}; set SOPD_SHARED to the folder above it")
    return folder


def reference_cases() -> dict[str, Row]:
    """Every real case with its target, by a name such as `amino rank 3`."""
    cases = {}
    for case in json.loads((shared_data() / "reference.json").read_text()):
        constraint = " non-negative" if "nonnegative" in case else ""
        cases[f"{Path(case['file']).stem} rank {case['rank']}{constraint}"] = case
    return cases
