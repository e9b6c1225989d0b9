import resource
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_equal

from sopd_cli.errors import SopdError
from sopd_cli.files.atomic import OutputExists, check_writable, open_output, remove_stale
from sopd_cli.files.results import is_result, load, read_summary, save


def listing():
    return [path.name for path in Path().iterdir()]


def plain(result):
    return vars(result) | {"ranks": {rank: plain(model) for rank, model in result.ranks.items()}}


@pytest.fixture(params=["full", "each", "tucker"])
def result(request, make_result):
    if request.param == "each":
        return make_result(leading=(5,), labels={"k": ["a", "b", "c"]})
    if request.param == "tucker":
        factors = {"k": np.eye(3, 2), "i": np.eye(4, 3)}
        core = {"core": np.ones((2, 2, 3))}
        return make_result(model="tucker", weights=None, factors=factors, arrays=core)
    return make_result(
        seed=2**80,
        source="données.npy",
        options={"tol": 1e-8, "starts": None},
        details={"findings": ["x" * 100_000]},
        warnings=["a warning"],
        labels={"k": ["Zoë", "=1+1", "c"]},
        arrays={"relations": np.eye(2), "basis/k": np.ones((3, 0)), "sources": np.ones((9, 2))},
        axes={"relations": ("component", "component"), "sources": ("sample", "sources")},
        starts={"status": np.array(["dropped", "converged"]), "iterations": np.array([3, 7])},
        ranks={rank: make_result(rank, source="données.npy") for rank in (2, 10)},
        checkpoint={"0/state/k": np.ones((2, 0, 3)), "0/done": np.array(True)},
    )


def test_each_rank_names_the_source(make_result):
    save(make_result(source="a.npy", source_digest="xxh3:1", ranks={2: make_result()}), "r.h5")
    with h5py.File("r.h5", "r+") as file:
        assert file["ranks/2"].attrs["source"] == "a.npy"
        file["ranks/2"].attrs["source"] = ""
    summary = read_summary("r.h5::ranks/2")
    assert (summary.source, summary.source_digest) == ("a.npy", "xxh3:1")


def test_a_result_comes_back_as_it_was(result):
    save(result, "r.h5")
    loaded = load("r.h5")
    assert_equal(plain(loaded), plain(result))
    assert list(loaded.factors) == list(result.factors)
    assert list(loaded.convergence) == list(result.convergence)
    summary = read_summary("r.h5")
    for field in fields(summary):
        assert_equal(getattr(summary, field.name), getattr(result, field.name))
    assert listing() == ["r.h5"]


def test_xarray_opens_a_result_with_named_axes(result):
    xarray = pytest.importorskip("xarray")
    result.checkpoint = {}
    save(result, "r.h5")
    with xarray.open_datatree("r.h5", engine="netcdf4") as tree:
        factor = tree["factors/k"]
        assert factor.dims[-2] == "mode_k" and factor.dims[-1].startswith("component")
        assert_equal(factor.values, result.factors["k"])
        assert_equal(tree["convergence/stage"].values, result.convergence["stage"])
        assert not any("phony" in name for node in tree.subtree for name in node.dims)


def test_the_layout_is_format_1(make_result):
    save(make_result(source="bad\udcff\0name"), "r.h5")
    with h5py.File("r.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("sopd", 1)
        assert (file.attrs["seed"], file.attrs["source"]) == ("0", r"bad\udcff\x00name")
        assert list(file.attrs["shape"]) == [3, 3, 4]
        assert {name: factor.shape for name, factor in file["factors"].items()} == {
            "k": (3, 2),
            "i": (4, 2),
        }
        assert (file["status"].asstr()[()], file["relative_error"][()]) == ("converged", 0.25)


def test_one_model_of_a_range_serves_as_a_result(make_result, refusal):
    save(make_result(ranks={5: make_result(5)}), "r.h5")
    assert load("r.h5::ranks/5").rank == read_summary("r.h5::ranks/5").rank == 5
    with pytest.raises(SopdError, match="it holds ranks/5"):
        load("r.h5::ranks/6")
    np.save("a.npy", np.eye(2))
    assert [is_result(name) for name in ("r.h5", "a.npy", "absent")] == [True, False, False]
    assert "is a result" in refusal("r.h5")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("@format_version", 2, "upgrade"),
        ("@model", "os", "unknown model"),
        ("@symmetry", "iiii", "symmetry"),
        ("@options", "[1]", "options"),
        ("status", "fine", "status"),
        ("norm", None, "'norm' is missing"),
        ("weights", None, "weights"),
        ("weights", np.ones(3), "factor k"),
        ("weights", 1.0, "weights"),
        ("factors/i", None, "factors"),
        ("factors/i", np.ones((5, 2)), "factor i"),
        ("labels/i", ["a"], "labels"),
        ("convergence/seconds", np.ones(9), "convergence"),
        ("weights", h5py.ExternalLink("../other.h5", "x"), "outside its own folder"),
    ],
)
def test_a_damaged_result_is_refused(make_result, name, value, cause):
    save(make_result(), "r.h5")
    with h5py.File("r.h5", "a") as file:
        holder = file.attrs if name.startswith("@") else file
        holder.pop(name.lstrip("@"), None)
        if value is not None:
            holder[name.lstrip("@")] = value
    with pytest.raises(SopdError, match=f"^r.h5: .*{cause}"):
        load("r.h5")


def test_an_output_that_appears_meanwhile_is_kept():
    check_writable("out")
    with pytest.raises(OutputExists), open_output("out") as file:
        file.write(b"mine")
        Path("out").write_text("theirs")
    assert (listing(), Path("out").read_text()) == (["out"], "theirs")
    with pytest.raises(SopdError, match="no such file"):
        check_writable("absent/out")


@pytest.mark.parametrize("room", [0, 1000, 9000, 100_000])
def test_a_write_that_runs_out_of_room_keeps_the_earlier_result(make_result, room):
    save(make_result(), "r.h5")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(SopdError, match=r"r\.h5: can't be written \(file too large\)"):
            save(make_result(3, arrays={"large": np.ones(10**5)}), "r.h5", replace=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (listing(), load("r.h5").rank) == (["r.h5"], 2)


def test_only_the_temporaries_of_dead_writers_are_removed():
    script = "import os, sopd_cli.files.atomic as a\nwith a.open_output('x'): os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    with open_output("alive"):
        assert len(listing()) == 2
        remove_stale(".")
    assert listing() == ["alive"]
