import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import sopd_cli


def outputs(run):
    return sorted(line["output"] for line in run.lines if line["output"])


def test_a_folder_keeps_its_layout_and_skips_what_is_no_input(sopd, plant):
    plant("data/a.npy", "data/site/a.npy", "data/.hidden/b.npy", "data/._a.npy")
    Path("data/notes.txt").write_text("not a tensor")
    run = sopd("decompose data -r 2 -o out")
    assert run.exit_code == 0
    assert outputs(run) == ["out/a.sopd.h5", "out/site/a.sopd.h5"]


@pytest.mark.parametrize("output", ["data", "data/{stem}-fit.h5"])
def test_results_in_the_folder_are_not_inputs(sopd, plant, output):
    plant("data/a.npy")
    sopd(f"decompose data -r 2 -o {output}")
    plant("data/b.npy")
    run = sopd(f"decompose data -r 2 -o {output} --resume -j 1")
    assert [(line["input"], line["reused"]) for line in run.lines] == [
        ("data/a.npy", True),
        ("data/b.npy", False),
    ]


def test_a_side_file_in_the_folder_is_not_an_input(sopd, plant):
    plant("data/a.npy")
    np.save("data/mask.npy", np.ones((5, 5, 4), bool))
    run = sopd("decompose data -r 2 --observed data/mask.npy --dry-run")
    assert [line["input"] for line in run.lines] == ["data/a.npy"]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("scan.h5::*", ["scan.h5::a", "scan.h5::b"]),
        ("*.h5::*", ["scan.h5::a", "scan.h5::b"]),
        (". --dataset a", ["./scan.h5::a"]),
        ("scan.h5::mask", ["scan.h5::mask"]),
    ],
)
def test_a_side_dataset_is_not_an_input_but_its_neighbours_are(sopd, inputs, expected):
    with h5py.File("scan.h5", "w") as scan, h5py.File("design.h5", "w") as design:
        scan["a"] = scan["b"] = scan["mask"] = np.ones((3, 3, 2))
        design["k"] = np.eye(2)
    run = sopd(f"decompose {inputs} -r 1 --observed scan.h5::mask --basis k=design.h5::k --dry-run")
    assert [line["input"] for line in run.lines] == expected


@pytest.mark.parametrize("option", ["--observed", "--columns", "--dataset", "--scheduler"])
def test_an_option_left_empty_is_refused(sopd, plant, option):
    plant("a.npy")
    run = sopd("decompose", "a.npy", "-r", 1, option, "")
    assert run.exit_code == 2 and f"{option} is empty" in run.stderr


def test_an_empty_folder_succeeds(sopd):
    Path("data").mkdir()
    run = sopd("decompose data -r 2 -o out/")
    assert (run.exit_code, run.stdout) == (0, "")


def test_a_pattern_names_results_by_the_path_below_it(sopd, plant):
    plant("data/s1/rest.npy", "data/s2/rest.npy", "data/s2/task.npy")
    run = sopd("decompose data/*/rest.npy -r 2 -o out --dry-run")
    assert outputs(run) == ["out/s1/rest.sopd.h5", "out/s2/rest.sopd.h5"]
    Path("data/s2/task.npy").rename("data/s2/task.dat")
    assert outputs(sopd("decompose data/*/*.dat -r 2 --dry-run")) == ["s2/task.sopd.h5"]
    assert outputs(sopd("decompose data/*1 -r 2 --dry-run")) == ["s1/rest.sopd.h5"]


def test_dataset_patterns_stay_within_one_level_and_one_folder(sopd):
    with h5py.File("scan.h5", "w") as file:
        for name in ("subjects/s10", "subjects/s2", "subjects/extra/s3", "other"):
            file[name] = sopd_cli.generate("iik", (4, 4, 3), 2)[0]
    run = sopd("decompose scan.h5::subjects/* -r 2 -o out -j 1")
    assert [(line["input"], line["output"]) for line in run.lines] == [
        ("scan.h5::subjects/s2", "out/scan-subjects-s2.sopd.h5"),
        ("scan.h5::subjects/s10", "out/scan-subjects-s10.sopd.h5"),
    ]
    assert outputs(sopd("decompose scan.h5 --dataset other -r 2")) == ["scan.sopd.h5"]
    unmatched = sopd("decompose scan.h5::nobody/* -r 2")
    assert unmatched.exit_code == 1
    assert "subjects/s2" in unmatched.lines[0]["error"]


@pytest.mark.parametrize("text", [b"a.npy\n\nb c.npy\n", b"a.npy\r\nb c.npy", b"a.npy\0b c.npy\0"])
def test_lists_as_people_and_programs_write_them(sopd, plant, text):
    plant("a.npy", "b c.npy")
    run = sopd("decompose --files-from - -r 2 -o out --dry-run", input=text)
    assert outputs(run) == ["out/a.sopd.h5", "out/b c.sopd.h5"]


def test_a_list_in_utf16_is_not_read_letter_by_letter(sopd):
    run = sopd("decompose --files-from - -r 2 --dry-run", input="a\nb\n".encode("utf-16"))
    assert (run.exit_code, run.stdout) == (2, "")


def test_a_file_name_need_not_be_text(sopd, plant):
    plant(os.fsdecode(b"data/caf\xe9\x1b[31m.npy"))
    run = sopd("decompose data -r 2 -v")
    assert run.exit_code == 0
    assert "\x1b" not in run.stderr
    assert sopd_cli.load(run.lines[0]["output"]).status == "converged"


