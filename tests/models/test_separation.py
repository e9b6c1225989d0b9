import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter, sawtooth

import sopd_cli
from benchmarks.mixtures import amari_error, best_cosines, planted, spread_columns
from sopd_cli import SopdError, separate
from sopd_cli.tensors import cumulants

FORMED, SAMPLED = 5, 16  # numbers of channels


def mixture(channels=FORMED, length=10_000, sources=None):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(channels, sources or channels))
    recording, signals = planted(mixing, length, random)
    return recording + random.normal(size=channels), signals, mixing


def worst_match(signals, result):
    return best_cosines(signals - signals.mean(axis=0), result.arrays["sources"]).min()


def said(result, words):
    return any(words in warning for warning in result.warnings)


@pytest.mark.parametrize("channels", [FORMED, SAMPLED])
def test_the_arrays_agree_with_each_other_and_with_the_truth(channels):
    recording, signals, mixing = mixture(channels)
    result = separate(recording)
    sources, mean, kurtosis = map(result.arrays.get, ("sources", "mean", "kurtosis"))
    assert (result.status, result.warnings) == ("converged", [])
    assert worst_match(signals, result) > 0.98
    assert amari_error(result.arrays["unmixing"], mixing) < 0.025
    assert np.allclose(sources, (recording - mean) @ result.arrays["unmixing"].T)
    assert np.allclose(recording, sources @ result.arrays["mixing"].T + mean)
    assert np.allclose(np.cov(sources.T, bias=True), np.eye(channels))
    assert np.allclose(kurtosis, (sources**4).mean(axis=0) - 3, atol=1e-5)
    assert (np.diff(np.abs(kurtosis)) <= 0).all()
    assert kurtosis.min() < 0 < kurtosis.max()


@pytest.mark.parametrize(("channels", "accuracy"), [(FORMED, 1e-9), (SAMPLED, 0.1)])
def test_the_error_is_that_of_the_whitened_cumulant(channels, accuracy):
    recording = mixture(channels)[0]
    result, tensor = separate(recording), sopd_cli.cumulant(recording, whiten=True)
    error = np.linalg.norm(tensor - result.to_tensor()) / np.linalg.norm(tensor)
    assert result.relative_error == pytest.approx(error, rel=accuracy)
    assert result.details.get("error_is_estimated", False) == (channels == SAMPLED)


@pytest.mark.parametrize(("channels", "tol"), [(FORMED, 1e-12), (SAMPLED, 1e-12), (SAMPLED, 1e-6)])
def test_no_turn_of_a_pair_raises_the_sum_of_absolute_kurtoses(channels, tol):
    result = separate(mixture(channels)[0], tol=tol)
    sources = result.arrays["sources"]
    slopes = (sources**3 * np.sign(result.arrays["kurtosis"])).T @ sources / len(sources)
    assert np.abs(slopes - slopes.T).max() < 10 * tol**0.5


def test_many_channels_never_form_the_cumulant(monkeypatch):
    monkeypatch.setattr(cumulants, "_pair_products", None)
    assert separate(mixture(SAMPLED)[0]).status == "converged"


@pytest.mark.parametrize("channels", [FORMED, SAMPLED])
def test_units_and_orientation_do_not_matter(channels):
    recording = mixture(channels)[0]
    scales = 10.0 ** np.linspace(-150, 150, channels)
    plain, scaled = (separate(x).arrays["sources"] for x in (recording, (recording * scales).T))
    assert np.allclose(np.abs(plain), np.abs(scaled), atol=1e-3)


@pytest.mark.parametrize("channels", [8, SAMPLED])
def test_fewer_sources_than_channels_in_noise(channels):
    recording, signals, _ = mixture(channels, sources=3)
    recording += 0.05 * np.random.default_rng(1).normal(size=recording.shape)
    for options in ({"sources": 3}, {"pca": 3}):
        result = separate(recording, **options)
        assert result.arrays["mixing"].shape == (channels, 3)
        assert worst_match(signals, result) > 0.98


