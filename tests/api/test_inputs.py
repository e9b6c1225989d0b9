import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sopd_cli
from sopd_cli import SopdError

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
    ],
)
def test_an_option_that_would_be_misread_is_refused(options, cause):
    with pytest.raises(SopdError, match=cause):
        sopd_cli.decompose(TENSOR, rank=1, **options)
