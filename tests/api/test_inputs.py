import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.api.diagnose import measured_against
from sopd_cli.api.inputs import as_data
from sopd_cli.models.cp.settings import CpSettings

TENSOR = np.abs(sopd_cli.generate("iik", (5, 5, 4), 2, noise=0.1)[0]) * (1 - np.eye(5))[..., None]
MODELS = ["decompose", "tucker", "indscal", "dedicom"]


@pytest.mark.parametrize("model", MODELS)
def test_numpy_numbers_and_a_path_give_the_same_model(model, tmp_path):
    np.save(tmp_path / "a.npy", TENSOR)
    fit, options = (
        getattr(sopd_cli, model),
        {"rank": 2, "seed": 1, "starts": 2, "max_iterations": 9},
    )
    plain = fit(TENSOR, **options)
    other = fit(tmp_path / "a.npy", **{name: np.int64(value) for name, value in options.items()})
    assert_array_equal(other.to_tensor(), plain.to_tensor())
    sopd_cli.save(other, tmp_path / "a.h5")
    assert sopd_cli.load(tmp_path / "a.h5").options == plain.options
    projected = sopd_cli.project(plain, tmp_path / "a.npy")
    assert_array_equal(projected.scores("k"), sopd_cli.project(plain, TENSOR).scores("k"))


def test_ranks_may_be_an_array():
    assert list(sopd_cli.decompose(TENSOR, rank=np.arange(1, 3)).ranks) == [1, 2]


def test_a_recording_may_be_a_path(tmp_path):
    signals = np.random.default_rng(0).laplace(size=(200, 2))
    np.savetxt(tmp_path / "a.csv", signals, delimiter=",", header="left,right", comments="")
    assert_array_equal(sopd_cli.cumulant(tmp_path / "a.csv"), sopd_cli.cumulant(signals))
    assert ["left", "right"] in sopd_cli.separate(tmp_path / "a.csv").labels.values()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"observed": np.where(TENSOR > 1, 1, np.nan)}, "only 0 and 1"),
        ({"observed": np.full(TENSOR.shape, 0.5)}, "only 0 and 1"),
        ({"max_memory": "2GB"}, "in bytes"),
        ({"nonnegative": True}, "letters"),
        ({"basis": np.eye(4)}, "by letter"),
        ({"init": "randm"}, "svd, random or a result"),
    ],
)
def test_an_option_that_would_be_misread_is_refused(options, cause):
    with pytest.raises(SopdError, match=cause):
        sopd_cli.decompose(TENSOR, rank=1, **options)


BRIEF = {"rank": 1, "starts": 1, "max_iterations": 2}
HIDDEN = np.arange(TENSOR.size).reshape(TENSOR.shape) % 7 == 0
MASKED = np.ma.array(np.where(HIDDEN, 1e3, TENSOR), mask=HIDDEN)


class Variable:
    """As netCDF4 gives one."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    ("array", "observed"),
    [
        (list(MASKED), None),
        ([list(matrix) for matrix in MASKED], None),
        (Variable(), None),
        (MASKED.data, MASKED >= 0),
        (MASKED.data, coo_array(~HIDDEN)),
    ],
)
def test_gaps_are_kept_however_they_come(array, observed):
    result = sopd_cli.decompose(array, observed=observed, **BRIEF)
    assert result.norm == pytest.approx(np.linalg.norm(TENSOR[~HIDDEN]))


@pytest.mark.parametrize(("array", "each"), [(MASKED, False), (TENSOR, True)])
@pytest.mark.parametrize("size", [3, 4])
def test_a_mask_of_another_shape_is_refused(array, each, size):
    with pytest.raises(SopdError, match="same shape"):
        sopd_cli.decompose(array, rank=1, each=each, observed=np.ones(size))


def test_sparse_layers_and_recordings_are_taken():
    layers = sopd_cli.decompose([coo_array(layer) for layer in TENSOR], **BRIEF)
    assert layers.relative_error == pytest.approx(
        np.linalg.norm(layers.to_tensor() - TENSOR) / np.linalg.norm(TENSOR)
    )
    signals = np.random.default_rng(0).poisson(0.5, (50, 2))
    assert_array_equal(sopd_cli.cumulant(coo_array(signals)), sopd_cli.cumulant(signals))


def test_numpy_flags_and_strings_are_stored_as_themselves():
    options = {"squared": False, "symmetry": "iik"} | BRIEF
    result = sopd_cli.indscal(TENSOR, **{name: np.array(own)[()] for name, own in options.items()})
    assert {name: result.options[name] for name in options} == options
    projected = sopd_cli.project(result, TENSOR, max_iterations=np.array(50), device="cpu")
    assert projected.relative_error <= result.relative_error + 1e-9


def test_a_stop_before_any_model_can_be_caught():
    class Stopper(sopd_cli.Monitor):
        def should_stop(self):
            return True

    with pytest.raises(sopd_cli.Interrupted):
        sopd_cli.decompose(TENSOR, rank=1, each=True, nonnegative="i", monitor=Stopper())


def test_settings_themselves_take_numpy_scalars():
    options = CpSettings(rank=np.int8(2), symmetrize=np.False_, symmetry=np.str_("iik")).options()
    assert (options["rank"], options["symmetrize"], options["symmetry"]) == (2, False, "iik")


def test_an_h5py_dataset_has_the_gaps_of_its_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["T"] = [[1, -999], [3, 4]]
        file["T"].attrs["_FillValue"] = -999
        assert_array_equal(as_data(file["T"]).entries, [[1, np.nan], [3, 4]])


def test_saving_over_a_file_names_pythons_remedy(tmp_path):
    (tmp_path / "a.h5").touch()
    with pytest.raises(sopd_cli.SopdError, match="replace=True"):
        sopd_cli.save(sopd_cli.generate("iik", (3, 3, 2), 1)[1], tmp_path / "a.h5")


@pytest.mark.parametrize("model", [sopd_cli.decompose, sopd_cli.tucker, sopd_cli.dedicom])
def test_slice_errors_are_stored_alike_for_every_model(model):
    tensor, _ = sopd_cli.generate("iik", (5, 5, 4), 3)
    result = measured_against(model(tensor, rank=1), tensor)
    expected = np.linalg.norm(tensor - result.to_tensor(), axis=(0, 1)) / result.norm
    assert result.arrays["slice_errors/k"] == pytest.approx(expected)
    assert result.axes["slice_errors/k"] == ("k",)
