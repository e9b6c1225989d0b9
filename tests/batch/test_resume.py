import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

import sopd_cli
from sopd_cli.batch import job, stopping

FIT = "decompose a.npy -r 3"


@pytest.fixture
def interrupt(monkeypatch):
    """Makes the next run stop after so many iterations."""

    def interrupt(after):
        calls = itertools.count()

        def should_stop(self):
            self.stop.requested |= next(calls) == after
            return self.stop.requested

        monkeypatch.setattr(job._Attempt, "should_stop", should_stop)

    return interrupt


@pytest.fixture(autouse=True)
def noisy(plant):
    plant("a.npy", rank=3, shape=(6, 6, 5), noise=0.1)


def test_a_finished_result_repeats_its_line_and_exit_code(sopd):
    first = sopd(f"{FIT} -m als --max-iterations 2")
    content = Path("a.sopd.h5").read_bytes()
    os.utime("a.npy", (0, 0))
    again = sopd(f"{FIT} -m als --max-iterations 2 --resume --threads 1 --max-memory 1G")
    assert first.exit_code == again.exit_code == 3
    assert again.lines == [first.lines[0] | {"reused": True}]
    assert Path("a.sopd.h5").read_bytes() == content


def test_a_raised_limit_continues_only_what_hit_it(sopd):
    (short,) = sopd(f"{FIT} -m lbfgs --init svd --max-iterations 2").lines
    (longer,) = sopd(f"{FIT} -m lbfgs --init svd --resume").lines
    assert (longer["status"], longer["reused"]) == ("converged", False)
    assert longer["relative_error"] < short["relative_error"]
    assert sopd(f"{FIT} -m lbfgs --init svd --resume --max-iterations 99999").lines[0]["reused"]


def test_a_raised_limit_continues_a_rank_that_was_not_chosen(sopd):
    np.save("b.npy", sopd_cli.generate("ijk", (7, 8, 9), 2, noise=0.1)[0])
    (short,) = sopd("decompose b.npy -r 1-5 --max-iterations 8").lines
    (longer,) = sopd("decompose b.npy -r 1-5 --resume").lines
    assert short["status"] == "converged" and not longer["reused"]
    for before, after in zip(short["rank_evidence"], longer["rank_evidence"], strict=True):
        assert after["status"] != "max_iterations" and after["error"] <= before["error"]
        assert (after["error"] < before["error"]) == (before["status"] == "max_iterations")


@pytest.mark.parametrize("rank", ["2", "1-2"])
def test_a_raised_limit_continues_a_degenerate_fit_that_hit_it(sopd, rank):
    tensor = np.zeros((2, 2, 2))
    tensor[0, 0, 1] = tensor[0, 1, 0] = tensor[1, 0, 0] = 1
    np.save("w.npy", tensor)
    command, name = f"decompose w.npy -r {rank} -o w.h5", "w.h5" + "::ranks/2" * (rank != "2")
    sopd(f"{command} --max-iterations 15")
    short = sopd_cli.load(name)
    sopd(f"{command} --resume")
    assert (short.status, short.iterations) == ("degenerate", 15)
    assert sopd_cli.load(name).relative_error < short.relative_error


def test_a_changed_input_is_fitted_again(sopd):
    (before,) = sopd(FIT).lines
    np.save("a.npy", 2 * np.load("a.npy"))
    (after,) = sopd(f"{FIT} --resume").lines
    assert not after["reused"]
    assert sopd_cli.load("a.sopd.h5").norm == pytest.approx(np.linalg.norm(np.load("a.npy")))
    assert after["relative_error"] == pytest.approx(before["relative_error"])


def test_a_joined_tensor_is_fitted_again_when_it_gains_a_slice(sopd):
    for index, matrix in enumerate(np.load("a.npy").T[:3]):
        with h5py.File("scan.h5", "a") as file:
            file[f"subjects/{index}"] = matrix
        (line,) = sopd("decompose scan.h5::subjects/* --join -r 1 --resume").lines
        assert (line["output"], line["shape"]) == ("scan.sopd.h5", [6, 6, index + 1])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decompose a.npy -r 2", "--rank 3 (not 2)"),
        (f"{FIT} --max-iterations 5", "--max-iterations"),
        ("decompose other/a.npy -r 3", "is the result of a.npy"),
    ],
)
def test_another_fit_is_refused_unless_forced(sopd, plant, command, cause):
    plant("other/a.npy")
    sopd(FIT)
    content = Path("a.sopd.h5").read_bytes()
    refused = sopd(f"{command} --resume")
    assert refused.exit_code == 2
    assert cause in refused.stderr
    assert Path("a.sopd.h5").read_bytes() == content
    assert sopd(f"{command} --resume --force").lines[0]["output"] == "a.sopd.h5"
    assert Path("a.sopd.h5").read_bytes() != content


