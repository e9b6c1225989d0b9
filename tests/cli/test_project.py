"""New slices in tables that lack some of the model's labels."""

from pathlib import Path

import numpy as np
import pytest

import sopd_cli

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.uniform(0.1, 1, (8, 2))
STACK = np.einsum("ir,jr,kr->ijk", ROWS, ROWS, RANDOM.uniform(1, 2, (4, 2)))
NAMES = [f"p{number}" for number in range(8)]
PRESENT = [6, 1, 4, 3, 0]


def write_list(path, tensor):
    columns = ["from", "to", "layer"][: tensor.ndim]
    rows = [
        ",".join([NAMES[a], NAMES[b], *map(str, rest), str(value)])
        for (a, b, *rest), value in np.ndenumerate(tensor)
        if not np.isnan(value)
    ]
    Path(path).write_text("\n".join([",".join([*columns, "weight"]), *rows]))


def part(rows, columns):
    layer = np.full((8, 8), np.nan)
    layer[np.ix_(rows, columns)] = STACK[..., 0][np.ix_(rows, columns)]
    return layer


def assert_scored_as(layer, path="new.sopd.h5"):
    result, expected = sopd_cli.load(path), sopd_cli.project("old.sopd.h5", layer, free="k")
    # The slices fix the scores, but for the sign of a DEDICOM group that relates to no other.
    np.testing.assert_allclose(result.to_tensor(), expected.to_tensor(), atol=1e-7)
    np.testing.assert_allclose(result.arrays["residuals"], expected.arrays["residuals"], atol=1e-6)
    assert result.labels["i"] == NAMES


@pytest.mark.parametrize("unlisted", ["zero", "missing"])
@pytest.mark.parametrize(
    "command", ["decompose", "decompose --ignore-diagonal", "tucker", "dedicom"]
)
def test_a_list_may_lack_actors(sopd, command, unlisted):
    write_list("old.csv", STACK)
    layer = part(PRESENT, PRESENT)
    layer[np.ix_([6, 1], [4, 3])] = layer[np.ix_([4, 3], [6, 1])] = np.nan
    write_list("new.csv", layer)
    sopd(f"{command} old.csv -r 2")
    run = sopd(f"project old.sopd.h5 new.csv --unlisted {unlisted}")
    assert (run.exit_code, run.stderr) == (0, "")
    assert_scored_as(layer if unlisted == "missing" else np.nan_to_num(layer))


@pytest.mark.parametrize("command", ["decompose -s ijk", "dedicom"])
@pytest.mark.parametrize("receivers", [[2, 5], [1, 2, 5]])
def test_directed_edges_may_all_run_one_way(sopd, command, receivers):
    old = STACK.copy()
    old[:, 0] = np.nan  # so that without symmetry, the model knows p0 only as a sender
    write_list("old.csv", old)
    write_list("new.csv", layer := part([0, 1], receivers))
    sopd(f"{command} old.csv -r 2")
    run = sopd("project old.sopd.h5 new.csv --free k")
    assert (run.exit_code, run.stderr) == (0, "")
    assert_scored_as(np.nan_to_num(layer)[:, "ijk" in command :])


def test_what_a_matrix_lacks_is_a_gap(sopd):
    write_list("old.csv", STACK)
    sopd("decompose old.csv -r 2")
    rows = [[NAMES[row], *map(str, STACK[row, PRESENT, 0])] for row in PRESENT]
    header = ["", *(NAMES[row] for row in PRESENT)]
    Path("new.csv").write_text("\n".join(map(",".join, [header, *rows])))
    assert (
        "lacks 3 of the model's labels, such as 'p2'" in sopd("project old.sopd.h5 new.csv").stderr
    )
    assert_scored_as(part(PRESENT, PRESENT))


def test_a_new_actor_is_named(sopd):
    write_list("old.csv", STACK)
    sopd("decompose old.csv -r 2")
    Path("new.csv").write_text("from,to,weight\np1,p2,1\np2,zoe,1")
    assert "no row labelled 'zoe'" in sopd("project old.sopd.h5 new.csv --mirror").stderr


def test_zeros_under_a_model_of_gaps_get_a_warning(sopd):
    write_list("old.csv", STACK)
    write_list("new.csv", np.where(np.eye(8), part(PRESENT, PRESENT), np.nan))
    sopd("decompose old.csv -r 2 --unlisted missing")
    assert "fitted with --unlisted missing" in sopd("project old.sopd.h5 new.csv").stderr
    assert not sopd("project old.sopd.h5 new.csv --unlisted missing --force").stderr


