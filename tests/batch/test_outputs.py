from pathlib import Path

import pytest

from sopd_cli.batch import job
from sopd_cli.batch.outputs import partial_of


def listing():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("", "a.sopd.h5"),
        ("-o fit.h5", "fit.h5"),
        ("-o new/", "new/a.sopd.h5"),
        ("-o x", "x/a.sopd.h5"),
        ("-o out/{parent}-{stem}-r{rank}.h5", "out/x-a-r2.h5"),
        ("-o rank{rank}/", "rank2/a.sopd.h5"),
    ],
)
def test_names(sopd, plant, output, expected):
    plant("x/a.npy")
    assert sopd(f"decompose x/a.npy -r 2 {output}").lines[0]["output"] == expected
    assert set(listing()) == {Path("x/a.npy"), Path(expected)}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("x/a.npy y/a.npy", "both be written"),
        ("x y", "both be written"),
        ("x/a.npy y/a.npy --shard 0/2", "both be written"),
        ("x/a.npy x/a.mat", "rename one"),
        ("x/a.npy x/a.npy", "twice"),
        ("x/a.npy b.npy -o one.h5", "both be written"),
        ("x/a.npy b.npy -o -", "stdout takes one"),
        ("x/a.npy b.npy", "already exists"),
        ("x/a.npy -o x/a.npy --force", "is an input"),
        ("x/a.npy -o link --force", "is an input"),
        ("x/a.npy --basis i=b.npy -o b.npy --force", "b.npy"),
        ("b.npy --init b.sopd.h5 --force", "is an input"),
        ("x/a.npy -o nowhere/fit.h5", "can't be written"),
        ("x/a.npy -o b.npy/", "can't make"),
        ("x/a.npy -o {name}.h5", "{stem}"),
        ("x/a.npy -o - --checkpoint-every 5", "drop --checkpoint-every"),
        ("x/a.npy -o - --resume", "--resume needs a file"),
        (f"x/a.npy -o {'n' * 300}", "too long"),
        ("- --files-from -", "only once"),
        ("x/a.npy b.npy -o out/ --observed -", "is a pipe"),
        ("x/a.npy b.npy --join -s iikl --labels l=b.npy", "names of its inputs"),
    ],
)
def test_refusals_come_before_any_work(sopd, plant, arguments, cause):
    plant("x/a.npy", "y/a.npy", "b.npy")
    Path("link").symlink_to("x/a.npy")
    sopd("decompose b.npy -r 2")
    before = listing()
    run = sopd(f"decompose {arguments} -r 2")
    assert (run.exit_code, run.stdout) == (2, "")
    assert cause in run.stderr
    assert listing() == before


def test_an_input_that_comes_through_stdin_is_not_overwritten(sopd):
    Path("a.h5").write_text("data")
    with Path("a.h5").open() as file:
        run = sopd.start("decompose - -r 2 -o a.h5 --force", stdin=file)
    assert b"is an input" in run.communicate()[1]


def test_an_output_that_appears_meanwhile_is_kept(sopd, plant, monkeypatch):
    def fit_beside_a_rival(*arguments, fit=job.fit):
        Path("a.sopd.h5").write_text("another run's")
        return fit(*arguments)

    plant("a.npy")
    monkeypatch.setattr(job, "fit", fit_beside_a_rival)
    assert sopd("decompose a.npy -r 2").exit_code == 1
    assert Path("a.sopd.h5").read_text() == "another run's"


def test_a_dry_run_writes_nothing(sopd, plant):
    plant("data/a.npy")
    run = sopd("decompose data -r 2 -o out/ --dry-run")
    assert run.lines[0]["shape"] == [5, 5, 4]
    assert run.lines[0]["memory_bytes"] > 5 * 5 * 4 * 8
    assert not Path("out").exists()
    assert "data/*.mat: no file" in sopd("decompose data/*.mat -r 2 --dry-run").stderr


@pytest.mark.parametrize("output", ["fit.csv", "{stem}.NPY"])
def test_a_result_is_not_written_under_the_name_of_another_format(sopd, plant, output):
    plant("b.npy")
    run = sopd(f"decompose b.npy -r 2 -o {output}")
    assert run.exit_code == 2 and "sopd export" in run.stderr


def test_a_name_without_room_for_the_partial_suffix(sopd, plant):
    plant(name := "a" * 245 + ".npy")
    assert sopd(f"decompose {name} -r 2 -o new/").lines[0]["status"] == "converged"
    first, second = (partial_of("é" * 125 + ending) for ending in "12")
    assert first != second and len(first.encode()) <= 255
