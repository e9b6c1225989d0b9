"""Commands on tensors that exceed --max-memory."""

import tracemalloc

import h5py
import numpy as np
import pytest

import sopd_cli
from sopd_cli.api.fitting import fit
from sopd_cli.files.reading import read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.monitor import Monitor

LIMIT = "--max-memory 12MB"


def planted(spec="iik", shape=(110, 110, 90), noise=0.1):
    return sopd_cli.generate(spec, shape, 4, noise=noise)[0]


def true_error(tensor, result):
    return np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)


def save(layout):
    shapes = {
        "kii": (10, 340, 340),
        "ijk": (90, 100, 110),
        "iiii": (32,) * 4,
        "ijj": (4000, 16, 16),
    }
    tensor = planted(layout, shapes[layout]) if layout in shapes else planted()
    if layout == "gzip":
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("x", data=tensor, chunks=(40, 40, 30), compression=1)
        return "a.h5", tensor
    np.save("a.npy", np.asfortranarray(tensor) if layout == "fortran" else tensor)
    return "a.npy", tensor


@pytest.mark.parametrize("command", ["decompose", "tucker"])
@pytest.mark.parametrize("layout", ["iik", "kii", "fortran", "gzip", "iiii", "ijk", "ijj"])
def test_a_streamed_fit_matches_the_one_in_memory_in_few_passes(sopd, layout, command):
    name, tensor = save(layout)
    rank = "4" if command == "decompose" else ",".join(str(min(4, n)) for n in tensor.shape)
    (held,) = sopd(f"{command} {name} -r {rank} -o held.h5").lines
    tracemalloc.start()
    (line,) = sopd(f"{command} {name} -r {rank} {LIMIT}").lines
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = sopd_cli.load("a.sopd.h5")
    assert "passes" not in held and line["passes"] == result.details["passes"]
    assert line["passes"] <= (6 if layout in ("iik", "kii", "fortran", "gzip") else 12)
    assert (line["symmetry"], line["status"]) == (held["symmetry"], "converged")
    assert line["relative_error"] == pytest.approx(held["relative_error"], rel=1e-5)
    assert line["relative_error"] == pytest.approx(true_error(tensor, result), rel=1e-9)
    assert result.source_digest == sopd_cli.load("held.h5").source_digest
    assert peak < 12e6


@pytest.mark.parametrize(
    "options",
    [
        "-r 4 -m pcls-power",
        "-r 4 -m als",
        "-r 4 -m lbfgs --init svd",
        "-r 4 --starts 3",
        "-r 3-5",
        "-r 4 --ridge 0.01",
        "-r 4 --orthogonal i",
        "-r 4 --nonnegative k",
        "-r 4 --tol 1e-12",
    ],
)
def test_other_options_work_on_a_stream(sopd, options):
    tensor = sopd_cli.generate("iik", (60, 60, 70), 4, noise=0.1, collinearity=0.2)[0]
    np.save("a.npy", tensor)
    (held,) = sopd(f"decompose a.npy {options} -o held.h5").lines
    (line,) = sopd(f"decompose a.npy {options} --max-memory 5MB").lines
    assert line["passes"] and line["rank"] == held["rank"]
    assert line["relative_error"] < held["relative_error"] * (1 + 1e-3)
    assert line["relative_error"] == pytest.approx(true_error(tensor, sopd_cli.load("a.sopd.h5")))


def test_a_stated_tolerance_buys_more_passes(sopd):
    np.save("a.npy", planted(noise=2))
    lines = [
        sopd(f"decompose a.npy -r 4 {LIMIT} --force {tol}").lines[0] for tol in ("", "--tol 1e-13")
    ]
    assert lines[0]["passes"] < lines[1]["passes"]


def test_python_streams_a_path(tmp_path):
    np.save(path := tmp_path / "a.npy", tensor := planted())
    held = sopd_cli.tucker(tensor, rank=(4, 4, 4))
    for memory in (None, 12_000_000):
        result = sopd_cli.tucker(path, rank=(4, 4, 4), max_memory=memory)
        assert ("passes" in result.details) == bool(memory)
        assert result.relative_error == pytest.approx(held.relative_error)


def test_exact_data_is_fitted_exactly(sopd):
    np.save("a.npy", planted(noise=0))
    assert sopd(f"decompose a.npy -r 4 {LIMIT}").lines[0]["relative_error"] < 1e-12


def test_asymmetry_is_measured_refused_and_removed(sopd):
    tensor = planted()
    tensor += 0.01 * np.random.default_rng(0).standard_normal(tensor.shape)
    np.save("a.npy", tensor)
    for command in ("inspect a.npy", "decompose a.npy -r 4", "decompose a.npy -r 4 -s iik"):
        (held,), (line,) = sopd(command).lines, sopd(f"{command} {LIMIT}").lines
        held |= {"multilinear_rank": None} if "kind" in held else {}  # it would cost passes
        assert line == held | {
            key: pytest.approx(held[key]) for key in ("norm", "asymmetry") if key in held
        }
    assert "lacks the symmetry" in line["error"]
    (line,) = sopd(f"decompose a.npy -r 4 -s iik --symmetrize {LIMIT}").lines
    assert line["relative_error"] == pytest.approx(true_error(tensor, sopd_cli.load("a.sopd.h5")))