@pytest.mark.parametrize("channels", [8, SAMPLED])
def test_fewer_sources_are_those_of_largest_kurtosis(channels):
    recording = mixture(channels)[0]
    strongest = separate(recording).arrays["sources"][:, :2]
    assert worst_match(strongest, separate(recording, sources=2)) > 0.99


def test_more_sources_than_channels():
    random = np.random.default_rng(0)
    mixing = spread_columns(4, 6, random)
    result = separate(planted(mixing, 500_000, random)[0], sources=6)
    assert best_cosines(mixing, result.arrays["mixing"]).min() > 0.99
    assert np.allclose(np.linalg.norm(result.arrays["mixing"], axis=0), 1, atol=0.1)
    assert np.allclose(result.arrays["sources"].var(axis=0), 1)
    assert said(result, "only the best linear estimate")


def gaussian_sources(poles=(0.9, 0.5, 0.0, -0.6), length=20_000):
    noise = np.random.default_rng(0).normal(size=(len(poles), length))
    return np.array(
        [lfilter([1], [1, -pole], row) for pole, row in zip(poles, noise, strict=True)]
    ).T


def test_lags_separate_gaussian_sources_and_the_cumulant_says_that_it_cannot():
    signals = gaussian_sources()
    recording = signals @ mixture(4)[2].T
    result = separate(recording, lags=5)
    assert (result.symmetry, result.warnings) == ("iik", [])
    assert worst_match(signals, result) > 0.99
    assert separate(recording).details["unresolved"] == [1, 2, 3, 4]
    assert separate(recording, windows=20).details["unresolved"] == [1, 2, 3, 4]


def test_windows_separate_gaussian_sources_whose_power_varies():
    powers = np.random.default_rng(1).uniform(0.2, 2, (10, 4)).repeat(2000, axis=0)
    signals = gaussian_sources((0, 0, 0, 0)) * powers
    recording = signals @ mixture(4)[2].T
    result = separate(recording, windows=10)
    assert worst_match(signals, result) > 0.99
    assert result.warnings == []
    assert said(separate(recording, lags=5), "Too alike in spectrum")


def test_lags_identify_more_sources_than_channels():
    mixing = spread_columns(3, 4, np.random.default_rng(0))
    result = separate(gaussian_sources(length=200_000) @ mixing.T, lags=range(9), sources=4)
    assert best_cosines(mixing, result.arrays["mixing"]).min() > 0.99


def test_only_two_or_more_gaussian_sources_are_flagged():
    _, signals, mixing = mixture(length=20_000)
    signals[:, :1] = gaussian_sources((0,))
    assert separate(signals @ mixing.T).warnings == []
    signals[:, :2] = gaussian_sources((0.98, 0.98))
    assert separate(signals @ mixing.T).details["unresolved"] == [4, 5]


def unresolved(signals, **options):
    return separate(signals @ mixture(signals.shape[1])[2].T, **options).details["unresolved"]


@pytest.mark.parametrize(
    ("pole", "length", "options"),
    [
        (1, 5000, {}),
        (1, 100_000, {}),
        (0.999, 5000, {}),
        (1, 5000, {"sources": 2}),
        (1, 100_000, {"windows": 10}),
    ],
)
def test_drifting_sources_are_flagged(pole, length, options):
    laplace = np.random.default_rng(1).laplace(size=length)
    signals = np.column_stack([gaussian_sources([pole] * 3, length), laplace])
    assert len(unresolved(signals, **options)) == options.get("sources", 4) - 1


def test_smooth_sources_that_separate_are_not_taken_for_drift():
    time, noise = np.linspace(0, 8, 5000), gaussian_sources((0, 0), 5000)
    periodic = np.column_stack([np.sin(2 * time), np.sign(np.sin(3 * time)), sawtooth(6.3 * time)])
    wandering = np.sin(np.outer(time, [60, 200]) + 0.04 * noise.cumsum(axis=0))
    assert unresolved(periodic) == unresolved(wandering) == []
    assert unresolved(np.hstack([wandering, noise]), sources=2) == []


