import os
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import sopd_cli
from sopd_cli import machine
from sopd_cli.batch import job, resources
from sopd_cli.batch.outcome import Outcome, exit_code
from sopd_cli.batch.resources import Cpus
from sopd_cli.files.container import blaming
from sopd_cli.models import cp, each
from sopd_cli.status import Status

forked = pytest.mark.skipif(sys.platform != "linux", reason="only forked workers inherit a patch")
NAMES = [f"data/{index}.npy" for index in range(24)]


def before_each_fit(monkeypatch, action):
    def fit(data, settings, attempt, resume, fit=job.fit):
        action(attempt.job.name)
        return fit(data, settings, attempt, resume)

    monkeypatch.setattr(job, "fit", fit)


def test_a_bad_input_fails_alone(sopd, plant):
    plant("data/a.npy", "data/c.npy")
    Path("data/b.npy").write_bytes(Path("data/a.npy").read_bytes()[:200])
    run = sopd("decompose data gone.npy -r 2 -o out -j 2")
    assert run.exit_code == 1
    assert {line["input"] for line in run.lines if "error" in line} == {"data/b.npy", "gone.npy"}
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.sopd.h5", "c.sopd.h5"]


def test_a_result_does_not_depend_on_its_company(sopd, plant):
    plant(*NAMES[:4], noise=0.2)
    sopd("decompose data -r 3 -o together -j 2 --threads 1")
    sopd("decompose data/3.npy -r 3 -o alone.h5 --threads 1")
    together, alone = sopd_cli.load("together/3.sopd.h5"), sopd_cli.load("alone.h5")
    np.testing.assert_array_equal(together.factors["i"], alone.factors["i"])


@forked
def test_a_killed_worker_fails_its_input_alone(sopd, plant, monkeypatch):
    plant(*NAMES)
    before_each_fit(monkeypatch, lambda name: name == NAMES[5] and signal.raise_signal(9))
    run = sopd("decompose data -r 2 -o out -j 2")
    assert sorted(line["input"] for line in run.lines) == sorted(NAMES)
    (failed,) = [line for line in run.lines if line["status"] != "converged"]
    assert failed["input"] == NAMES[5]
    assert "memory" in failed["error"]