def test_resume_reuses_a_result_whatever_the_memory(sopd):
    np.save("a.npy", planted())
    assert not sopd("decompose a.npy -r 4").lines[0]["reused"]
    assert sopd(f"decompose a.npy -r 4 --resume {LIMIT}").lines[0]["reused"]
    np.save("a.npy", -planted())
    assert not sopd(f"decompose a.npy -r 4 --resume {LIMIT}").lines[0]["reused"]


def test_a_stop_within_a_pass_keeps_the_model_without_reading_on(tmp_path):
    class StopsInPassFour(Monitor):
        stage = ""

        def report(self, progress):
            self.stage = progress.stage

        def should_stop(self):
            return self.stage == "pass 4"

    np.save(tmp_path / "a.npy", tensor := planted())
    data, settings = read(tmp_path / "a.npy", ReadOptions(in_place="always")), CpSettings(rank=4)
    partial = fit(data, settings, StopsInPassFour())
    assert (partial.status, partial.details["passes"]) == ("interrupted", 4)
    assert partial.relative_error == pytest.approx(true_error(tensor, partial), rel=1e-9)
    finished = fit(data, settings, resume=partial)
    assert finished.relative_error == pytest.approx(fit(data, settings).relative_error, rel=1e-12)


@pytest.mark.parametrize("command", ["decompose -r 4 -m als", "tucker -r 4,4,4 -m hooi"])
def test_a_time_limit_leaves_a_true_partial_result(sopd, command):
    np.save("a.npy", tensor := planted())
    endless = "--tol 0 --max-iterations 1000000 --time-limit 1.5s"
    assert sopd.start(f"{command} a.npy {LIMIT} {endless}").wait(30) == 75
    partial = sopd_cli.load("a.sopd.h5.partial")
    assert partial.relative_error == pytest.approx(true_error(tensor, partial))


@pytest.mark.parametrize("extra", ["--each", "--ignore-diagonal", "--observed a.npy"])
def test_what_cannot_stream_is_refused(sopd, extra):
    np.save("a.npy", np.ones((120, 120, 120)))
    run = sopd(f"decompose a.npy -r 2 {LIMIT} {extra}")
    assert run.exit_code and "raise --max-memory" in run.stderr


def test_a_tiny_file_that_declares_terabytes_is_not_streamed(sopd):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (10_000,) * 3, "f8", chunks=(10, 100, 100))
    with open("b.npy", "wb") as file:  # noqa: PTH123
        header = {"descr": "<f8", "fortran_order": False, "shape": (10_000,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
    assert "declares 8,000,000,000,000 bytes" in sopd("decompose a.h5 -r 2").stderr
    assert "truncated" in sopd("decompose b.npy -r 2").stderr


@pytest.mark.parametrize(("spec", "shape"), [("iik", "70,70,60"), ("ijii", "25,9,25,25")])
@pytest.mark.parametrize("output", ["a.npy", "a.h5", "a.mat"])
def test_generate_writes_in_pieces(sopd, monkeypatch, spec, shape, output):
    monkeypatch.setattr("sopd_cli.api.generate.PIECES_ABOVE", 1000)
    monkeypatch.setattr("sopd_cli.tensors.blocks.PIECE_ENTRIES", 1000)
    sopd(f"generate -s {spec} --shape {shape} -r 3 --noise 0.5 -o {output} --truth truth.h5")
    tensor, truth = read(output).entries, sopd_cli.load("truth.h5")
    noise = tensor - truth.to_tensor()
    assert sopd(f"inspect {output}").lines[0]["symmetry"] == spec
    assert truth.relative_error == pytest.approx(true_error(tensor, truth), rel=1e-9)
    assert np.linalg.norm(noise) / np.linalg.norm(tensor - noise) == pytest.approx(0.5, rel=0.02)
    assert np.mean(noise**4) / noise.var() ** 2 == pytest.approx(3, rel=0.05)
    assert abs(np.vdot(noise[..., 1:], noise[..., :-1])) < 0.02 * np.vdot(noise, noise)
    np.testing.assert_allclose(
        sopd_cli.generate(spec, tensor.shape, 3, noise=0.5)[0], tensor, atol=1e-12
    )


@pytest.mark.parametrize("command", ["decompose a.npy -r 4", "tucker a.npy -r 4,4,3"])
@pytest.mark.parametrize("output", ["b.npy", "b.h5"])
def test_export_never_holds_the_tensor(sopd, monkeypatch, command, output):
    monkeypatch.setattr("sopd_cli.tensors.blocks.PIECE_ENTRIES", 1000)
    monkeypatch.setattr("sopd_cli.tensors.stored.GRAIN_BYTES", 100_000)
    np.save("a.npy", tensor := planted())
    sopd(command)
    tracemalloc.start()
    sopd(f"export a.sopd.h5 tensor -o {output}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensor.nbytes / 2
    np.testing.assert_allclose(
        read(output).entries, sopd_cli.load("a.sopd.h5").to_tensor(), atol=1e-12
    )
