"""The sbatch scripts in docs/ on a real Slurm. `make test-slurm` runs this file."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import sopd_cli

DOCS = Path(__file__).resolve().parents[2] / "docs"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options).stdout


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"no {what}:\n{call('scontrol', 'show', 'jobs')}"
        time.sleep(0.05)


@pytest.fixture(scope="module", autouse=True)
def slurm():
    assert socket.gethostname() == "localhost", "run this through `make test-slurm`"
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        home = Path(folder)
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        daemons = [
            subprocess.Popen(["munged", "-F", "-f", f"--socket={home}/munge.socket", *files])
        ]
        try:
            wait_for((home / "munge.socket").exists, "munge socket")
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: call("sinfo", "-ho", "%T").strip() == "idle", "idle node")
            yield
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def submit(name, folder, count, shape, *overrides):
    """Plant inputs and submit the documented script of that name. Return the inputs and job."""
    (folder / "data").mkdir(exist_ok=True)
    inputs = [f"data/subject{seed}.npy" for seed in range(count)]
    for seed, path in enumerate(inputs):
        np.save(folder / path, sopd_cli.generate("iik", shape, 5, noise=0.01, seed=seed)[0])
    pages = "".join(page.read_text() for page in DOCS.glob("*.md"))
    scripts = re.findall(r"```bash\n(.*?)```", pages, re.DOTALL)
    (script,) = [script for script in scripts if f"--job-name={name}\n" in script]
    job = call("sbatch", "--parsable", *overrides, input=script, cwd=folder).strip()
    assert job.isdecimal()
    return inputs, job


def finish(job):
    wait_for(lambda: not call("squeue", "-h", "-j", job), "end of the job")
    return call("scontrol", "show", "job", job)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_array_covers_every_input_exactly_once(tmp_path):
    inputs, job = submit("sopd-array", tmp_path, 40, (8, 8, 9))
    assert re.findall(r"JobState=(\w+)", finish(job)) == ["COMPLETED"] * 4
    shards = [lines(tmp_path / f"shard-{index}.jsonl") for index in range(4)]
    assert all(shards)
    fitted = [line for shard in shards for line in shard]
    assert sorted(line["input"] for line in fitted) == sorted(inputs)
    assert not any(line["reused"] for line in fitted)
    assert len(list((tmp_path / "results").iterdir())) == len(inputs)


def test_a_signalled_job_is_requeued_and_finishes(tmp_path):
    inputs, job = submit("sopd-requeue", tmp_path, 400, (20, 20, 20))
    wait_for(lambda: any(tmp_path.glob("results/*.h5")), "first result")
    call("scancel", "--signal=USR1", job)  # to the steps, as `#SBATCH --signal` sends it
    record = finish(job)
    assert "JobState=COMPLETED" in record
    assert "Restarts=1" in record
    both = lines(tmp_path / "fits.jsonl")
    first, second = both[: len(inputs)], both[len(inputs) :]
    assert {line["status"] for line in first} == {"converged", "interrupted"}
    assert sorted(line["input"] for line in second) == sorted(inputs)
    assert {line["status"] for line in second} == {"converged"}
    finished_first = {line["input"] for line in first if line["status"] == "converged"}
    assert {line["input"] for line in second if line["reused"]} == finished_first
    assert {path.suffix for path in (tmp_path / "results").iterdir()} == {".h5"}


def test_dask_fits_one_tensor_over_tls(tmp_path):
    (tmp_path / "data").mkdir()
    tensor, truth = sopd_cli.generate("iik", (90, 90, 80), 20, noise=0.1)
    np.save(tmp_path / "data" / "big.npy", tensor)
    _, job = submit("sopd-dask", tmp_path, 0, (), "--nodes=1")
    record, log = finish(job), (tmp_path / "fit.log").read_text()
    assert "JobState=COMPLETED" in record, log
    (line,) = lines(tmp_path / "fit.jsonl")
    assert line["workers"] == 1 and line["relative_error"] < truth.relative_error
    assert "tls://" in log and "tcp://" not in log and not list(tmp_path.glob(".dask-*"))
