"""Files that release 0.1.0 wrote, which every later release must open whole, and resume.

The files in `format1/` stand for those on users' disks, so never write them again to make a test
pass. `format1/made_with.sh` records the commands that made them.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sopd_cli
from sopd_cli.files.result_layout import named_arrays
from sopd_cli.models.result import MODELS
from sopd_cli.solvers import journal

FOLDER = Path(__file__).parent / "format1"
CHECKPOINT = "resumed.h5.partial"
RESULTS = [*(f"{name}.h5" for name in (*MODELS, "ranks", "each")), CHECKPOINT]


def stored_arrays(name):
    arrays = {}

    def keep(path, item):
        if isinstance(item, h5py.Dataset) and not item.is_scale:
            arrays[path] = (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]

    with h5py.File(FOLDER / name) as file:
        file.visititems(keep)
        return arrays, dict(file.attrs)


def loaded_arrays(result, prefix=""):
    arrays = {prefix + path: array for path, array, _ in named_arrays(result)}
    arrays |= {f"checkpoint/{path}": array for path, array in result.checkpoint.items()}
    for rank, model in result.ranks.items():
        arrays |= loaded_arrays(model, f"ranks/{rank}/")
    return arrays


@pytest.mark.parametrize("name", RESULTS)
def test_every_array_and_attribute_is_loaded(name):
    (stored, attributes), result = stored_arrays(name), sopd_cli.load(FOLDER / name)
    loaded = loaded_arrays(result)
    assert attributes["format_version"] == 1 and loaded.keys() == stored.keys()
    for path, array in stored.items():
        assert_array_equal(loaded[path], array, path)
    for attribute in ("model", "symmetry", "shape", "rank", "method", "source", "source_digest"):
        assert_array_equal(getattr(result, attribute), attributes[attribute], attribute)
    for attribute in ("options", "details", "warnings"):
        assert getattr(result, attribute) == json.loads(attributes[attribute])


@pytest.mark.parametrize("name", sorted(set(RESULTS) - {"separation.h5"}))
def test_the_arrays_still_mean_the_same_model(name):
    result = sopd_cli.load(FOLDER / name)
    data = np.load(FOLDER / result.source)
    misfit = (data - result.to_tensor()).reshape(np.size(result.norm), -1)
    assert np.linalg.norm(misfit, axis=1) / result.norm == pytest.approx(result.relative_error)


def test_a_separation_still_unmixes_its_recording():
    arrays = sopd_cli.load(FOLDER / "separation.h5").arrays
    signals = np.loadtxt(FOLDER / "signals.csv", delimiter=",", skiprows=1)
    assert np.allclose((signals - arrays["mean"]) @ arrays["unmixing"].T, arrays["sources"])


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize("command", ["inspect {}", "export {} model", "export {} convergence"])
def test_the_commands_read_it(sopd, command, name):
    shutil.copy(FOLDER / name, name)
    assert sopd(command.format(name)).exit_code == 0


@pytest.mark.parametrize("release", ["0.1.0", "a later one"])
def test_the_checkpoint_resumes_and_a_result_is_reused(sopd, monkeypatch, release):
    monkeypatch.setattr(journal, "VERSION", release)
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)
    partial = sopd_cli.load(CHECKPOINT)
    (done,) = sopd("decompose tensor.npy -r 3 --labels i=names.txt -o cp.h5 --resume").lines
    (line,) = sopd("decompose tensor.npy -r 3 -m lbfgs --seed 1 -o resumed.h5 --resume").lines
    assert done["reused"] and line["status"] == "converged" and not Path(CHECKPOINT).exists()
    assert line["relative_error"] == pytest.approx(done["relative_error"], rel=1e-5)
    # It went on from the saved model or its log, and didn't begin again.
    resumed = sopd_cli.load("resumed.h5").convergence
    is_replayed = resumed["seconds"][0] == partial.convergence["seconds"][0]
    assert is_replayed or resumed["relative_error"][0] == pytest.approx(partial.relative_error)
    assert partial.relative_error > 1.01 * line["relative_error"]
