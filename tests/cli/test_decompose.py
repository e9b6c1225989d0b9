import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import sopd_cli
from sopd_cli.cli import COMMANDS

KEYS = "input output model symmetry shape rank method status relative_error iterations seconds"


def listing():
    return [path.name for path in Path().iterdir()]


@pytest.fixture
def tensor(sopd):
    tensor, _ = sopd_cli.generate("iik", (6, 6, 5), 3, noise=0.1)
    np.save("a.npy", tensor)
    return tensor


def test_the_line_describes_the_written_file(sopd, tensor):
    run = sopd("decompose a.npy -r 3")
    (line,) = run.lines
    assert (run.exit_code, run.stderr) == (0, "")
    assert line.keys() >= {*KEYS.split(), "warnings", "reused"}
    assert (line["symmetry"], line["shape"], line["rank"]) == ("iik", [6, 6, 5], 3)
    residual = tensor - sopd_cli.load(line["output"]).to_tensor()
    assert line["relative_error"] == pytest.approx(
        np.linalg.norm(residual) / np.linalg.norm(tensor)
    )


def test_an_unconverged_fit_is_written_and_can_be_accepted(sopd, tensor):
    command = "decompose a.npy -r 3 -m als --max-iterations 1 --force"
    run = sopd(command)
    assert (run.exit_code, run.lines[0]["status"]) == (3, "max_iterations")
    assert "--max-iterations" in run.stderr
    accepted = sopd(f"{command} --accept stalled,max_iterations -q")
    assert (accepted.exit_code, accepted.stderr) == (0, "")


def test_options_come_from_the_environment(sopd, tensor):
    variables = {"SOPD_RANK": "1", "SOPD_DECOMPOSE_RANK": "2", "SOPD_FORCE": "1", "SOPD_SEED": "7"}
    assert sopd("decompose a.npy", env=variables).lines[0]["rank"] == 2
    assert sopd("decompose a.npy -r 3", env=variables).lines[0]["rank"] == 3
    assert sopd_cli.load("a.sopd.h5").seed == 7
    assert "converged" in sopd("decompose a.npy -v", env=variables | {"SOPD_QUIET": "1"}).stderr


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (np.ones((3, 3, 3)), "-s iikk", "4 letters"),
        (np.ones((3, 4, 5)), "-s iik", "sizes"),
        (np.arange(27.0).reshape(3, 3, 3), "-s iik", "--symmetrize"),
        (np.full((3, 3, 3), np.inf), "", "not finite"),
        (np.ones((3, 3, 3), complex), "", "complex"),
        (np.full((3, 3, 3), "a"), "", "text"),
        (np.full((3, 3, 3), None), "", "objects"),
    ],
)
def test_bad_data_gets_one_message_and_no_file(sopd, content, options, cause):
    np.save("a.npy", content)
    run = sopd(f"decompose a.npy -r 2 -q {options}")
    (line,), (message,) = run.lines, run.stderr.splitlines()
    assert (run.exit_code, line["status"], line["output"]) == (1, "failed", None)
    assert line.keys() >= set(KEYS.split())
    assert cause in line["error"]
    assert message.count("a.npy") == 1
    assert listing() == ["a.npy"]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-r 0",
        "-r 3,3,2",
        "-r 8-1",
        "-r auto -r 2",
        "-r 2 -s IIK",
        "-r 2 -m newton",
        "-r 2 --init gone.h5",
        "-r 2 --tol nan",
        "-r 2 --shard 2/2",
        "-r 2 --accept failed",
        "-r 2 --join -s iii",
        "-r 2 -q -v",
        "-r 2 -o - --json",
    ],
)
def test_wrong_usage_runs_nothing(sopd, tensor, options):
    run = sopd(f"decompose a.npy {options}")
    assert (run.exit_code, run.stdout) == (2, "")
    assert listing() == ["a.npy"]


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from sopd_cli.cli import main; main(['-h'], standalone_mode=False); "
        "sys.exit(', '.join({'numpy', 'h5py', 'rich'} & sys.modules.keys()) or None)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr == ""
    assert all(name in run.stdout for name in COMMANDS)