@forked
@pytest.mark.parametrize(("memory", "overlap", "threads"), [("1G", True, 2), ("120M", False, 4)])
def test_memory_decides_what_runs_side_by_side(sopd, plant, monkeypatch, memory, overlap, threads):
    def record(name):
        Path(f"{name}.began").touch()
        deadline = time.monotonic() + (10 if overlap else 0.15)
        while len(list(Path("data").glob("*.began"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.005)
        company = len(list(Path("data").glob("*.began"))) - 1
        Path(f"{name}.saw").write_text(f"{company} {threadpool_info()[0]['num_threads']}")

    plant(*NAMES[:2])
    before_each_fit(monkeypatch, record)
    monkeypatch.setattr(job, "THREADED_WORK", 0)
    monkeypatch.setattr(resources, "available_cpus", lambda: 4)
    sopd(
        f"decompose data -r 2 --max-memory {memory}", env=dict.fromkeys(resources.THREAD_VARIABLES)
    )
    assert Path("data/0.npy.saw").read_text() == f"{overlap:d} {threads}"


@pytest.mark.parametrize(
    ("options", "threads"),
    [("-r 2", 1), ("-r 1-3", 1), ("-r auto", 1), ("-r 2 --threads 2", 2), ("-r 50", 2)],
)
def test_a_small_fit_gets_one_thread_unless_more_are_stated(
    sopd, plant, monkeypatch, options, threads
):
    plant(NAMES[0])
    seen = []
    before_each_fit(monkeypatch, lambda _: seen.append(machine.blas_threads()))
    with threadpool_limits(2):
        sopd(f"decompose {NAMES[0]} --max-iterations 1 {options}")
        assert (seen, machine.blas_threads()) == ([threads], 2)


@forked
@pytest.mark.parametrize("stage", ["reading", "fitting"])
@pytest.mark.parametrize(("need", "status"), [(700, "converged"), (2000, "failed")])
def test_an_input_that_outgrows_its_share_runs_alone(sopd, plant, monkeypatch, stage, need, status):
    def fit(data, settings, attempt, resume, fit=job.fit):
        limit = settings.resources.max_memory
        with Path(f"{attempt.job.name}.limits").open("a") as file:
            print(limit // 10**6, file=file)
        with blaming("it") if stage == "reading" else nullcontext():
            machine.require_memory(need * 10**6 * (attempt.job.name == NAMES[0]), "it", limit)
        return fit(data, settings, attempt, resume)

    plant(*NAMES[:2])
    monkeypatch.setattr(job, "fit", fit)
    run = sopd("decompose data -r 2 -j 2 --max-memory 1000MB")
    found = sorted((line["input"], line["status"]) for line in run.lines)
    assert found == [(NAMES[0], status), (NAMES[1], "converged")]
    limits = [Path(f"{name}.limits").read_text().split() for name in NAMES[:2]]
    assert limits == [["500", "1000"], ["500"]]


def test_the_plan_counts_lists_and_masks(sopd):
    def copies(arguments, size):
        (line,) = sopd(f"decompose {arguments} -r 2 --dry-run").lines
        return round((line["memory_bytes"] - machine.PROCESS_BYTES) / size, 1)

    np.save("a.npy", np.ones((5, 5, 4)))
    np.save("mask.npy", np.ones((5, 5, 4), bool))
    sparse.save_npz("list.npz", sparse.random_array((10, 10, 10), density=0.1, rng=0))
    options = ("", "--ignore-diagonal", "--observed mask.npy")
    assert [copies(f"a.npy {own}", 800) for own in options] == [1.6, 2.4, 4.1]
    assert copies("list.npz", 3200) == 2.9


@pytest.mark.parametrize(
    ("cpus", "inputs", "split"),
    [
        (Cpus(8), 100, (8, 1)),
        (Cpus(8), 2, (2, 4)),
        (Cpus(8, jobs=3), 100, (3, 2)),
        (Cpus(8, threads=4), 100, (2, 4)),
        (Cpus(8, thread_cap=8), 100, (8, 1)),
        (Cpus(8, thread_cap=2), 1, (1, 2)),
        (Cpus(2, threads=4), 5, (1, 4)),
    ],
)
def test_workers_and_threads_share_the_cpus(cpus, inputs, split):
    workers = cpus.workers(inputs)
    assert (workers, cpus.threads_among(workers)) == split


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "3:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_quotas_and_slurm_limit_the_cpus(tmp_path, monkeypatch, membership, files):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert resources.available_cpus() == 3
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert resources.available_cpus() == 2


@pytest.mark.parametrize(
    ("statuses", "accepted", "code"),
    [
        ("converged stalled", (), 3),
        ("converged stalled", ("stalled",), 0),
        ("degenerate stalled", ("stalled",), 3),
        ("degenerate failed", (), 1),
        ("interrupted failed", (), 75),
    ],
)
def test_the_worst_status_decides_the_exit_code(statuses, accepted, code):
    outcomes = [Outcome.without_model("a", Status(name)) for name in statuses.split()]
    assert exit_code(outcomes, accepted) == code


def test_one_bad_tensor_among_many_fails_alone(sopd):
    stack, _ = sopd_cli.generate("iik", (4, 4, 5), 2, count=6)
    stack[2, 0, 0, 0] = np.inf
    np.save("many.npy", stack)
    run = sopd("decompose many.npy --each -s iik -r 2")
    assert (run.exit_code, run.lines[0]["status"]) == (1, "failed")
    assert run.lines[0]["counts"] == {"converged": 5, "failed": 1}
    assert sopd_cli.load("many.sopd.h5").status[2] == "failed"
    assert "tensors failed" in sopd("decompose many.npy --each -s iik -r 2 --resume -q").stderr
    assert sopd("decompose many.npy --each -s iik -r 2 --resume").lines == [
        run.lines[0] | {"reused": True}
    ]


@forked
def test_blocks_of_many_tensors_spread_over_workers(sopd, monkeypatch):
    def fit_block(self, members, fit_block=each._Stacker.fit_block):
        Path(f"{os.getpid()}.pid").touch()
        if Path("doomed").exists() and 12 in members:
            signal.raise_signal(signal.SIGKILL)
        return fit_block(self, members)

    monkeypatch.setattr(each, "BLOCK_TENSORS", 4)
    monkeypatch.setattr(each._Stacker, "fit_block", fit_block)
    np.save("many.npy", sopd_cli.generate("iik", (4, 4, 5), 2, noise=0.01, count=22)[0])
    sopd("decompose many.npy --each -r 2 -j 2 -o two.h5")
    assert len(list(Path().glob("*.pid"))) == 2
    sopd("decompose many.npy --each -r 2 -j 1 -o one.h5")
    np.testing.assert_array_equal(sopd_cli.load("one.h5").weights, sopd_cli.load("two.h5").weights)
    Path("doomed").touch()
    assert "killed" in sopd("decompose many.npy --each -r 2 -j 2").lines[0]["error"]


@forked
def test_a_block_that_outgrows_its_workers_share_runs_alone(sopd, monkeypatch):
    def fit(data, settings, *rest, fit=cp.fit):
        limit = settings.resources.max_memory
        with Path("limits").open("a") as file:
            print(limit, file=file)
        machine.require_memory(600_000_000 * int(data.entries.max() == 9), "this block", limit)
        return fit(data, settings, *rest)

    monkeypatch.setattr(each, "BLOCK_TENSORS", 2)
    monkeypatch.setattr(cp, "fit", fit)
    np.save("many.npy", np.arange(10.0).repeat(8).reshape(10, 2, 2, 2) + 2)
    run = sopd("decompose many.npy --each -r 1 -j 2 --max-memory 1GB")
    assert run.lines[0]["counts"] == {"converged": 10}
    limits = np.loadtxt("limits")
    assert (limits[:-2] < 500_000_000).all() and (limits[-2:] == 1_000_000_000).all()