def test_the_diagonal_is_the_fits_concern(sopd):
    np.save("old.npy", STACK * (1 - np.eye(8))[..., None])
    assert "--ignore-diagonal" in sopd("decompose old.npy -r 1").stderr
    assert not sopd("project old.sopd.h5 old.npy -o new.h5").stderr


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_joined_inputs_are_the_new_slices(sopd, axis):
    np.save("old.npy", np.moveaxis(STACK, 2, axis))
    sopd("decompose old.npy -r 2")
    for number in range(3):
        np.save(f"n{number}.npy", STACK[..., number])
    assert sopd("project old.sopd.h5 n0.npy n1.npy n2.npy --join -o new.h5").exit_code == 0
    old, new = map(sopd_cli.load, ("old.sopd.h5", "new.h5"))
    free = old.symmetry[axis]
    np.testing.assert_allclose(new.scores(free), old.scores(free)[:3], atol=1e-5)
    assert new.labels[free] == ["n0", "n1", "n2"]


def test_joined_lists_are_the_new_slices_of_a_first_mode(sopd):
    write_list("old.csv", STACK)
    write_list("new.csv", layer := part(PRESENT, PRESENT))
    write_list("next.csv", part([1, 6], [1, 6]))
    sopd("decompose old.csv -r 2 --columns layer,from,to,weight -s kii")
    assert sopd("project old.sopd.h5 new.csv next.csv --join -o new.h5").exit_code == 0
    assert_scored_as(np.nan_to_num([layer, part([1, 6], [1, 6])]), "new.h5")


@pytest.mark.parametrize("command", ["decompose", "tucker", "dedicom", "dedicom --nonnegative"])
@pytest.mark.parametrize("others", [0, 1])
def test_a_layer_of_zeros_scores_zero(sopd, command, others):
    np.save("old.npy", STACK)
    np.save("new.npy", STACK[..., :2] * [0, others])
    sopd(f"{command} old.npy -r 2")
    assert sopd("project old.sopd.h5 new.npy").exit_code == 0
    np.testing.assert_allclose(sopd_cli.load("new.sopd.h5").scores("k")[0], 0, atol=1e-3)


def test_subjects_are_joined_whatever_the_layout_of_the_fitted_ones(sopd):
    distances = np.sqrt((ROWS[:, None] - ROWS) ** 2 @ [[1, 2, 3], [3, 1, 2]]).T
    np.save("old.npy", distances)
    np.save("a.npy", distances[0])
    np.save("b.npy", distances[1])
    sopd("indscal old.npy -r 2 -s kii")
    assert sopd("project old.sopd.h5 a.npy b.npy --join").lines[0]["relative_error"] < 1e-6


def test_as_many_joined_slices_as_rows_are_still_new_slices(sopd):
    np.save("old.npy", STACK.T)
    sopd("decompose old.npy -r 2 -s kii")
    Path("new").mkdir()
    for number in range(8):
        np.save(f"new/{number}.npy", STACK[..., number % 4])
    assert sopd("project old.sopd.h5 new --join -o new.h5").lines[0]["relative_error"] < 1e-5


@pytest.mark.parametrize("spec", ["ijk", "iik"])
def test_a_full_table_that_lacks_a_label_is_not_given_zeros(sopd, spec):
    write_list("old.csv", STACK)
    write_list("new.csv", part(PRESENT, PRESENT))
    sopd(f"decompose old.csv -r 2 -s {spec}")
    run = sopd("project old.sopd.h5 new.csv --free k")
    assert run.exit_code == 1 and "--unlisted missing" in run.stderr
    assert not sopd("project old.sopd.h5 new.csv --free k --unlisted missing -o gaps.h5").stderr
    Path("names.txt").write_text("\n".join(NAMES))
    named = "--labels i=names.txt --labels j=names.txt"
    assert sopd(f"project old.sopd.h5 new.csv --free k {named}").exit_code == 0
    assert_scored_as(np.nan_to_num(part(PRESENT, PRESENT)))


def test_half_a_list_gets_only_advice_that_project_takes(sopd):
    write_list("old.csv", STACK)
    write_list("half.csv", np.where(np.tri(8), STACK[..., 0], np.nan))
    sopd("decompose old.csv -r 2")
    message = sopd("project old.sopd.h5 half.csv").stderr
    assert "--mirror" in message and "--symmetry" not in message
