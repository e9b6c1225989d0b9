import numpy as np
import pytest
from numpy.testing import assert_allclose

import sopd_cli
from sopd_cli import SopdError

xarray = pytest.importorskip("xarray")

NAMES, ORDER = list("abcde"), [3, 0, 4, 1, 2]
VALUES = np.abs(sopd_cli.generate("iik", (5, 5, 4), 2, noise=0.1)[0]) * (1 - np.eye(5))[..., None]
TENSOR = xarray.DataArray(VALUES, {"row": NAMES, "column": NAMES}, ("row", "column", "day"))
MOVED = TENSOR.isel(row=ORDER, column=ORDER)
BRIEF = {"rank": 2, "starts": 1, "max_iterations": 5}


@pytest.fixture(scope="module")
def fitted():
    return sopd_cli.decompose(TENSOR, **BRIEF)


def test_xarray_and_pandas_rows_are_matched_by_name(fitted):
    assert fitted.labels == {"i": NAMES}
    scores, frame = sopd_cli.project(fitted, VALUES).scores("k"), MOVED[..., 0].to_pandas()
    assert_allclose(sopd_cli.project(fitted, MOVED).scores("k"), scores)
    for one in (
        frame,
        frame.reset_index(drop=True),
        frame.rename(str.upper, axis=1).set_axis(range(5)),
    ):
        assert_allclose(sopd_cli.project(fitted, one).scores("k"), scores[:1])


def test_a_mask_or_a_list_in_another_order_is_refused():
    with pytest.raises(SopdError, match="the mask `observed` carry different labels"):
        sopd_cli.decompose(TENSOR, rank=1, observed=MOVED > 0)
    frames = [own[..., 0].to_pandas() for own in (TENSOR, MOVED)]
    with pytest.raises(SopdError, match="items carry different labels"):
        sopd_cli.decompose(frames, rank=1)
    assert sopd_cli.decompose(frames[:1] * 2, **BRIEF).labels == {"j": NAMES}


@pytest.mark.parametrize("model", ["decompose", "tucker", "indscal", "dedicom"])
def test_a_start_follows_the_labels(model):
    fit = getattr(sopd_cli, model)
    earlier = fit(TENSOR, **BRIEF)
    errors = [
        fit(own, rank=2, init=earlier, max_iterations=0).relative_error for own in (TENSOR, MOVED)
    ]
    assert_allclose(*errors)


def test_a_start_for_each_tensor_follows_the_labels(fitted):
    started = sopd_cli.decompose([MOVED] * 2, rank=2, each=True, init=fitted, max_iterations=0)
    assert (started.relative_error < 1.001 * fitted.relative_error).all()


def test_diagnostics_follow_the_labels_or_refuse_moved_rows(fitted):
    same, moved = (sopd_cli.diagnose(fitted, own)["worst_slices"] for own in (TENSOR, MOVED))
    assert [row["label"] for row in moved] == [row["label"] for row in same]
    with pytest.raises(SopdError, match="in the same order"):
        sopd_cli.diagnose(fitted, MOVED.values)


def test_separations_keep_their_channels_apart():
    values = np.random.default_rng(0).laplace(size=(300, 2)) @ [[2, 1], [0, 1]]
    frame = xarray.DataArray(values, {"time": np.arange(300) / 10, "side": ["l", "r"]}).to_pandas()
    first = sopd_cli.separate(frame)
    assert first.labels == {"channel": ["l", "r"]}
    second = sopd_cli.separate(frame[["r", "l"]], init=first, max_iterations=0)
    assert_allclose(second.arrays["mixing"][::-1], first.arrays["mixing"], atol=1e-6)
    assert sopd_cli.compare(first, second)["factor_match_score"] == pytest.approx(1)


@pytest.mark.parametrize("fit", [sopd_cli.decompose, sopd_cli.indscal])
def test_a_symmetric_table_may_name_its_columns_otherwise_but_not_in_another_order(fit):
    distances = np.abs(np.arange(3.0) - np.arange(3)[:, None])
    table = xarray.DataArray(distances, [["1", "2", "3"], ["X1", "X2", "X3"]]).to_pandas()
    assert fit(table, rank=1).labels["i"] == ["1", "2", "3"]
    with pytest.raises(SopdError, match="different labels"):
        fit(table.set_axis(["2", "1", "3"], axis=1), rank=1)