def test_shards_cover_every_input_once_and_keep_them_as_the_folder_grows(sopd, plant):
    def shards():
        runs = [sopd(f"decompose data -r 2 --shard {k}/3 --dry-run") for k in range(3)]
        return [[line["input"] for line in run.lines] for run in runs]

    names = [f"data/s{index}.npy" for index in range(20)]
    plant(*names[::2])
    before = shards()
    plant(*names[1::2])
    after = shards()
    assert sorted(name for shard in after for name in shard) == sorted(names)
    assert all(after)
    assert all(set(old) <= set(new) for old, new in zip(before, after, strict=True))


def test_joined_slices_equal_the_stacked_tensor(sopd):
    tensor, _ = sopd_cli.generate("iik", (5, 5, 3), 2)
    Path("subjects").mkdir()
    for index, name in enumerate(["s1", "s2", "s10"]):
        np.save(f"subjects/{name}.npy", tensor[..., index])
    assert outputs(sopd("decompose subjects --join -s iik -r 2")) == ["subjects.sopd.h5"]
    result = sopd_cli.load("subjects.sopd.h5")
    assert result.labels == {"k": ["s1", "s2", "s10"]}
    np.testing.assert_allclose(result.to_tensor(), tensor, atol=1e-9)
    assert "--join" in sopd("decompose subjects -r 2 -o alone").stderr


def test_joined_edge_lists_are_matched_by_label(sopd):
    Path("may.csv").write_text("from,to,count\nann,bob,2\nbob,ann,2\n")
    Path("june.csv").write_text("from,to,count\ncy,bob,3\nbob,cy,3\n")
    sopd("decompose may.csv june.csv --join -s iik -r 4")
    result = sopd_cli.load("joined.sopd.h5")
    ann, bob, cy = (result.labels["i"].index(name) for name in ("ann", "bob", "cy"))
    expected = np.zeros((3, 3, 2))
    expected[[ann, bob, bob, cy], [bob, ann, cy, bob], [0, 0, 1, 1]] = [2, 2, 3, 3]
    np.testing.assert_allclose(result.to_tensor(), expected, atol=1e-3)


def test_joining_names_the_slice_of_another_shape(sopd):
    np.save("a.npy", np.eye(3))
    np.save("b.npy", np.eye(4))
    run = sopd("decompose a.npy b.npy --join -r 1")
    assert run.exit_code == 1
    assert "b.npy is 4×4" in run.stderr


def test_differing_symmetries_get_a_warning(sopd, plant):
    plant("a.npy")
    plant("b.npy", symmetry="ijk")
    assert "symmetries differ" in sopd("decompose a.npy b.npy -r 2").stderr


def test_a_folder_of_unknown_suffixes_says_how_to_name_them(sopd):
    Path("text").mkdir()
    np.savetxt("text/a.txt", np.eye(3))
    for command, code in {"inspect": 0, "decompose -r 1": 0, "decompose -r 1 --join": 2}.items():
        run = sopd(f"{command} text")
        assert run.exit_code == code and "*.txt" in run.stderr


def test_joined_rows_that_share_a_name_stay_apart(sopd):
    for name, rows in {"a": "xxy", "b": "xxy", "c": "yxx"}.items():
        lines = [f"{row},{n}.5,{n * n},1" for n, row in enumerate(rows)]
        Path(f"{name}.csv").write_text("\n".join([",".join(["", *rows]), *lines]))
    assert sopd("decompose a.csv b.csv --join -r 1 -o fit.h5").lines[0]["shape"] == [3, 3, 2]
    assert "'x' twice" in sopd("decompose a.csv c.csv --join -r 1").stderr
    assert "label twice" in sopd("project fit.h5 c.csv --free k").stderr


def test_joined_labels_may_differ_in_case_only_throughout(sopd):
    Path("a.csv").write_text(",u,v\nx,1,2\ny,3,5\n")
    Path("b.csv").write_text(",u,v\nY,6,10\nX,2,4\n")
    Path("c.csv").write_text(",u,v\nX,1,2\nz,3,5\n")
    line = sopd("decompose a.csv b.csv --join -r 2").lines[0]
    assert line["shape"] == [2, 2, 2] and line["relative_error"] < 1e-9
    assert "'x' and 'X'" in sopd("decompose a.csv c.csv --join -r 1 -o c.h5").stderr


def test_labels_for_the_joined_mode_are_wrong_usage_without_a_symmetry_too(sopd, plant):
    plant("flat/a.npy", "flat/b.npy", symmetry="ij", shape=(4, 3))
    plant("deep/a.npy", "deep/b.npy", symmetry="ijk", shape=(4, 3, 2))
    Path("two.txt").write_text("x\ny\n")
    run = sopd("decompose flat --join -r 1 --labels k=two.txt")
    assert run.exit_code == 2 and "names of its inputs" in run.stderr
    assert sopd("decompose deep --join -r 1 --labels k=two.txt").exit_code == 0


@pytest.mark.parametrize(
    ("name", "codes"),
    [("dta/", [1, 1, 1]), ("dta", [1, 1, 1]), ("dta/*.npy", [1, 1, 1]), ("a.npy", [0, 0, 1])],
)
def test_a_mistyped_folder_fails_every_shard_and_a_missing_file_one(sopd, name, codes):
    runs = [sopd(f"decompose {name} -r 2 --shard {k}/3") for k in range(3)]
    assert sorted(run.exit_code for run in runs) == codes


@pytest.mark.parametrize(
    ("options", "code"),
    [
        *[(wrong, 1) for wrong in ("-s iiii", "-s kii", "-s iik --each", "b.npy --join -s iik")],
        *[(right, 0) for right in ("-s iik", "-s ij --each", "b.npy --join -s iikl")],
    ],
)
def test_a_dry_run_checks_the_symmetry_against_the_shape(sopd, plant, options, code):
    plant("a.npy", "b.npy")
    run = sopd(f"decompose a.npy {options} -r 1 --dry-run")
    assert (run.exit_code, "symmetry" in run.stderr) == (code, bool(code))
