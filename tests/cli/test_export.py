import csv
import io
import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from sopd_cli import generate, save
from sopd_cli.files.reading import read

LABELS = ["=SUM(A1)", 'Zoë "Z", Li', "-3", "@a\x1b[2J"]


@pytest.fixture
def model(sopd):
    _, model = generate(symmetry="iik", shape=(4, 4, 3), rank=2)
    model.labels = {"i": LABELS}
    model.convergence = {"iteration": np.array([0, 1]), "stage": np.array(["svd", "als"])}
    model.convergence["relative_error"] = np.array([np.nan, 0.5])
    model.arrays = {"relations": np.array([[1.0, 2], [3, 4]])}
    save(model, "r.h5")
    return model


def rows(run):
    assert run.exit_code == 0, run.stderr
    return list(csv.reader(io.StringIO(run.stdout)))


def test_csv_keeps_every_digit_and_labels_stay_text(sopd, model):
    header, *body = rows(sopd("export r.h5 factors/i"))
    assert header == ["i", "component_1", "component_2"]
    assert [row[0] for row in body] == ["'=SUM(A1)", 'Zoë "Z", Li', "-3", r"'@a\x1b[2J"]
    assert_array_equal(np.array([row[1:] for row in body], float), model.factors["i"])
    scores = np.array(rows(sopd("export r.h5 scores/k"))[1:], float)
    assert_array_equal(scores, model.factors["k"] * model.weights)
    assert rows(sopd("export r.h5 weights")) == [["weights"], *([str(w)] for w in model.weights)]
    assert rows(sopd("export r.h5 status")) == [["status"], ["converged"]]
    assert rows(sopd("export r.h5 relations"))[1:] == [["1.0", "2.0"], ["3.0", "4.0"]]


def test_a_table_goes_to_every_format(sopd, model):
    assert rows(sopd("export r.h5 convergence"))[::2] == [
        ["iteration", "stage", "relative_error"],
        ["1", "als", "0.5"],
    ]
    for name in ("c.json", "c.npy", "c.mat", "c.h5"):
        assert sopd(f"export r.h5 convergence -o {name}").exit_code == 0
    assert json.loads(Path("c.json").read_text())["relative_error"] == [None, 0.5]
    assert np.load("c.npy")["stage"].tolist() == ["svd", "als"]
    assert loadmat("c.mat", simplify_cells=True)["stage"].tolist() == ["svd", "als"]
    with h5py.File("c.h5") as file:
        assert file["stage"].asstr()[:].tolist() == ["svd", "als"]


@pytest.mark.parametrize("name", ["t.npy", "t.h5", "t.mat", "t.csv", "t.tns"])
def test_the_rebuilt_tensor_reads_back(sopd, model, name):
    model.labels = {"k": ["a", "b", "c"]}
    save(model, "r.h5", replace=True)
    assert sopd(f"export r.h5 {'model' if name == 't.tns' else 'tensor'} -o {name}").exit_code == 0
    i, k = model.factors.values()
    assert_allclose(read(name).entries, np.einsum("r,ar,br,cr", model.weights, i, i, k), atol=1e-14)


def test_pyttb_reads_the_ktensor_back(sopd, model):
    pyttb = pytest.importorskip("pyttb")
    Path("k.tns").write_text(sopd("export r.h5 ktensor").stdout)
    ktensor = pyttb.import_data("k.tns")
    assert_array_equal(ktensor.weights, model.weights)
    assert_allclose(ktensor.double(), model.to_tensor(), atol=1e-14)


def test_the_whole_model(sopd, model):
    sopd("export r.h5 model -o m.mat")
    variables = loadmat("m.mat", simplify_cells=True)
    assert (variables["symmetry"], variables["labels"]["i"].tolist()) == ("iik", LABELS)
    for factor, letter in zip(variables["U"], "iik", strict=True):
        assert_array_equal(factor, model.factors[letter])
    (content,) = sopd("export r.h5 model").lines
    assert content["factors"]["k"] == model.factors["k"].tolist()


def test_a_stack_exports_a_row_for_each_member(sopd):
    _, model = generate(symmetry="iik", shape=(4, 4, 3), rank=2, count=5)
    save(model, "r.h5")
    header, *body = rows(sopd("export r.h5 scores/k"))
    assert (header, len(body)) == (["member", "k", "component_1", "component_2"], 15)
    assert_array_equal(
        np.array(body[-1], float), [5, 3, *model.factors["k"][4, 2] * model.weights[4]]
    )
    assert "one CP model" in sopd("export r.h5 ktensor").stderr


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("factors/j", 1, "weights, factors/i, factors/k"),
        ("model -o m.csv", 1, "json, mat, h5 or ktensor"),
        ("weights -o w.tns", 1, "whole model"),
        ("weights -o w.xlsx", 2, "--format"),
        ("weights -o w.csv --format npy", 2, "contradicts"),
        ("weights -o r.h5 --force", 2, "never overwritten"),
        ("weights -o absent/w.csv", 2, "can't be written"),
    ],
)
def test_a_wrong_request_leaves_no_file(sopd, model, arguments, code, cause):
    run = sopd(f"export r.h5 {arguments}")
    assert (run.exit_code, run.stdout) == (code, "")
    assert cause in run.stderr
    assert [path.name for path in Path().iterdir()] == ["r.h5"]


@pytest.mark.parametrize("format", ["npy", "h5", "csv"])
def test_real_pipes_carry_results_and_tensors(sopd, model, format):
    export = sopd.start(f"export - tensor --format {format}", stdin=subprocess.PIPE)
    inspect = sopd.start("inspect -", stdin=export.stdout)
    export.stdin.write(Path("r.h5").read_bytes())
    export.stdin.close()
    output, errors = inspect.communicate()
    assert export.wait() == inspect.returncode == 0, errors
    assert json.loads(output)["norm"] == pytest.approx(np.linalg.norm(model.to_tensor()))


def test_a_path_may_lead_into_a_rank_range(sopd, model):
    np.save("t.npy", model.to_tensor())
    sopd("decompose t.npy -r 1-2")
    run = sopd("export t.sopd.h5 ranks/1/factors/i")
    assert (run.exit_code, run.stdout) == (0, sopd("export t.sopd.h5::ranks/1 factors/i").stdout)


def test_a_sweeps_evidence_is_a_table(sopd, model):
    np.save("a.npy", model.to_tensor())
    evidence = sopd("decompose a.npy -r 1-2").lines[0]["rank_evidence"]
    header, *body = rows(sopd("export a.sopd.h5 rank_evidence"))
    assert header == list(evidence[0]) and [row[0] for row in body] == ["1", "2"]
    assert [float(row[1]) for row in body] == [row["error"] for row in evidence]
    assert "has nothing called" in sopd("export r.h5 rank_evidence").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_stdout_is_named(sopd, model):
    np.save("a.npy", model.to_tensor())
    with Path("/dev/full").open("wb") as full:
        run = sopd.start("decompose a.npy -r 2 -o -", stdout=full)
    message = run.communicate()[1].decode()
    assert "stdout: can't be written (no space left on device)" in message
    assert "folder" not in message and "Exception" not in message and run.returncode == 1
