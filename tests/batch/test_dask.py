"""Both modes on a real Dask scheduler with two worker processes, all on loopback."""

import json
import logging
import os
import signal
import socket
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import sopd_cli
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.files.reading import read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.monitor import Monitor
from sopd_cli.tensors.cluster import connect
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site

IN_PLACE = ReadOptions(in_place="always")
ENDLESS = "-m als --tol 0 --max-iterations 100000000"


@pytest.fixture(scope="module")
def running():
    environment = dict(os.environ)  # Dask sets the BLAS variables for its workers here
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def client(running):
    running.wait_for_workers(2, timeout=60)  # a killed one is started again
    return running


@pytest.fixture
def address(client):
    return client.scheduler.address


def save(path, shape=(90, 90, 80), seed=0):
    np.save(path, sopd_cli.generate("iik", shape, 4, noise=0.2, seed=seed)[0])


def fit_on(address, path, monitor=None):
    return sopd_cli.decompose(path, rank=4, scheduler=address, monitor=monitor)


class AtPass(Monitor):
    def __init__(self, number, action):
        self.actions = {f"pass {number}": action}

    def report(self, progress):
        self.actions.pop(progress.stage, lambda: None)()


def by_input(run):
    return {line["input"]: line for line in run.lines}


@pytest.mark.parametrize("command", ["decompose a.npy -r 4", "tucker a.npy -r 4,4,3"])
def test_one_tensor_is_spread_over_the_workers(sopd, client, command):
    save("a.npy")
    Path("scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    (here,) = sopd(f"{command} -o here.h5").lines
    (line,) = sopd(f"{command} --scheduler scheduler.json").lines
    assert line["workers"] == 2 and line["status"] == "converged"
    assert line["relative_error"] == pytest.approx(here["relative_error"], rel=1e-7)
    assert len({sopd_cli.load(name).source_digest for name in ("here.h5", "a.sopd.h5")}) == 1


def test_a_lost_workers_blocks_are_read_again(tmp_path, client, address):
    save(path := tmp_path / "a.npy")
    expected, before = fit_on(address, path), set(client.run(os.getpid).values())
    result = fit_on(address, path, AtPass(3, lambda: os.kill(min(before), signal.SIGKILL)))
    assert min(before) not in client.run(os.getpid).values()
    np.testing.assert_array_equal(result.factors["i"], expected.factors["i"])


def test_workers_keep_their_blocks_and_send_what_follows_the_factors(tmp_path, client, address):
    def counters():
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        pids = client.run(os.getpid).values()
        read = sum(psutil.Process(pid).io_counters().read_chars for pid in pids)
        return np.array([sum(sent.values()), read])

    save(tmp_path / "a.npy")
    fit_on(address, tmp_path / "a.npy")  # or a new worker's imports would count as reading
    for size in (80, 160):
        np.save(path := tmp_path / f"{size}.npy", np.ones((size,) * 3))
        rows, data = np.ones((1, 20, size)), read(path, IN_PLACE)
        with connect(address) as cluster:
            data.site = Site(cluster=cluster)
            tensor = open_tensor(data)
            before, counted = counters(), cluster.sent
            assert (tensor.contract([rows, rows, None]) == size**2).all()
            (sent, reread), counted = counters() - before, cluster.sent - counted
        assert sent == pytest.approx(2 * rows.nbytes, rel=0.1)
        assert counted == pytest.approx(4 * rows.nbytes, rel=0.1)  # there and back
        assert reread < data.entries.nbytes / 10


def test_a_file_that_changes_or_that_a_worker_lacks_is_an_error(tmp_path, address):
    save(path := tmp_path / "a.npy")
    with pytest.raises(SopdError, match=r"^\S+ changed during the fit"):
        fit_on(address, path, AtPass(2, lambda: save(path, seed=1)))
    with path.open("rb") as file:  # a name that means this file in this process alone
        private = f"/proc/self/fd/{os.dup2(file.fileno(), 900)}"
        with pytest.raises(SopdError, match="doesn't see the same file"):
            fit_on(address, private)
        os.close(900)


def test_whole_jobs_match_local_ones_and_fail_alone(sopd, address):
    Path("in").mkdir()
    for seed in range(5):
        save(f"in/{seed}.npy", (12, 12, 9), seed)
    Path("in/bad.npy").write_bytes(b"\x93NUMPY")
    here = by_input(sopd("decompose in -r 4 -o here"))
    run = sopd(f"decompose in -r 4 -o out --scheduler {address}")
    assert run.exit_code == 1 and by_input(run).keys() == here.keys()
    assert by_input(run)["in/bad.npy"]["status"] == here.pop("in/bad.npy")["status"] == "failed"
    for name, expected in here.items():
        line = by_input(run)[name]
        assert line["relative_error"] == pytest.approx(expected["relative_error"], rel=1e-9)
        assert line["output"] == expected["output"].replace("here", "out")
    again = sopd(f"decompose in -r 4 -o out --scheduler {address} --resume")
    assert sum(line["reused"] for line in again.lines) == 5


def test_whole_jobs_survive_a_killed_worker(sopd, client, address):
    for seed in range(6):
        save(f"{seed}.npy", (12, 12, 9), seed)
    command = "decompose . -r 4 -m als --tol 0 --max-iterations 400"
    here, victim = by_input(sopd(f"{command} -o here/")), min(client.run(os.getpid).values())

    def kill_after_the_first_result():
        while not any(Path().glob("out/*.h5")):
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)

    threading.Thread(target=kill_after_the_first_result, daemon=True).start()
    lines = by_input(sopd(f"{command} -o out/ --scheduler {address}"))
    assert victim not in client.run(os.getpid).values() and lines.keys() == here.keys()
    for name, line in lines.items():
        assert line["relative_error"] == pytest.approx(here[name]["relative_error"], rel=1e-9)