def test_a_mask_must_be_in_the_order_of_a_files_labels(tmp_path):
    TENSOR[..., 0].to_pandas().to_csv(path := tmp_path / "a.csv")
    sopd_cli.decompose(path, observed=TENSOR[..., 0] >= 0, **BRIEF)
    with pytest.raises(SopdError, match="another order"):
        sopd_cli.decompose(path, observed=MOVED[..., 0] >= 0, **BRIEF)


def test_a_basis_follows_the_labels(fitted, tmp_path):
    design = xarray.DataArray(fitted.factors["i"], {"row": NAMES}, ("row", "term")).to_pandas()
    design.iloc[ORDER].add_prefix("term").to_csv(path := tmp_path / "design.csv")
    errors = [
        sopd_cli.decompose(TENSOR, basis={"i": own}, **BRIEF).relative_error
        for own in (design.values, design.iloc[ORDER], path)
    ]
    assert_allclose(errors, errors[0], rtol=1e-4)


def test_nullable_columns_are_numbers_with_gaps():
    frame = TENSOR[..., 0].to_pandas().mask(np.eye(5, dtype=bool))
    plain, nullable = (sopd_cli.decompose(own, **BRIEF) for own in (frame, frame.convert_dtypes()))
    assert_allclose(nullable.weights, plain.weights)


def test_each_keeps_the_labels_of_its_members(tmp_path):
    stack = xarray.DataArray(np.ones((2, 3, 3)), {"who": ["Ana", "Ben"]}, ("who", "a", "b"))
    result = sopd_cli.decompose(stack, rank=1, each=True)
    sopd_cli.save(result, tmp_path / "a.h5")
    assert sopd_cli.load(tmp_path / "a.h5").labels == {"member": ["Ana", "Ben"]}


def test_each_keeps_the_labels_of_subjects_that_come_first():
    stack = xarray.concat([TENSOR, TENSOR], "study").assign_coords(day=list("wxyz"))
    result = sopd_cli.indscal(stack.transpose("study", "day", ...), each=True, **BRIEF)
    assert result.labels == {"i": NAMES, "k": list("wxyz")}


def test_each_matches_a_basis_by_name():
    basis = TENSOR[:, :3, 0].to_pandas().iloc[ORDER]
    options = {"symmetry": "iik", "basis": {"i": basis}, **BRIEF}
    result = sopd_cli.decompose([TENSOR, TENSOR], each=True, **options)
    assert_allclose(result.relative_error, sopd_cli.decompose(TENSOR, **options).relative_error)


def test_stacks_whose_tensors_differ_in_order_are_compared_by_label():
    stack = xarray.concat([TENSOR, 2 * TENSOR], "study").assign_coords(study=["u", "v"])
    fits = [sopd_cli.decompose(own, each=True, **BRIEF) for own in (stack, stack[::-1])]
    assert sopd_cli.compare(*fits)["lowest_score"] > 0.9  # by place, the weights would halve it


def test_numbers_are_matched_by_value():
    def named(tensor, spelling, order):
        names = [spelling.format(240 + place) for place in order]
        return tensor.assign_coords(row=names, column=names)

    fitted = sopd_cli.decompose(named(TENSOR, "{}", range(5)), **BRIEF)
    expected = sopd_cli.project(fitted, VALUES).scores("k")
    for spelling in ("{},0", "{}.0"):
        assert_allclose(
            sopd_cli.project(fitted, named(MOVED, spelling, ORDER)).scores("k"), expected
        )


def test_held_out_entries_match_a_basis_by_name():
    values = np.random.default_rng(0).standard_t(2, (5, 12, 12))
    tensor = xarray.DataArray(values, {"row": NAMES}, ("row", "column", "day"))
    basis = tensor[:, :3, 0].to_pandas()
    fits = [
        sopd_cli.decompose(tensor, rank="auto", basis={"i": own}, max_iterations=5)
        for own in (basis, basis.iloc[ORDER])
    ]
    assert_allclose(*(fit.details["rank_evidence"][0]["held_out"] for fit in fits))


def test_each_starts_every_tensor_from_the_model_of_its_name():
    values, _ = sopd_cli.generate("iik", (5, 5, 4), 2, count=2)
    stack = xarray.DataArray(values, {"study": ["u", "v"]}, ("study", "row", "column", "day"))
    init = sopd_cli.decompose(stack, rank=2, each=True)
    result = sopd_cli.decompose(stack[::-1], rank=2, each=True, init=init, max_iterations=1)
    assert (result.relative_error < 1e-9).all()