def test_shell_completion(sopd):
    words = {"_SOPD_COMPLETE": "bash_complete", "COMP_WORDS": "sopd decompose --res"}
    assert "--resume" in sopd(env=words | {"COMP_CWORD": "2"}).stdout


def test_a_pipeline_of_real_pipes(sopd):
    source = sopd.start("generate -s iik --shape 6,6,5 -r 3 -o -")
    fit = sopd.start("decompose - -r 3 -o -", stdin=source.stdout)
    last = sopd.start("inspect -", stdin=fit.stdout)
    line = json.loads(last.communicate()[0])
    assert [run.communicate()[1] for run in (source, fit)] == [b"", b""]
    assert line["relative_error"] < 1e-10
    assert listing() == []


@pytest.mark.parametrize("arguments", ["a.npy -o -", "a.npy b.npy"])
def test_a_closed_stdout_ends_quietly(sopd, tensor, arguments):
    np.save("b.npy", tensor)
    reading, writing = os.pipe()
    os.close(reading)
    run = sopd.start(f"decompose {arguments} -r 3", stdout=writing)
    os.close(writing)
    assert (run.communicate()[1], run.returncode) == (b"", 141)


def test_a_terminal_gets_a_live_display_and_a_table(sopd, tensor):
    Path("[").mkdir()
    np.save("[/red].npy", tensor)
    np.save("b.npy", tensor)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    endless = "-m als --tol 0 --max-iterations 1000000000 --time-limit 1.5"
    options = {"stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    run = sopd.start(f"decompose [/red].npy b.npy -r 3 -j 2 {endless}", **options)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # Linux ends a terminal's stream with an error
        while block := os.read(ours, 4096):
            screen += block
    os.close(ours)
    assert run.wait() == 75
    for expected in (b"0/2", b"stage", b"[/red].npy", b"interrupted", b"status"):
        assert expected in screen
    assert b"{" not in screen


def test_a_symmetry_in_the_wrong_order_is_answered_with_the_right_one(sopd):
    np.save("stack.npy", np.ones((5, 3, 3)))
    assert "as in kii" in sopd("decompose stack.npy -r 1 -s iik").stderr


def test_stdout_under_its_file_name_holds_the_file_alone(sopd):
    for command in ("generate -s ij --shape 3,4 -r 1", "decompose planted.npy -r 1"):
        streamed = sopd(f"{command} -o /dev/stdout").stdout_bytes
        assert streamed[1:4] in (b"NUM", b"HDF") and not streamed.endswith(b"}\n")
        sopd(command)


def test_a_table_survives_a_locale_without_its_signs(sopd):
    sopd("generate -s ijk --shape 3,4,5 -r 2 --truth truth.h5")
    run = sopd.start(
        "inspect truth.h5 --format table", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert b"Kruskal" in run.communicate()[0] and run.returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_the_version_on_a_full_disk_is_no_traceback(sopd):
    with Path("/dev/full").open("wb") as full:
        run = sopd.start("--version", stdout=full)
    assert run.communicate()[1] == b"sopd: error: stdout: No space left on device\n"
    assert run.returncode == 1


def test_a_refused_rank_is_the_one_that_was_given(sopd):
    np.save("a.npy", sopd_cli.generate("iik", (8, 8, 4), 3)[0])
    assert "at rank 99," in sopd("decompose a.npy -r 99 -m pcls").stderr


@pytest.mark.parametrize("command", ["decompose", "tucker"])
def test_symmetrize_says_when_it_has_no_symmetry_to_impose(sopd, command):
    np.save("a.npy", np.random.default_rng(0).random((5, 5, 3)))
    assert "--symmetrize had no effect" in sopd(f"{command} a.npy -r 1 --symmetrize").stderr
    assert not sopd(f"{command} a.npy -r 1 --symmetrize -s iik --force").stderr