def test_a_lost_scheduler_fails_every_pending_input(sopd, address, monkeypatch):
    def cancel(*arguments):
        raise CancelledError  # as every future is when the scheduler is lost

    monkeypatch.setattr("distributed.wait", cancel)
    for name in "abc":
        save(f"{name}.npy", (4, 4, 3))
    run = sopd(f"decompose . -r 1 -j 1 --scheduler {address}")
    assert run.exit_code == 1 and len(run.lines) == 3
    assert all("scheduler is gone" in line["error"] for line in run.lines)


def test_no_job_outlasts_its_command_and_no_command_its_time_limit(sopd, client, address, wait_for):
    for name in "abcd":
        save(f"{name}.npy", (12, 12, 9))
    options = f"-r 4 {ENDLESS} --scheduler {address} --checkpoint-every 0.1s"
    process = sopd.start(f"decompose a.npy b.npy {options}")
    try:
        wait_for(lambda: len(list(Path().glob("*.partial"))) == 2)
        queued = sopd(f"decompose c.npy d.npy {options} --time-limit 0.4")
    finally:
        process.kill()
        process.communicate()
    assert queued.exit_code == 75 and [line["output"] for line in queued.lines] == [None, None]
    wait_for(lambda: not any(client.run(lambda dask_worker: dask_worker.active_threads).values()))


def test_a_signal_reaches_jobs_on_a_local_cluster_that_listens_on_loopback_only(sopd):
    for name in "ab":
        save(f"{name}.npy", (12, 12, 9))
    command = f"decompose a.npy b.npy -r 4 {ENDLESS} --scheduler local -j 2 --checkpoint-every 0.1s"
    process = sopd.start(command, start_new_session=True)
    while len(list(Path().glob("*.partial"))) < 2:
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    sockets = [found for member in family for found in member.net_connections()]
    os.killpg(process.pid, signal.SIGTERM)
    output, errors = process.communicate(timeout=30)
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
    assert process.returncode == 75 and b"Traceback" not in errors
    outputs = {json.loads(line)["output"] for line in output.splitlines()}
    assert outputs == {"a.sopd.h5.partial", "b.sopd.h5.partial"}


def test_what_a_cluster_cannot_do_is_refused(sopd, address, monkeypatch):
    monkeypatch.setattr("sopd_cli.tensors.cluster.CONNECT_SECONDS", 0.3)
    save("a.npy", (5, 5, 5))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = sopd(f"decompose a.npy -r 2 --scheduler 127.0.0.1:{silent.getsockname()[1]}")
    assert run.exit_code == 1 and "no Dask scheduler answers" in run.stderr
    assert "is no file" in sopd("decompose a.npy -r 2 --scheduler absent.json").stderr
    assert sopd(f"decompose a.npy -r 2 --scheduler {address} --device cuda").exit_code == 2
    assert "250 MB" in sopd("decompose a.npy -r 2 --scheduler local --max-memory 99MB").stderr
    piped = sopd(f"decompose - -r 2 --scheduler {address}", input=Path("a.npy").read_bytes())
    assert piped.exit_code == 2 and "pipe" in piped.stderr
    with pytest.raises(UsageError, match="for workers to read"):
        sopd_cli.decompose(np.ones((3, 3)), rank=1, scheduler=address)