@pytest.mark.parametrize("inputs", ["x/b.npy", "x --join", "x/b.npy x/c.npy --join"])
def test_the_result_of_a_namesake_in_another_working_folder_is_kept(
    sopd, plant, monkeypatch, inputs
):
    plant("one/x/b.npy", "one/x/c.npy", "two/x/b.npy", "two/x/c.npy")
    command = f"decompose {inputs} -r 1 -o ../out/ --resume"
    monkeypatch.chdir("one")
    (first,) = sopd(command).lines
    monkeypatch.chdir("../two")
    refused = sopd(command)
    assert refused.exit_code == 2 and "one/x/b.npy" in refused.stderr
    monkeypatch.chdir("../one")
    assert sopd(command).lines == [first | {"reused": True}]
    np.save("x/b.npy", 2 * np.load("x/b.npy"))
    assert sopd(command).exit_code == 0


def test_a_joined_tensor_is_fitted_again_when_it_loses_its_first_slice(sopd):
    with h5py.File("scan.h5", "w") as file:
        file.update(zip("abc", np.load("a.npy").T, strict=False))
    sopd("decompose scan.h5::* --join -r 1")
    with h5py.File("scan.h5", "a") as file:
        del file["a"]
    assert sopd("decompose scan.h5::* --join -r 1 --resume").lines[0]["shape"] == [6, 6, 2]


def test_another_model_file_is_named_as_the_cause(sopd):
    for limit, name in enumerate(("one.h5", "two.h5"), 1):
        sopd(f"{FIT} -m als --max-iterations {limit} -o {name}")
        projected = sopd(f"project {name} a.npy -o scores.h5 --resume")
        started = sopd(f"{FIT} --init {name} --resume")
    assert "another fitted model;" in projected.stderr and "another --init;" in started.stderr


def test_an_option_that_a_result_predates_counts_as_its_default(sopd):
    sopd(FIT)
    with h5py.File("a.sopd.h5", "a") as file:
        options = json.loads(file.attrs["options"])
        file.attrs["options"] = json.dumps({"rank": options["rank"]})
    assert sopd(f"{FIT} --resume").lines[0]["reused"]
    assert "--ridge 0.0 (not 0.1)" in sopd(f"{FIT} --resume --ridge 0.1").stderr


def test_another_model_is_not_reused_although_its_options_agree(sopd):
    sopd("decompose a.npy -r 1-3 -s ijk")
    refused = sopd("tucker a.npy -r 1,2,3 -s ijk --resume")
    assert refused.exit_code == 2 and "another command" in refused.stderr


def test_a_file_that_is_no_result_is_kept(sopd):
    Path("a.sopd.h5").write_text("notes")
    assert sopd(f"{FIT} --resume").exit_code == 2
    assert Path("a.sopd.h5").read_text() == "notes"


@pytest.mark.parametrize("after", [1, 4])
def test_an_interrupted_fit_resumes_to_the_undisturbed_result(sopd, interrupt, after):
    sopd(f"{FIT} -o calm.h5")
    interrupt(after)
    stopped = sopd(FIT)
    assert (stopped.exit_code, stopped.lines[0]["output"]) == (75, "a.sopd.h5.partial")
    assert sopd_cli.load("a.sopd.h5.partial").status == "interrupted"
    assert not Path("a.sopd.h5").exists()
    assert sopd(FIT).exit_code == 2
    assert sopd(f"{FIT} --resume").exit_code == 0
    calm, resumed = sopd_cli.load("calm.h5"), sopd_cli.load("a.sopd.h5")
    np.testing.assert_array_equal(resumed.weights, calm.weights)
    assert not Path("a.sopd.h5.partial").exists()


def test_an_earlier_result_outlives_an_interrupted_replacement(sopd, interrupt):
    sopd("decompose a.npy -r 2")
    interrupt(3)
    assert sopd(f"{FIT} --force").exit_code == 75
    assert sopd_cli.load("a.sopd.h5").rank == 2
    assert sopd(f"{FIT} --resume").exit_code == 0
    assert sopd_cli.load("a.sopd.h5").rank == 3


