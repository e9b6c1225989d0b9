"""The README's and the tutorial's commands work as printed, in a copy of the samples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(sh|python|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)
INSTALLING = re.compile(r"^(git|cd|make|pip|python3? -m (pip|venv)|source|\.) .*$", re.MULTILINE)


def blocks(page, language):
    found = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    return [code for own, code in found if own == language]


@pytest.fixture
def run_page(tmp_path):
    """Runs a page's shell and Python blocks, less what installs sopd, and returns their stdout."""
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    prelude = f'sopd() {{ "{sys.executable}" -m sopd_cli "$@"; }}\n'

    def run(page):
        script = INSTALLING.sub("", "".join(blocks(page, "sh")))
        assert "sopd " in script
        commands = [
            ["bash", "-e", "-o", "pipefail", "-c", prelude + script],
            [sys.executable, "-c", "".join(blocks(page, "python"))],
        ]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONUTF8": "1"}, "encoding": "utf-8"}
        return "".join(subprocess.check_output(command, **options) for command in commands)

    return run


def test_the_readme(run_page):
    assert '"status": "converged"' in run_page("README.md")


def test_the_tutorial(run_page, tmp_path):
    printed = run_page("docs/tutorial.md")
    assert "4 (24, 4)" in printed and '"factor_match_score": 0.99' in printed
    assert all(finding in printed for finding in blocks("docs/tutorial.md", "text")[1].splitlines())
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"fit.h5", "fit.png", "report.html", "powers.csv"}


@pytest.mark.parametrize("model", ["cp", "tucker", "indscal", "dedicom", "candelinc", "projection"])
def test_the_models(run_page, model):
    assert '"status": "converged"' in run_page(f"docs/models/{model}.md")
