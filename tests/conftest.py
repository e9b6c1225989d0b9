import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which `BLAS` must find)
from click.testing import CliRunner
from threadpoolctl import ThreadpoolController

from sopd_cli.batch.stopping import SIGNALS
from sopd_cli.cli import main
from sopd_cli.machine import blas_threads

ROOT = Path(__file__).resolve().parents[1]
BLAS, THREADS = ThreadpoolController(), blas_threads()
# In subprocesses, idle BLAS threads then sleep at once instead of spinning for a tenth of a second.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_finish():
    gc.freeze()  # or every full collection, in forked workers too, walks all that was imported


@pytest.fixture(scope="session", autouse=True)
def threaded_blocks():
    """Passes over blocks keep the machine's threads, whose number they'd take from the BLAS."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("blocked", "blocks"):
            patch.setattr(f"sopd_cli.tensors.{module}.blas_threads", lambda: THREADS)
        yield


@pytest.fixture(autouse=True)
def one_blas_thread():
    """More gain small fits nothing, and slow them up to tenfold where the CPUs are busy."""
    with BLAS.limit(limits=1):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's tensors and files, which is kept outside the project."""
    folder = ROOT / os.environ.get("SOPD_SHARED", "../shared")
    if not (folder / "data" / "reference.json").is_file():
        pytest.skip(f"no reference data in {folder}; set SOPD_SHARED to the folder that holds it")
    return folder.resolve()


class Sopd:
    """Runs the command line. Arguments are one string to split, or several values."""

    def __call__(self, *arguments, input=None, env=None):
        """Click's result of a run in this process, with `lines`: stdout's JSON, where it is any."""
        with mock.patch.dict(os.environ):
            run = CliRunner().invoke(main, self._words(arguments), input, env, False)
        is_json = run.stdout_bytes.startswith(b"{")
        run.lines = [json.loads(line) for line in run.stdout.splitlines()] if is_json else []
        return run

    def start(self, *arguments, **options):
        """A real process with real pipes, buffered as users have them."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = os.environ | {"PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-m", "sopd_cli", *self._words(arguments)]
        return subprocess.Popen(command, **{"env": environment} | pipes | options)

    @staticmethod
    def _words(arguments):
        return str(arguments[0]).split() if len(arguments) == 1 else list(map(str, arguments))


@pytest.fixture(scope="session")
def sopd_anywhere():
    """The command line for fixtures that outlast a test, and choose their own folder."""
    return Sopd()


@pytest.fixture
def sopd(tmp_path, monkeypatch):
    """The command line, in an empty working folder: `sopd("decompose a.npy -r 2").lines`."""
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    yield Sopd()
    for number, handler in handlers.items():  # an interrupted run keeps its own until it exits
        signal.signal(number, handler)
