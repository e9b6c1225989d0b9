import numpy as np
import pytest

from sopd_cli.tensors import cumulants, recording
from sopd_cli.tensors.dense import DenseTensor
from sopd_cli.tensors.sampled import SampledCumulant


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(recording, "BLOCK_ENTRIES", 1)
    monkeypatch.setattr(recording, "LEAST_BLOCK", 70)


def draw(length=500, channels=4):
    random = np.random.default_rng(0)
    samples = random.exponential(size=(length, channels)) @ random.normal(size=(channels,) * 2)
    return samples + 100, random.normal(size=(channels - 1, channels))


def naive_cumulant(signals, order):
    operands = [part for mode in range(order) for part in (signals, [9, mode])]
    moment = np.einsum(*operands, range(order)) / len(signals)
    if order < 4:
        return moment
    spread = naive_cumulant(signals, 2)
    return moment - sum(
        np.einsum(f"{p}->ijkl", spread, spread) for p in ("ij,kl", "ik,jl", "il,jk")
    )


@pytest.mark.parametrize("order", [2, 3, 4])
@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda x: x.astype(">i2")])
def test_a_cumulant_equals_its_definition(order, stored):
    samples, matrix = draw()
    samples = stored(samples)
    found = cumulants.cumulant(recording.survey(samples).recording, matrix, order)
    assert np.allclose(found, naive_cumulant((samples - samples.mean(axis=0)) @ matrix.T, order))


def test_the_survey_keeps_its_digits_beside_a_large_offset_and_scale():
    samples, _ = draw()
    scales = np.array([1e-200, 1, 1e200, 1])
    found = recording.survey((samples + 1e8) * scales)
    assert np.allclose(found.correlations, np.corrcoef(samples.T), atol=1e-7)
    assert np.allclose(found.deviations / scales, samples.std(axis=0), rtol=1e-7)


def test_a_sample_with_a_gap_counts_as_absent():
    samples, matrix = draw()
    holed = np.insert(samples, [0, 70, 300], [np.nan, 1e9, 2, 3], axis=0)
    whole, gappy = (recording.survey(each).recording for each in (samples, holed))
    assert np.allclose(cumulants.cumulant(gappy, matrix, 4), cumulants.cumulant(whole, matrix, 4))


def test_covariances_by_lag_and_by_window():
    samples, matrix = draw()
    signals, source = (samples - samples.mean(axis=0)) @ matrix.T, recording.survey(samples)[0]
    lagged = cumulants.lagged_covariances(source, matrix, (0, 3, 200))
    for found, lag in zip(lagged.T, (0, 3, 200), strict=True):
        product = signals[: 500 - lag].T @ signals[lag:] / (500 - lag)
        assert np.allclose(found, (product + product.T) / 2)
    windows = signals.reshape(4, 125, -1)
    expected = np.einsum("kti,ktj->ijk", windows, windows) / 125
    assert np.allclose(cumulants.windowed_covariances(source, matrix, 4), expected)


def sampled_and_formed(length=500, channels=4):
    samples, matrix = draw(length, channels)
    source = recording.survey(samples).recording
    matrix = np.linalg.inv(np.linalg.cholesky(cumulants.covariance(source, matrix))) @ matrix
    return SampledCumulant(source, matrix), DenseTensor(cumulants.cumulant(source, matrix, 4)[None])


def test_the_sampled_cumulant_has_the_passes_of_the_formed_one():
    sampled, formed = sampled_and_formed()
    u, v, w = np.random.default_rng(1).normal(size=(3, 2, 5, 3))
    for rows in ([u, u, u, None], [u, None, v, w], [None, u, None, v]):
        assert np.allclose(sampled.contract(rows), formed.contract(rows))
        assert np.allclose(
            sampled.in_single_precision().contract(rows), formed.contract(rows), 1e-3
        )
    bases = [u[:1], None, v[:1], w[:1]]
    assert np.allclose(sampled.project(bases), formed.project(bases))


def test_a_thinned_cumulant_is_that_of_its_own_samples():
    thin = sampled_and_formed()[0].thinned(200, np.random.default_rng(0))
    rows = [*np.random.default_rng(1).normal(size=(3, 1, 2, 3)), None]
    formed = DenseTensor(naive_cumulant(thin.recording.samples.astype(float), 4)[None])
    assert thin.recording.count == 200
    assert np.allclose(thin.contract(rows), formed.contract(rows), 1e-3)


def test_probes_estimate_a_residual():
    sampled, formed = sampled_and_formed(2000, 15)
    rows = list(np.random.default_rng(1).normal(size=(4, 1, 30, 14)) / 3)
    assert sampled.residual_squares(rows) == pytest.approx(formed.residual_squares(rows), rel=0.3)
