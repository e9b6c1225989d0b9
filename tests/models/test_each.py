import numpy as np
import pytest
from numpy.testing import assert_allclose

from sopd_cli import Monitor, SopdError, decompose, generate, indscal, tucker
from sopd_cli.api.fitting import fit
from sopd_cli.models import each
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.tensors.data import Data


@pytest.mark.parametrize(
    ("spec", "shape", "rank"),
    [
        ("iik", (8, 8, 10), 3),
        ("iiii", (3,) * 4, 2),
        ("ijk", (4, 5, 6), 3),
        ("iiii", (4,) * 4, 5),
        ("iik", (50, 50, 40), 4),
    ],
)
def test_every_tensor_reaches_its_noise_floor(spec, shape, rank):
    stack, truth = generate(spec, shape, rank, noise=0.02, count=20, weights="signed")
    result = decompose(stack, rank=rank, each=True)
    residuals = (stack - result.to_tensor()).reshape(20, -1)
    assert_allclose(result.relative_error, np.linalg.norm(residuals, axis=1) / result.norm)
    assert (result.relative_error <= truth.relative_error).all()
    assert result.symmetry == spec


@pytest.mark.parametrize("method", ["auto", "als", "pcls"])
def test_a_bad_tensor_fails_alone(method):
    stack, _ = generate("iik", (5, 5, 6), 2, count=12)
    stack[0, 0, 1, 0] += 1
    stack[3, 2, 2, 2] = np.inf
    stack[5] = 0
    stack[6] *= 1e150
    result = decompose(stack, rank=2, each=True, method=method, starts=3)
    assert np.flatnonzero(result.status == "failed").tolist() == [0, 3]
    assert np.isnan(result.weights[[0, 3]]).all()
    assert np.nanmax(result.relative_error) < 1e-8
    assert "Tensor 0 failed: the tensor lacks the symmetry" in result.warnings[0]


def test_an_interrupted_stack_keeps_its_finished_blocks(monkeypatch):
    class StopsAtTheThirdBlock(Monitor):
        done = 0

        def report(self, progress):
            self.done = progress.done

        def should_stop(self):
            return self.done >= 8

    monkeypatch.setattr(each, "BLOCK_TENSORS", 4)
    data, settings = (
        Data(generate("iik", (5, 5, 6), 2, noise=0.1, count=14)[0]),
        CpSettings(rank=2, each=True),
    )
    partial = fit(data, settings, StopsAtTheThirdBlock())
    assert partial.status.tolist() == ["converged"] * 8 + ["interrupted"] * 6
    assert_allclose(fit(data, settings, resume=partial).weights, fit(data, settings).weights)


def test_a_checkpoint_has_the_labels_of_the_members():
    saved, monitor = [], Monitor()
    monitor.wants_checkpoint = lambda: True
    monitor.save_checkpoint = lambda partial: saved.append(dict(partial.labels))
    data = Data(np.ones((2, 3, 3, 3)), labels={0: ["Ana", "Ben"]})
    fit(data, CpSettings(rank=1, each=True), monitor)
    assert saved == [{"member": ["Ana", "Ben"]}]


def test_the_warnings_of_tensors_that_are_fitted_alone_are_kept():
    places = np.random.default_rng(0).random((4, 6, 1))
    stack = np.abs(places - places.mT)
    stack[[1, 3], 0, 1] = stack[[1, 3], 1, 0] = 0
    (warning,) = indscal(stack, rank=1, each=True).warnings
    assert warning.startswith("Tensor 1 and 1 more: 2 entries off the diagonal are 0")


def test_dissimilarities_that_a_list_added_up_are_refused_in_a_stack_too():
    with pytest.raises(SopdError, match="average"):
        indscal(Data(np.stack([1 - np.eye(4)] * 2), has_uneven_sums=True), rank=1, each=True)


def test_a_tensor_that_init_has_no_model_of_starts_afresh():
    stack, _ = generate("iik", (5, 5, 4), 2, count=3)
    init = decompose(stack * np.reshape([1, np.nan, 1], (3, 1, 1, 1)), rank=2, each=True)
    assert (decompose(stack, rank=2, each=True, init=init).relative_error < 1e-8).all()


@pytest.mark.parametrize("model", [decompose, tucker])
def test_a_constant_diagonal_gets_its_warning_in_lockstep_too(model):
    stack, _ = generate("iik", (5, 5, 3), 2, count=5)
    stack[1:4, range(5), range(5)] = 0
    stack[3, 0, 1, 0] = stack[3, 1, 0, 0] = np.nan
    stack[4] = 0
    (single,) = (text for text in model(stack[1], rank=1).warnings if "diagonal" in text)
    assert f"Tensor 1 and 2 more: {single}" in model(stack, rank=1, each=True).warnings