def test_sources_are_compared_with_the_discarded_directions():
    signals = gaussian_sources((0.9, 0, 0, 0, 0), 5000)
    assert unresolved(signals, lags=5, sources=1) == []
    assert len(unresolved(signals, lags=5, sources=2)) == 1
    assert unresolved(gaussian_sources((0.9, 0.9, 0, 0), 5000), lags=5, sources=1) == [1]
    signals[:, 0] = gaussian_sources((0,) * 6, 5000)[:, 5] * np.linspace(0.2, 2, 5000)
    assert unresolved(signals, windows=10, sources=1) == []
    assert unresolved(signals, windows=10, sources=2) == [2]


@pytest.mark.parametrize(
    "saved",
    [np.asarray, np.float32, lambda x: x.round(3), lambda x: (x * 1000).round().astype(np.int16)],
)
def test_average_referenced_channels_lose_one_source(saved):
    recording, signals, _ = mixture(6, sources=5)
    result = separate(saved(recording - recording.mean(axis=1, keepdims=True)), sources=6)
    assert result.rank == 5
    assert said(result, "6 channels are dependent")
    assert worst_match(signals, result) > 0.99


def test_an_ill_conditioned_mixture_is_not_taken_for_a_dependent_one():
    _, signals, mixing = mixture(SAMPLED)
    left, _, right = np.linalg.svd(mixing)
    result = separate(signals @ (left * np.logspace(0, -4.5, SAMPLED) @ right).T)
    assert worst_match(signals, result) > 0.98


def test_constant_and_time_channels_are_named_and_left_out():
    recording = mixture()[0]
    padded = np.column_stack([(np.arange(10_000) / 300).round(2), recording, np.full(10_000, 0.1)])
    result = separate(padded)
    assert said(result, "time axis: channel 1.") and said(result, "constant: channel 7.")
    assert np.allclose(result.arrays["sources"], separate(recording).arrays["sources"])
    assert not result.arrays["unmixing"][:, [0, 6]].any()


@pytest.mark.parametrize("channels", [FORMED, SAMPLED])
def test_samples_with_gaps_are_left_out(channels):
    recording = mixture(channels)[0]
    recording[::7, 2] = np.nan
    result, kept = separate(recording), ~np.isnan(recording[:, 2])
    assert said(result, "1429 of 10000")
    assert np.isnan(result.arrays["sources"][~kept]).all()
    expected = separate(recording[kept]).arrays["sources"]
    assert np.allclose(result.arrays["sources"][kept], expected, atol=0.02)


class StopsAfter(sopd_cli.Monitor):
    def __init__(self, stage, iterations):
        self.stage, self.left, self.saved = stage, iterations, []

    def report(self, progress):
        self.left -= progress.stage == self.stage

    def should_stop(self):
        return self.left <= 0

    def wants_checkpoint(self):
        return True

    def save_checkpoint(self, partial):
        self.saved.append(partial)


@pytest.mark.parametrize(
    ("channels", "stage", "options"),
    [
        (FORMED, "lbfgs", {}),
        (FORMED, "lbfgs", {"windows": 5}),
        (SAMPLED, "subset", {}),
        (SAMPLED, "kurtosis", {}),
    ],
)
def test_an_interrupted_separation_resumes_to_the_same_result(channels, stage, options, tmp_path):
    from sopd_cli.api.fitting import fit
    from sopd_cli.api.inputs import as_data
    from sopd_cli.models.separation.settings import SeparationSettings

    recording, monitor = mixture(channels)[0], StopsAfter(stage, 2)
    partial = separate(recording, monitor=monitor, **options)
    assert partial.status == "interrupted"
    assert monitor.saved[-1].model == "separation"
    sopd_cli.save(partial, tmp_path / "partial")
    resume = sopd_cli.load(tmp_path / "partial")
    resumed = fit(as_data(recording), SeparationSettings(**options), None, resume)
    assert np.allclose(resumed.arrays["sources"], separate(recording, **options).arrays["sources"])


@pytest.mark.parametrize("channels", [FORMED, SAMPLED])
def test_another_recording_serves_as_a_start(channels):
    recording, signals, _ = mixture(channels, 20_000)
    first = separate(recording[:10_000])
    second = separate(recording[10_000:], init=first, max_iterations=0)
    assert worst_match(signals[10_000:], second) > 0.97