def test_a_rivals_result_beside_a_partial_one_is_kept(sopd, interrupt):
    sopd("decompose a.npy -r 2 -o rival.h5")
    interrupt(3)
    sopd(FIT)
    Path("rival.h5").rename("a.sopd.h5")
    assert "--rank 2 (not 3)" in sopd(f"{FIT} --resume").stderr
    assert sopd_cli.load("a.sopd.h5").rank == 2


def test_overlapping_runs_share_their_results(sopd, plant):
    plant(*(f"data/{index}.npy" for index in range(30)))
    runs = [sopd.start("decompose data -r 2 -o out --resume -q -j 1") for _ in range(2)]
    assert [run.communicate()[1] for run in runs] == [b"", b""]
    assert [run.returncode for run in runs] == [0, 0]
    assert [sopd_cli.load(path).status for path in Path("out").iterdir()] == ["converged"] * 30


@pytest.mark.skipif(not shutil.which("flock"), reason="the cron line needs flock")
def test_the_documented_cron_line(sopd, plant, tmp_path):
    plant("study/data/a.npy", rank=5, shape=(6, 6, 6))
    Path(".local").mkdir()
    Path(".local/bin").symlink_to(Path(sys.executable).parent)
    page = (Path(__file__).parents[2] / "docs" / "batch.md").read_text()
    command = page.split("```crontab\n")[1].splitlines()[0].split(maxsplit=5)[5]
    for _ in range(2):
        environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        night = subprocess.run(command, shell=True, env=environment, capture_output=True)
        assert (night.returncode, night.stdout, night.stderr) == (0, b"", b"")
    lines = Path("study/fits.jsonl").read_text().splitlines()
    assert [json.loads(line)["reused"] for line in lines] == [False, True]


ENDLESS = "-r 3 -m als --tol 0 --max-iterations 1000000000 --checkpoint-every 0.02"


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 75), (signal.SIGUSR1, 75), (signal.SIGINT, 130)]
)
def test_a_signal_saves_every_running_fit(sopd, plant, wait_for, number, code):
    plant("b.npy", "c.npy", noise=0.3)
    run = sopd.start(f"decompose a.npy b.npy c.npy -j 2 {ENDLESS}")
    wait_for(lambda: len(list(Path().glob("*.partial"))) == 2)
    run.send_signal(number)
    stdout, stderr = run.communicate()
    assert (run.returncode, stdout.count(b'"interrupted"')) == (code, 3)
    assert b"Traceback" not in stderr
    assert sorted(path.name for path in Path().glob("*.h5*")) == [
        "a.sopd.h5.partial",
        "b.sopd.h5.partial",
    ]


def test_only_a_later_ctrl_c_ends_at_once(sopd):
    stop = stopping.Stop()
    with stop.listening(), mock.patch.object(stopping, "os") as system:
        for now, ends in ((7.0, False), (7.06, False), (7.12, True)):
            with mock.patch.object(stopping.time, "monotonic", return_value=now):
                signal.raise_signal(signal.SIGINT)
            assert stop.requested and system._exit.called == ends


def test_kill_leaves_a_checkpoint_and_no_worker(sopd, plant, wait_for):
    plant("b.npy", noise=0.3)
    run = sopd.start(f"decompose a.npy b.npy -j 2 {ENDLESS}")
    wait_for(Path("a.sopd.h5.partial").exists)
    run.kill()
    run.communicate(timeout=30)  # the pipes close only when the workers have gone too
    assert sopd_cli.load("a.sopd.h5.partial").relative_error < 1


def test_the_time_limit_ends_a_wait_for_stdin(sopd):
    reading, writing = os.pipe()
    run = sopd.start("decompose - -r 2 --time-limit 0.5", stdin=reading)
    run.communicate(timeout=30)
    os.close(reading)
    os.close(writing)
    assert run.returncode == 75


def test_a_full_disk_loses_nothing(sopd):
    sopd("decompose a.npy -r 2")
    run = sopd.start(
        f"{FIT} --force", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    )
    _, stderr = run.communicate()
    assert run.returncode == 1
    assert len(stderr.splitlines()) == 1
    assert sopd_cli.load("a.sopd.h5").rank == 2
    assert sorted(path.name for path in Path().iterdir()) == ["a.npy", "a.sopd.h5"]
