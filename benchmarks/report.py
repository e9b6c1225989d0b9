"""Measured rows become a JSON file, a Markdown table, and a marked block in the docs."""

import json
import os
import platform
import re
import shutil
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks.harness import OUT, ROOT, Row, Suite

LIBRARIES = (
    "sopd_cli", "numpy", "scipy", "tensorly", "pyttb", "TensorFox", "qndiag", "sklearn", "picard",
    "distributed", "cupy",
)  # fmt: skip


def describe_machine() -> str:
    """The processor, the BLAS, and the version of each library that this run has loaded."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    blas = {
        f"{pool['internal_api']} ({pool.get('architecture')} kernel, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    homes = packages_distributions()
    loaded = [homes[name][0] for name in LIBRARIES if name in sys.modules and name in homes]
    parts = (
        [named[1] if named else platform.machine(), f"{os.cpu_count()} CPUs"],
        sorted(blas),
        [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in loaded)],
    )
    return "; ".join(", ".join(part) for part in parts if part)


def load_record(name: str) -> Row:
    """The machine and the latest full measurement of each case."""
    path = OUT / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {"machine": "", "rows": {}}


def save_record(name: str, record: Row) -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")


def format_cell(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def markdown(suite: Suite, rows: list[Row]) -> str:
    shown = [suite.present(row) for row in rows]
    columns = list(dict.fromkeys(column for cells in shown for column in cells))
    lines = [columns, ["---"] * len(columns)]
    lines += [[format_cell(cells.get(column, "")) for column in columns] for cells in shown]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{table}\n\n{suite.summarise(rows)}".strip()


def update_docs(name: str, suite: Suite) -> None:
    """Put the saved rows between `<!-- benchmark NAME -->` and `<!-- end -->`, on any page.

    Figures that the suite saved as NAME-*.png go to docs/figures.
    """
    for figure in OUT.glob(f"{name}-*.png"):
        shutil.copy(figure, ROOT / "docs" / "figures")
    record = load_record(name)
    rows = [record["rows"][case] for case in suite.cases if case in record["rows"]]
    if not rows:
        return
    opening = f"<!-- benchmark {name} -->\n"
    command = f"<sub>`python -m benchmarks {name}` on {record['machine']}</sub>"
    if len(rows) < len(suite.cases):
        command = f"Only {len(rows)} of the suite's {len(suite.cases)} cases were run.\n\n{command}"
    for page in (ROOT / "docs").glob("*.md"):
        before, found, rest = page.read_text().partition(opening)
        if found:
            after = rest[rest.index("<!-- end -->") :]
            page.write_text(f"{before}{opening}{markdown(suite, rows)}\n\n{command}\n{after}")
