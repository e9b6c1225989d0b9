"""Runs killed at random moments: what they leave, and where `--resume` takes it."""

import json
import os
import random
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import sopd_cli
from benchmarks.harness import Row, Suite, timed
from benchmarks.suites.batch import plant
from benchmarks.suites.process import SOPD, measure, run

RUNS = 50


def errors(lines: str) -> dict[str, float]:
    return {line["input"]: line["relative_error"] for line in map(json.loads, lines.splitlines())}


def opens(path: Path) -> bool:
    try:
        return (sopd_cli.load(path).status == "interrupted") == (path.suffix == ".partial")
    except sopd_cli.SopdError:
        return False


def kill_and_resume(number: signal.Signals, folder: Path) -> Row:
    data = plant(folder / "data", 4, (30, 30, 30), 12, noise=0.5, collinearity=0.8)
    options = ["-r12", "-j2", "-q", "--checkpoint-every=0.01", "--accept=degenerate,max_iterations"]

    def command(name: str) -> list:
        return [SOPD, "decompose", data, "-o", folder / name, *options]

    run(*command("warm"))
    seconds, calm = timed(lambda: errors(run(*command("calm"))))
    moments = random.Random(0)
    counts = dict.fromkeys(["partial results", "damaged", "other error", "files left over"], 0)
    for name in map(str, range(RUNS)):
        victim = subprocess.Popen(command(name), stdout=subprocess.PIPE, start_new_session=True)
        time.sleep(moments.uniform(0.3, 1) * seconds)  # the first part is Python's start
        moments.choice([os.kill, os.killpg])(victim.pid, number)
        victim.communicate()
        left = list((folder / name).glob("[!.]*"))
        counts["partial results"] += sum(path.suffix == ".partial" for path in left)
        counts["damaged"] += sum(not opens(path) for path in left)
        counts["other error"] += errors(run(*command(name), "--resume")) != calm
        counts["files left over"] += len(list((folder / name).iterdir())) - len(calm)
    return {"runs": RUNS, **counts}


SUITE = Suite(
    {number.name: partial(kill_and_resume, number) for number in (signal.SIGTERM, signal.SIGKILL)},
    measure,
)
