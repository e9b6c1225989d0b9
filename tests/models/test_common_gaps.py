"""Fits of tensors whose slices have their gaps in common, as spectra without their scatter."""

import numpy as np
import pytest

import sopd_cli
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.models.cp import blind_spots
from sopd_cli.models.tucker import gaps as tucker_gaps
from sopd_cli.tensors.common_gaps import with_common_gaps
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor


def spectra(centres, noise=0.0, samples=40):
    """The samples' matrices of emission by excitation, without scatter, and the emissions."""
    random, centres = np.random.default_rng(0), np.array(centres)
    emitted, exciting = np.linspace(260, 560, 50)[:, None], np.linspace(240, 450, 22)[:, None]
    emissions = np.exp(-(((emitted - centres) / 35) ** 2))
    excitations = np.exp(-(((exciting - centres + 80) / 30) ** 2))
    amounts = random.lognormal(0, 0.6, (samples, len(centres)))
    tensor = np.einsum("ar,br,cr->abc", amounts, emissions, excitations)
    tensor += noise * tensor.std() * random.standard_normal(tensor.shape)
    tensor[:, emitted < exciting.T + 15] = np.nan
    return tensor, emissions / np.linalg.norm(emissions, axis=0)


def worst_match(result, emissions):
    return np.abs(emissions.T @ result.factors["j"]).max(axis=1).min()


@pytest.mark.parametrize(
    ("spec", "along"), [("ijk", 0), ("ijk", 1), ("iik", 2), ("ijkl", 3), ("iiil", 3)]
)
def test_the_start_is_exact_for_exact_data(spec, along):
    whole, _ = sopd_cli.generate(spec, (9,) * len(spec), 4, seed=1)
    is_gap = np.random.default_rng(2).random((9,) * (len(spec) - 1)) < 0.3
    result = sopd_cli.decompose(np.where(np.expand_dims(is_gap, along), np.nan, whole), rank=4)
    assert result.symmetry == spec and result.convergence["relative_error"][0] < 0.01
    np.testing.assert_allclose(result.to_tensor(), whole, atol=1e-7)


@pytest.mark.parametrize("nonnegative", ["", "ijk"])
@pytest.mark.parametrize("own_gaps", [0, 0.1])
def test_overlapping_spectra_take_one_start(nonnegative, own_gaps):
    tensor, emissions = spectra([360, 385, 410, 440], noise=0.01)
    tensor[np.random.default_rng(1).random(tensor.shape) < own_gaps] = np.nan
    result = sopd_cli.decompose(tensor, rank=4, nonnegative=nonnegative)
    assert worst_match(result, emissions) > 0.99 and len(result.starts["status"]) == 1
    misfit = np.nansum((result.to_tensor() - tensor) ** 2) / np.nansum(tensor**2)
    assert result.relative_error == pytest.approx(np.sqrt(misfit), rel=1e-9)


def test_a_slices_own_gaps_are_filled():
    whole, _ = spectra([360, 385, 410, 440])
    given = np.where(np.random.default_rng(1).random(whole.shape) < 0.1, np.nan, whole)
    even, mode = with_common_gaps(open_tensor(Data(given)), parse_symmetry("ijk"), 4)
    assert mode == 0 and np.array_equal(even.observed, ~np.isnan(whole))
    np.testing.assert_allclose(even.as_stack()[0], np.nan_to_num(whole), atol=1e-3)


def test_gaps_that_lie_by_chance_are_not_common():
    given = np.where(np.random.default_rng(1).random((20, 20, 20)) < 0.4, np.nan, 1.0)
    assert with_common_gaps(open_tensor(Data(given)), parse_symmetry("ijk"), 3) is None


def test_spikes_under_the_gaps_are_damped():
    tensor, emissions = spectra([370, 480], noise=0.03)
    result = sopd_cli.decompose(tensor, rank=2)
    plain = sopd_cli.decompose(tensor, rank=2, method="lbfgs", init=result)
    assert worst_match(plain, emissions) < 0.9 < 0.99 < worst_match(result, emissions)
    assert plain.relative_error < result.relative_error < 1.003 * plain.relative_error
    assert result.status == "converged" and result.warnings == [blind_spots.WARNING]
    assert result.convergence["stage"][-1] == "ridge"


def test_a_met_target_stays_met():
    tensor, _ = spectra([370, 480], noise=0.03)
    target = 1.00001 * sopd_cli.decompose(tensor, rank=2, ridge=1e-14).relative_error
    result = sopd_cli.decompose(tensor, rank=2, target_error=target)
    assert result.relative_error <= target and blind_spots.WARNING not in result.warnings


def test_tucker_searches_on_the_compressed_samples(monkeypatch):
    tensor, _ = spectra([340, 400], noise=0.02)
    result = sopd_cli.tucker(tensor, rank=2)
    assert result.convergence["relative_error"][0] < 1.001 * result.relative_error
    monkeypatch.setattr(tucker_gaps, "compressed", lambda *_: None)
    plain = sopd_cli.tucker(tensor, rank=2)
    assert plain.convergence["relative_error"][0] > 2 * plain.relative_error
    assert result.relative_error == pytest.approx(plain.relative_error, rel=1e-4)


def test_a_sample_that_is_missing_costs_no_iterations():
    tensor, _ = spectra([340, 400, 450], noise=0.01)
    without = sopd_cli.decompose(tensor[1:], rank=3, nonnegative="ijk")
    tensor[0] = np.nan
    result = sopd_cli.decompose(tensor, rank=3, nonnegative="ijk")
    assert np.isnan(result.factors["i"][0]).all() and result.iterations < 2 * without.iterations
    assert result.relative_error == pytest.approx(without.relative_error, rel=1e-4)


def test_starts_on_a_filled_tensor_dont_seem_to_beat_the_result():
    tensor, _ = spectra([340, 400], noise=0.01, samples=16)
    tensor[np.random.default_rng(1).random(tensor.shape) < 0.1] = np.nan
    result = sopd_cli.decompose(tensor, rank=2, starts=4)
    assert result.starts["relative_error"].min() > 0.999 * result.relative_error


def test_the_fit_behind_an_orthogonal_start_adds_no_warning():
    tensor, _ = spectra([370, 480], noise=0.03)
    assert blind_spots.WARNING not in sopd_cli.decompose(tensor, rank=2, orthogonal="i").warnings


def test_each_tallies_damped_spikes():
    tensor, _ = spectra([370, 480], noise=0.03)
    stack = np.stack([np.nan_to_num(tensor), tensor])
    (warning,) = sopd_cli.decompose(stack, rank=2, each=True).warnings
    assert warning.startswith("1 of 2 tensors, first tensor 1, have entries")
