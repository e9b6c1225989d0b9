import csv
import io
from pathlib import Path

import numpy as np
import pytest

import sopd_cli


@pytest.fixture
def folder(sopd):
    Path("data").mkdir()
    for seed, name in enumerate(["=1+1", "b"]):
        np.save(f"data/{name}.npy", sopd_cli.generate("kii", (4, 5, 5), 2, seed=seed)[0])


def test_a_tensor(sopd, folder):
    (line,) = sopd("inspect data/b.npy").lines
    assert (line["shape"], line["dtype"], line["symmetry"]) == ([4, 5, 5], "float64", "ijj")


def test_a_folder_stands_for_its_results_or_else_its_tensors(sopd, folder):
    assert [line["kind"] for line in sopd("inspect data").lines] == ["tensor"] * 2
    fitted = sopd("decompose data -r 2 -o data -j 1").lines
    for line, fit in zip(sopd("inspect data").lines, fitted, strict=True):
        assert (line["file"], line["source"]) == (fit["output"], fit["input"])
        assert line["relative_error"] == fit["relative_error"]


def test_csv_is_one_table_in_which_names_stay_text(sopd, folder):
    sopd("decompose data -r 2")
    run = sopd("inspect =1+1.sopd.h5 b.sopd.h5 gone.h5 --format csv")
    rows = list(csv.DictReader(io.StringIO(run.stdout)))
    assert run.exit_code == 1
    assert [row["status"] for row in rows] == ["converged", "converged", ""]
    assert rows[0]["file"] == "'=1+1.sopd.h5"
    assert float(rows[1]["relative_error"]) < 1e-10
    assert "gone.h5" in rows[2]["error"]


def test_an_infinite_diagonal_counts_as_missing(sopd):
    np.save("z.npy", np.where(np.eye(3), np.inf, 0.5))
    (line,) = sopd("inspect z.npy").lines
    assert (line["missing"], line["symmetry"]) == (3, "ii")
    assert "--ignore-diagonal" in line["warnings"][0]


def test_labels_are_no_dataset(sopd, folder):
    run = sopd("inspect data/b.npy --labels i=data/b.npy::names")
    assert run.exit_code == 2 and "a text file, not a dataset" in run.stderr