@pytest.mark.parametrize(("channels", "sources"), [(4, 4), (SAMPLED, SAMPLED), (SAMPLED, 2)])
def test_memory_does_not_grow_beyond_the_sources(channels, sources):
    def extra_bytes(length):
        recording = (100 * mixture(channels, length)[0]).astype(np.int16)
        tracemalloc.start()
        separate(recording, sources=sources)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - 8 * length * sources

    assert extra_bytes(400_000) < extra_bytes(40_000) + 400_000


def with_entry(value):
    recording = mixture()[0]
    recording[11, 2] = value
    return recording


@pytest.mark.parametrize(
    ("signals", "options", "message"),
    [
        (np.eye(9, 5), {}, "too few samples: 9 for 5 channels"),
        (np.where(np.eye(50, 3), 1, np.nan), {}, "without a gap .most are in channel 1.: 0"),
        (mixture()[0], {"time_axis": 1}, "too few samples: 5"),
        (np.ones((50, 3)), {}, "holds no signal"),
        (mixture()[0][:, [0, 0]], {}, "only one independent channel"),
        (np.ones((50, 3, 3)), {}, "samples × channels"),
        (np.ones((50, 3), complex), {}, "complex"),
        (with_entry(np.inf), {}, "sample 12 of channel 3 is infinite"),
        (mixture(2)[0], {"sources": 3}, "2 sources at most"),
        (mixture()[0], {"sources": 0}, "--sources can't be 0"),
        (mixture()[0], {"sources": 4, "pca": 3}, "raise --pca"),
        (mixture()[0], {"lags": 6000}, "--lags up to 5000"),
        (mixture()[0], {"lags": [0]}, "lag 0 alone"),
        (mixture()[0], {"lags": 3, "windows": 3}, "give one"),
        (mixture()[0], {"windows": 6000}, "--windows 5000 at most"),
        (mixture()[0], {"symmetry": "iiii"}, "doesn't apply"),
        (mixture()[0], {"max_memory": 500_000}, "raise --max-memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(signals, options, message):
    with pytest.raises(SopdError, match=message):
        separate(signals, **options)


def test_a_column_of_event_markers_costs_no_samples():
    markers = np.where(np.arange(2000) % 100, np.nan, np.arange(2000) % 3)
    result = separate(np.column_stack([mixture(length=2000)[0], markers]))
    assert result.warnings[0] == "Left out as empty: channel 6."
    assert np.isfinite(result.arrays["sources"]).all()


def test_a_modest_glitch_is_located():
    recording = mixture()[0]
    recording[700, 2] += 15 * recording[:, 2].std()
    result = separate(recording)
    assert result.arrays["kurtosis"][0] < len(recording) / 20
    assert said(result, "spikes, as at sample 701: source 1.")


def test_a_glitch_is_located():
    recording = mixture(length=2000)[0]
    recording[700, 2] = -9999
    assert said(separate(recording), "spikes, as at sample 701: source 1.")


def test_a_window_that_gaps_have_all_but_emptied_is_left_out():
    recording = mixture(length=1000)[0]
    recording[202:600, 0] = np.nan
    with pytest.warns(UserWarning, match="gap") as caught:
        tensor = sopd_cli.cumulant(recording, windows=5)
    assert tensor.any(axis=(0, 1)).tolist() == [True, False, False, True, True]
    assert str(caught[-1].message).endswith("window 2, 3.")


def test_a_short_recording_gets_a_warning():
    assert said(separate(mixture(length=60)[0]), "Only 60 samples")


def test_a_degenerate_separation_names_its_own_option(monkeypatch):
    monkeypatch.setattr("sopd_cli.models.cp.outcome.DEGENERATE_SIZE", 0.0)
    result = sopd_cli.separate(np.random.default_rng(0).laplace(size=(2000, 3)))
    assert result.status == "degenerate"
    assert any(text.endswith("lower --sources.") for text in result.warnings)
    assert not any("--ridge" in text for text in result.warnings)
