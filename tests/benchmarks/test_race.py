"""The rule that turns peers' runs into a time, on a clock that the tests control."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import race
from benchmarks.race import Peer
from benchmarks.residuals import best_weighted_error, cp_error

CREEPING = np.linspace(0.5, 0.499, 20)


@pytest.fixture
def scripted(monkeypatch):
    """Makes peers that take a second per iteration, and whose errors take a minute to check."""
    clock = SimpleNamespace(now=0.0, sleep=lambda _: None)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(race, "time", clock)

    def spend(seconds, value=None):
        clock.now += seconds
        return value

    def peer(library, errors_by_seed):
        def run(trial, seed):
            for error in errors_by_seed[seed % len(errors_by_seed)]:
                spend(1)
                trial.check(lambda error=error: spend(60, error))

        return Peer(library, "scripted", run)

    return peer


def test_a_run_ends_at_the_target_and_checks_are_free(scripted):
    assert race.time_peer(scripted("a", [[0.9, 0.5, 0.1, 0.01]]), 0.1, math.inf) == (3, False)


def test_failed_seeds_are_charged_only_until_the_best_tolerance_stops_them(scripted):
    peer = scripted("a", [[0.9, 0.1], CREEPING])
    assert race.time_peer(peer, 0.1, math.inf) == (pytest.approx(5 * 2 / 3), False)


def test_a_peer_that_never_arrives_yields_a_lower_bound(scripted):
    assert race.time_peer(scripted("a", [CREEPING]), 0.1, math.inf) == (100, True)


def test_a_stalled_run_leaves_its_time_to_the_next_seed(scripted):
    assert race.time_peer(scripted("a", [[0.5] * 20]), 0.1, math.inf) == (55, True)


def test_a_second_seed_is_not_cut_off_for_its_slow_set_up():
    def run(trial, seed):
        trial.discount(-6)
        for error in [0.9, 0.5, 0.1] if seed else [0.9, 0.5, 0.5]:
            trial.discount(-0.1)
            trial.check(lambda error=error: error)
        trial.discount(-20)
        trial.check(lambda: 0.5)

    timing = race.time_peer(Peer("a", "slow set-up", run), 0.1, cutoff=18)
    assert timing == (pytest.approx(5 * 6.3 / 4, rel=0.05), False)


def test_the_fastest_peer_counts_and_cuts_slower_ones_short(scripted):
    peers = [scripted("fast", [[0.9, 0.1]]), scripted("slow", [[0.9, 0.8, 0.7, 0.6, 0.1]])]
    row = race.time_peers(peers, 0.1, our_seconds=1)
    assert (row["peer"], row["peer_seconds"], row["lower_bound"]) == ("fast, scripted", 2, False)
    assert row["variants"]["slow, scripted"] == (4, True)


def test_the_mean_caps_ratios_and_a_miss_earns_none():
    row = {"case": "", "target": 0.1, "error": 0.1, "seconds": 1, "peer": "", "lower_bound": True}
    rows = [row | {"peer_seconds": 4}, row | {"peer_seconds": 1e6}]
    rows.append(row | {"peer_seconds": 50, "error": 0.2})
    assert "**20.0**" in race.summarise(rows)
    assert "missed the target in 1 of 3" in race.summarise(rows)
    assert [race.present(row)["ratio"] for row in rows[::2]] == ["≥ 4.0", "missed: 0.2"]


@pytest.mark.parametrize("noise", [1e-11, 0.3])
def test_independent_errors_equal_a_naive_residual(noise):
    random = np.random.default_rng(0)
    factors = [random.standard_normal((size, 3)) for size in (4, 5, 6, 7)]
    terms = np.einsum("ir,jr,kr,lr->ijklr", *factors)
    tensor = terms @ [1, -2, 3] + noise * random.standard_normal(terms.shape[:-1])
    weights = np.linalg.lstsq(terms.reshape(-1, 3), tensor.ravel())[0]
    norm = np.linalg.norm(tensor)
    expected = pytest.approx(np.linalg.norm(tensor - terms @ weights) / norm, rel=1e-3, abs=0)
    assert cp_error(tensor, factors, weights) == expected
    assert best_weighted_error(tensor, norm, factors) == expected
