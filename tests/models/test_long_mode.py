import numpy as np
import pytest

import sopd_cli
from sopd_cli.api.fitting import fit
from sopd_cli.models.cp import long_mode
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.tensors.data import Data


def error_of(result, tensor):
    return np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)


@pytest.fixture
def stand_ins(monkeypatch):
    """The shape of each tensor that a CP fit has shortened."""
    seen, shorten = [], long_mode.shortened
    monkeypatch.setattr(long_mode, "shortened", lambda own: seen.append(own.shape) or shorten(own))
    return seen


@pytest.mark.parametrize(
    ("spec", "shape", "options"),
    [("ijk", (2000, 5, 6), {}), ("ijk", (5, 2000, 6), {"ridge": 1e-2}), ("iik", (6, 6, 1500), {})],
)
@pytest.mark.parametrize(("order", "scale"), [("C", 1), ("F", 1e200)])
def test_cp_has_the_same_optimum_on_the_stand_in(
    monkeypatch, stand_ins, spec, shape, options, order, scale
):
    tensor = sopd_cli.generate(spec, shape, 4, noise=0.1)[0]
    given = np.asarray(scale * tensor, order=order)
    result = sopd_cli.decompose(given, rank=4, **options)
    assert stand_ins == [shape]
    error = np.linalg.norm(tensor - result.to_tensor() / scale) / np.linalg.norm(tensor)
    assert result.relative_error == pytest.approx(error, rel=1e-11)
    monkeypatch.setattr(long_mode, "WIDEST", 0)
    plain = sopd_cli.decompose(given, rank=4, **options)
    assert result.relative_error == pytest.approx(plain.relative_error, rel=1e-6)


def test_a_sweep_leaves_the_stand_in_for_components_that_it_cannot_show(stand_ins):
    truth = sopd_cli.generate("ijk", (2000, 5, 6), 4)[1]
    truth.weights = np.array([1, 0.5, 0.2, 1e-8])
    tensor = truth.to_tensor()
    models = sopd_cli.decompose(tensor, rank=range(1, 6)).ranks
    assert len(stand_ins) == 1
    assert models[4].weights == pytest.approx(truth.weights, rel=1e-3)
    for rank in (1, 2):
        alone = sopd_cli.decompose(tensor, rank=rank)
        assert error_of(models[rank], tensor) == pytest.approx(alone.relative_error, rel=1e-6)


def test_a_matrix_with_a_mode_of_size_one_keeps_its_long_mode(stand_ins):
    tensor = np.random.default_rng(0).standard_normal((20_000, 1, 4))
    values = np.linalg.svd(tensor[:, 0], compute_uv=False)
    model = sopd_cli.decompose(tensor, rank=(1, 2)).ranks[2]
    assert model.relative_error**2 == pytest.approx((values[2:] ** 2).sum() / (values**2).sum())
    assert not stand_ins


class StopAfter(sopd_cli.Monitor):
    def __init__(self, reports):
        self.left = reports

    def report(self, progress):
        self.left -= 1

    def should_stop(self):
        return self.left <= 0


@pytest.mark.parametrize(
    "settings", [CpSettings(rank=3), CpSettings(rank=(1, 2, 3)), TuckerSettings(rank=(4,))]
)
def test_a_fit_that_stops_on_the_stand_in_is_whole_and_resumes(settings):
    tensor = sopd_cli.generate("ijk", (6, 2500, 7), 2, noise=0.1)[0]
    counter = StopAfter(10**6)
    whole = fit(Data(tensor), settings, counter)
    for share in (0.5, 0.95):
        partial = fit(Data(tensor), settings, StopAfter(int(share * (10**6 - counter.left))))
        assert partial.status == "interrupted"
        assert partial.relative_error == pytest.approx(error_of(partial, tensor), rel=1e-9)
        resumed = fit(Data(tensor), settings, None, partial)
        assert np.array_equal(resumed.to_tensor(), whole.to_tensor())
