from pathlib import Path

import numpy as np
import pytest

from sopd_cli.errors import SopdError
from sopd_cli.files.reading import read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.models.result import Result


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tensor():
    return np.random.default_rng(0).standard_normal((3, 4, 5))


@pytest.fixture
def full():
    """Reads a source to a dense array."""

    def full(source, **options):
        entries = read(source, ReadOptions(**options)).entries
        return entries.toarray() if hasattr(entries, "toarray") else entries

    return full


@pytest.fixture
def refusal():
    """The message with which a source is refused. It always begins with the source."""

    def refusal(source, **options):
        with pytest.raises(SopdError) as caught:
            read(source, ReadOptions(**options))
        assert str(caught.value).startswith(f"{source}: ")
        return str(caught.value)

    return refusal


@pytest.fixture
def text():
    """Writes text exactly as given, and returns the file's name."""

    def text(content, name="table.csv"):
        Path(name).write_bytes(content.encode())
        return name

    return text


@pytest.fixture
def make_result():
    def make_result(rank=2, leading=(), **fields):
        random = np.random.default_rng(rank)

        def repeated(value):
            return np.full(leading, value) if leading else value

        usual = {
            "model": "cp",
            "symmetry": "kki",
            "shape": (3, 3, 4),
            "factors": {n: random.random((*leading, s, rank)) for n, s in (("k", 3), ("i", 4))},
            "weights": random.random((*leading, rank)),
            "relative_error": repeated(0.25),
            "status": repeated("converged"),
            "iterations": repeated(7),
            "seconds": repeated(0.5),
            "norm": repeated(3.0),
            "convergence": {
                "iteration": np.tile([0, 7], (*leading, 1)),
                "stage": np.tile(["svd", "pcls"], (*leading, 1)),
                "relative_error": np.tile([np.nan, 0.25], (*leading, 1)),
                "seconds": np.tile([0.1, 0.5], (*leading, 1)),
            },
        }
        return Result(**usual | fields)

    return make_result
