import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's tensors and files, which is kept outside the project."""
    folder = ROOT / os.environ.get("SOPD_SHARED", "../shared")
    if not (folder / "data" / "reference.json").is_file():
        pytest.skip(f"no reference data in {folder}; set SOPD_SHARED to the folder that holds it")
    return folder.resolve()
