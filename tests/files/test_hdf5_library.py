from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import sopd_cli
from sopd_cli.cli import main


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """A result that was saved before HDF5 turned old."""
    monkeypatch.chdir(tmp_path)
    tensor = sopd_cli.generate("iik", (4, 4, 5), 2)[0]
    np.save("tensor.npy", tensor)
    result = sopd_cli.decompose(tensor, rank=2)
    sopd_cli.save(result, "fit.h5")
    monkeypatch.setattr(h5py.version, "hdf5_version_tuple", (1, 10, 8))
    monkeypatch.setattr(h5py.version, "hdf5_version", "1.10.8")
    return result


def test_an_old_library_neither_reads_nor_writes(fit):
    with pytest.raises(sopd_cli.SopdError, match=r"HDF5 1\.10\.8.*pip install"):
        sopd_cli.load("fit.h5")
    with pytest.raises(sopd_cli.SopdError, match=r"HDF5 1\.10\.8"):
        sopd_cli.save(fit, "other.h5")
    assert sorted(path.name for path in Path().iterdir()) == ["fit.h5", "tensor.npy"]


def test_an_old_library_is_refused_before_any_fit(fit, monkeypatch):
    monkeypatch.setattr("sopd_cli.models.cp.fit_rank", lambda *_: pytest.fail("it fitted"))
    run = CliRunner().invoke(main, ["decompose", "tensor.npy", "--rank", "2"])
    assert run.exit_code == 2 and "HDF5 1.10.8" in run.stderr
