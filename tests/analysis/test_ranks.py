from dataclasses import replace

import numpy as np
import pytest

import sopd_cli
from sopd_cli import Monitor
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.analysis.ranks.bounds import Freedom, _unfoldings
from sopd_cli.analysis.ranks.choice import choose
from sopd_cli.analysis.ranks.evidence import Evidence
from sopd_cli.analysis.ranks.held_out import _draw_hidden
from sopd_cli.api.fitting import fit
from sopd_cli.errors import UsageError
from sopd_cli.models import cp
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.tensors.data import Data


def planted(spec="iik", shape=(12, 12, 13), rank=3, noise=0.1, **options):
    return sopd_cli.generate(spec, shape, rank, noise=noise, weights="signed", **options)[0]


@pytest.mark.parametrize(
    ("spec", "shape", "rank", "noise"),
    [
        ("iik", (12, 12, 14), 5, 0.2),
        ("iik", (12, 12, 12), 14, 0.05),
        ("iik", (20, 20, 2), 4, 0.05),
        ("iiii", (12,) * 4, 15, 0.1),
        ("ijk", (12, 20, 16), 2, 0.2),
        ("ijk", (5, 5, 5), 6, 0),
        ("ijk", (70, 80, 90), 3, 0.3),
        ("ij", (20, 30), 4, 0.1),
    ],
)
def test_auto_finds_the_planted_rank(spec, shape, rank, noise):
    tensor = planted(spec, shape, rank, noise)
    result = sopd_cli.decompose(tensor, rank="auto")
    assert (result.rank, result.details["rank_is_clear"], result.warnings) == (rank, True, [])
    for model in result.ranks.values():
        error = np.linalg.norm(tensor - model.to_tensor()) / np.linalg.norm(tensor)
        assert model.relative_error == pytest.approx(error, rel=1e-8, abs=1e-12)


def test_an_exact_fit_at_the_spectrums_bound_ends_the_search():
    assert list(sopd_cli.decompose(planted("iiii", (6,) * 4, 9, 0), rank="auto").ranks) == [9]


def test_auto_chooses_three_amino_acids(shared):
    result = sopd_cli.decompose(np.load(shared / "data/amino.npy"), rank="auto")
    assert (result.rank, result.details["rank_is_clear"]) == (3, True)


def test_pure_noise_has_no_clear_rank():
    result = sopd_cli.decompose(np.random.default_rng(0).normal(size=(12, 14, 16)), rank="auto")
    assert not result.details["rank_is_clear"]
    assert result.warnings[0].startswith("No clear rank: no component")


def test_held_out_entries_expose_noise_with_spikes():
    result = sopd_cli.decompose(np.random.default_rng(0).standard_t(2, (9, 10, 11)), rank="auto")
    assert result.details["rank_evidence"][0]["gain"] > 1
    assert "held-out" in result.warnings[0]


def test_held_out_entries_that_memory_rules_out_are_mentioned():
    tensor = np.random.default_rng(0).standard_t(2, (9, 10, 11))
    result = sopd_cli.decompose(tensor, rank="auto", max_memory=2 * tensor.nbytes)
    assert result.details["rank_evidence"][0]["held_out"] is None
    assert "without held-out entries" in result.warnings[-1]
    assert "--max-memory" in result.warnings[-1]


def test_an_entry_is_held_out_with_its_mirrors():
    hidden = _draw_hidden(parse_symmetry("ikii"), (8, 9, 8, 8), 0)
    assert (hidden == hidden.transpose(2, 1, 3, 0)).all() and 0.07 < hidden.mean() < 0.13


def test_a_sweep_keeps_every_rank_and_matches_separate_fits():
    tensor = planted(rank=4)
    result = sopd_cli.decompose(tensor, rank=range(1, 7))
    assert (result.rank, list(result.ranks)) == (4, [1, 2, 3, 4, 5, 6])
    for rank in range(1, 5):
        alone = sopd_cli.decompose(tensor, rank=rank)
        assert result.ranks[rank].relative_error <= alone.relative_error * (1 + 1e-4)


def test_a_sweep_finds_the_strongest_of_more_components_than_its_core_holds():
    tensor = sopd_cli.generate("iik", (80, 80, 90), 30, noise=0.1, seed=1)[0]
    grown = sopd_cli.decompose(tensor, rank=range(1, 11)).ranks[10]
    alone = sopd_cli.decompose(tensor, rank=10)
    assert grown.relative_error <= alone.relative_error * (1 + 1e-4)


@pytest.mark.parametrize(
    ("ranks", "chosen", "words"), [((1, 2), 2, "higher ranks"), ((4, 5), 4, "no lower one")]
)
def test_a_range_that_misses_the_rank_says_so(ranks, chosen, words):
    result = sopd_cli.decompose(planted(), rank=ranks)
    assert result.rank == chosen and words in result.warnings[0]


def test_a_list_may_skip_ranks():
    assert sopd_cli.decompose(planted(), rank=(1, 3, 6)).rank == 3


def test_a_target_error_asks_for_the_lowest_rank_that_meets_it():
    tensor = planted(rank=4)
    target = 1.01 * sopd_cli.decompose(tensor, rank=2).relative_error
    assert sopd_cli.decompose(tensor, rank="auto", target_error=target).rank == 2
    assert sopd_cli.decompose(tensor, rank=(3, 4), target_error=1e-3).status == "stalled"


@pytest.mark.parametrize(
    "options", [{"method": "lbfgs"}, {"starts": 3}, {"ignore_diagonal": True}, {"ridge": 1e-4}]
)
def test_sweeps_take_the_other_options(options):
    result = sopd_cli.decompose(planted(), rank=range(1, 6), **options)
    assert (result.rank, result.details["rank_is_clear"]) == (3, "method" not in options)
    assert all(options.items() <= model.options.items() for model in result.ranks.values())


def test_what_needs_one_rank_is_refused():
    with pytest.raises(UsageError, match="--each"):
        sopd_cli.decompose(planted(count=2), rank="auto", each=True)
    with pytest.raises(UsageError, match="--init"):
        sopd_cli.decompose(planted(), rank=(2, 3), init=sopd_cli.decompose(planted(), rank=2))


class Stopper(Monitor):
    """Stops at its nth chance, or instead takes a checkpoint then."""

    def __init__(self, chances, checkpoints=False):
        self.chances, self.checkpoints, self.saved, self.stages = chances, checkpoints, None, set()

    def report(self, progress):
        self.chances -= 1
        self.stages.add(progress.stage.partition(":")[0])

    def should_stop(self):
        return self.chances <= 0 and not self.checkpoints

    def wants_checkpoint(self):
        return self.chances <= 0 and self.checkpoints and self.saved is None

    def save_checkpoint(self, partial):
        self.saved = partial


@pytest.mark.parametrize(
    "options",
    [{"rank": (1, 2, 3, 4)}, {"rank": "auto"}, {"rank": (1, 2, 3, 4), "nonnegative": "k"}],
)
@pytest.mark.parametrize("checkpoints", [False, True])
def test_an_interrupted_sweep_resumes_to_the_same_models(options, checkpoints, tmp_path):
    data, settings, counter = Data(planted()), CpSettings(**options), Stopper(10**6)
    whole = fit(data, settings, counter)
    for share in (0.15, 0.4, 0.7, 0.9):
        stopper = Stopper(int(share * (10**6 - counter.chances)), checkpoints)
        partial = fit(data, settings, stopper)
        sopd_cli.save(stopper.saved or partial, tmp_path / "partial", replace=True)
        partial, watcher = sopd_cli.load(tmp_path / "partial"), Stopper(10**6)
        assert partial.status == "interrupted"
        resumed = fit(data, settings, watcher, partial)
        searched = [rank for rank, model in partial.ranks.items() if "scouted" not in model.details]
        assert not watcher.stages & {f"rank {done}" for done in searched}
        assert (resumed.rank, resumed.ranks.keys()) == (whole.rank, whole.ranks.keys())
        for done, model in whole.ranks.items():
            assert resumed.ranks[done].relative_error == pytest.approx(model.relative_error, 1e-9)


def with_gaps(tensor):
    return np.where(np.random.default_rng(0).random(tensor.shape) < 0.05, np.nan, tensor)


def test_only_the_ranks_around_a_clear_choice_get_a_full_search():
    tensor = with_gaps(planted("ijk", (12, 13, 14), 5, 0.02))
    result = sopd_cli.decompose(tensor, rank="auto")
    assert result.rank == 5 and not result.warnings
    assert result.details["scouted_ranks"] == [3]
    assert "only scouted" in result.ranks[3].warnings[-1]
    alone = [sopd_cli.decompose(tensor, rank=rank).relative_error for rank in (3, 4, 5)]
    assert result.ranks[3].relative_error == pytest.approx(alone[0], 0.02)
    assert [result.ranks[rank].relative_error for rank in (4, 5)] == pytest.approx(alone[1:])


def test_a_scouts_degeneracy_does_not_hide_the_rank(monkeypatch):
    def fit_rank(problem, rank, settings, *rest, original=cp.fit_rank):
        model = original(problem, rank, settings, *rest)
        return replace(model, status="degenerate") if settings.starts == 1 else model

    monkeypatch.setattr(cp, "fit_rank", fit_rank)
    monkeypatch.setattr("sopd_cli.analysis.ranks.sweep.core_consistency", lambda *_: 0.0)
    tensor = with_gaps(planted("ijk", (14, 15, 16), 7, 0.02))
    result = sopd_cli.decompose(tensor, rank="auto")
    assert (result.rank, result.status) == (7, "converged")


def test_the_climb_goes_on_while_gains_rise_slowly():
    tensor = sopd_cli.generate("iik", (8, 8, 5), 11, seed=105, weights="normal")[0]
    assert sopd_cli.decompose(tensor, rank="auto").rank == 11


@pytest.mark.parametrize("stage", ["rank 3", "rank 5"])
def test_a_search_resumes_from_within_a_scout(stage, tmp_path):
    data, stopper = Data(with_gaps(planted("ijk", (12, 13, 14), 5, 0.02))), Stopper(0)
    stopper.should_stop = lambda: stage in stopper.stages
    settings = CpSettings(rank="auto")
    sopd_cli.save(fit(data, settings, stopper), tmp_path / "partial")
    resumed = fit(data, settings, resume=sopd_cli.load(tmp_path / "partial"))
    assert resumed.rank == 5 and not resumed.warnings
    assert resumed.details["scouted_ranks"] == [3]


def test_a_raised_limit_continues_the_ranks_that_hit_it():
    data = Data(planted())
    cut = fit(data, CpSettings(rank=(2, 3), max_iterations=1))
    assert cut.ranks[2].status == "max_iterations"
    resumed = fit(data, CpSettings(rank=(2, 3)), resume=cut)
    assert {model.status for model in resumed.ranks.values()} == {"converged"}


def test_the_spectrum_looks_at_few_of_the_unfoldings_of_a_high_order():
    assert len(_unfoldings(parse_symmetry("ijkl"), (9, 10, 11, 12))) == 4 + 3
    assert len(_unfoldings(parse_symmetry("abcdefghij"), (4,) * 10)) <= 10 + 3


@pytest.mark.parametrize(("gaps", "memory"), [(False, 7_700_000), (True, 14_000_000)])
def test_a_range_beyond_memory_is_refused_before_any_fit(gaps, memory):
    tensor = planted(shape=(80, 80, 80), rank=70, noise=0)
    tensor[0, 0, :9] = np.nan if gaps else 0
    with pytest.raises(sopd_cli.MemoryShortage, match="at rank 60 needs") as refusal:
        sopd_cli.decompose(tensor, rank=range(2, 61), max_memory=memory)
    assert refusal.value.partial is None


def test_a_range_takes_no_more_memory_than_its_highest_rank():
    tensor = planted(shape=(80, 80, 80), rank=41, noise=0)
    assert sopd_cli.decompose(tensor, rank=(40, 41), max_memory=7_700_000).rank == 41


def test_a_search_that_runs_out_of_memory_keeps_its_ranks(sopd):
    tensor = planted(shape=(6, 6, 1000), rank=6, noise=0)
    tensor[0, 0, 0] = np.nan
    np.save("a.npy", tensor)
    command = "decompose a.npy -r auto --starts 1 --resume"
    refused = sopd(f"{command} --max-memory 1MiB")
    assert refused.exit_code == 1 and "at rank 6 needs" in refused.stderr
    kept = sopd_cli.load("a.sopd.h5.partial").ranks
    assert list(kept) == [1, 2, 3, 4, 5]
    assert sopd(command).lines[0]["rank"] == 6
    assert sopd_cli.load("a.sopd.h5").ranks[5].seconds == kept[5].seconds


def test_auto_starts_lower_where_its_options_miss_the_spectrums_bound():
    tensor = planted(shape=(5, 5, 30), rank=9, noise=0)
    assert list(sopd_cli.decompose(tensor, rank="auto", orthogonal="i").ranks) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("options", "rank", "highest"),
    [
        ({"orthogonal": "k"}, 4, 4),
        ({"method": "pcls"}, 4, 4),
        ({"init": "algebraic"}, 9, 9),
    ],
)
def test_auto_stays_within_the_ranks_that_its_options_reach(options, rank, highest):
    tensor = planted(shape=(9, 9, 4), rank=rank, noise=0.01)
    result = sopd_cli.decompose(tensor, rank="auto", **options)
    assert list(result.ranks) == list(range(1, highest + 1))
    assert result.warnings[-1].startswith(f"The search ended at rank {highest}: ")


@pytest.mark.parametrize(
    "options", [{"orthogonal": "k"}, {"method": "pcls"}, {"init": "algebraic"}]
)
def test_a_range_beyond_its_options_is_refused_at_its_top(options):
    with pytest.raises(sopd_cli.SopdError, match=r"can't \D+13\b"):
        sopd_cli.decompose(planted(shape=(9, 9, 4)), rank=range(1, 14), **options)


def test_splitting_a_component_to_escape_a_ridge_is_no_gain():
    tensor = sopd_cli.generate("iii", (18, 18, 18), 5, weights="positive", collinearity=0.5)[0]
    result = sopd_cli.decompose(tensor, rank="auto", ridge=1e-4)
    assert (result.rank, result.details["rank_is_clear"]) == (5, True)


@pytest.mark.parametrize(
    ("spec", "shape", "true_rank", "rank", "weights", "seed"),
    [("iiii", (16,) * 4, 5, 7, "normal", 5), ("ijk", (25, 25, 26), 6, 7, "signed", 1)],
    ids=["terms of noise", "equal weights"],
)
def test_a_sweep_chooses_well_among_near_equals(spec, shape, true_rank, rank, weights, seed):
    tensor, _ = sopd_cli.generate(spec, shape, true_rank, noise=0.1, weights=weights, seed=seed)
    for own, model in sopd_cli.decompose(tensor, rank=range(1, rank + 1)).ranks.items():
        assert model.relative_error < 1.0001 * sopd_cli.decompose(tensor, rank=own).relative_error


def test_an_unclear_choice_has_every_lower_rank_and_a_full_search_around_it():
    tensor = np.random.default_rng(0).standard_normal((12, 12, 12))
    tensor *= 0.7 ** np.indices(tensor.shape).sum(axis=0) ** 0.8
    result = sopd_cli.decompose(np.tile(tensor, 2), rank="auto", tol=1e-4)  # its bound is 12
    assert not result.details["rank_is_clear"] and max(result.ranks) > 12
    assert list(result.ranks) == list(range(1, max(result.ranks) + 1))
    assert min(result.details["scouted_ranks"]) > result.rank + 3


@pytest.mark.parametrize("flaw", ["centred", "empty slices"])
def test_a_gap_that_is_no_rank_does_not_start_the_search(flaw):
    tensor = planted("ijk", (24, 7, 8))
    tensor = tensor - tensor.mean(axis=0) if flaw == "centred" else np.vstack([tensor, 0 * tensor])
    result = sopd_cli.decompose(tensor, rank="auto")
    assert result.rank == 3 and max(result.ranks) < 10


def test_a_high_gap_that_a_model_explains_starts_the_search():
    result = sopd_cli.decompose(planted("ijk", (20, 21, 22), 14, 0.01), rank="auto")
    assert result.rank == 14 and min(result.ranks) == 13


@pytest.mark.parametrize(
    ("spec", "missing", "letters"), [("ijk", 0, "ijk"), ("iik", 0.3, "ik"), ("ijk", 0.8, "")]
)
def test_a_sweep_with_gaps_or_bounds_grows_to_the_optima_of_separate_fits(spec, missing, letters):
    random = np.random.default_rng(0)
    factors = {letter: random.random((20, 3)) ** 3 for letter in spec}
    tensor = np.einsum("ir,jr,kr->ijk", *(factors[letter] for letter in spec))
    tensor += 0.05 * tensor.std() * random.standard_normal(tensor.shape)
    tensor[random.random(tensor.shape) < missing] = np.nan
    options = {"symmetry": spec, "symmetrize": True, "nonnegative": letters}
    models = sopd_cli.decompose(tensor, rank=range(1, 5), **options).ranks
    separate = {rank: sopd_cli.decompose(tensor, rank=rank, **options) for rank in (2, 3, 4)}
    for rank in 2, 3:
        assert models[rank].relative_error == pytest.approx(separate[rank].relative_error, 1e-4)
    assert models[4].relative_error < models[3].relative_error
    assert 2 * models[4].starts["iterations"].sum() < separate[4].starts["iterations"].sum()


@pytest.mark.parametrize(
    ("last", "rank", "is_clear"), [(1.2, 2, False), (1.8, 3, False), (2.5, 3, True)]
)
def test_a_gain_that_uneven_noise_explains_gives_way_to_an_elbow(last, rank, is_clear):
    rows = [
        Evidence(place + 1, 0.5, gain, 100.0, None, 3, 3, "converged")
        for place, gain in enumerate([30, 20, last, 0.8, 0.7])
    ]
    choice = choose(rows, Freedom(parse_symmetry("ijk"), (20, 20, 20), 8000), None)
    assert (choice.rank, choice.is_clear) == (rank, is_clear)


def test_a_fresh_search_that_beats_the_grown_model_keeps_its_weights():
    random = np.random.default_rng(15)
    factors = random.normal(size=(6, 3)), random.normal(size=(5, 3)), random.random((7, 3))
    tensor = np.einsum("ir,jr,kr->ijk", *factors)
    tensor += 0.02 * tensor.std() * random.normal(size=tensor.shape)
    for model in sopd_cli.decompose(tensor, rank=range(1, 5), nonnegative="k").ranks.values():
        error = np.linalg.norm(tensor - model.to_tensor()) / np.linalg.norm(tensor)
        assert model.relative_error == pytest.approx(error)


@pytest.mark.parametrize("rank", ["auto", range(1, 17)])
@pytest.mark.parametrize("flaw", ["common reference", "dead", "repeated"])
def test_a_direction_that_a_mode_lacks_is_no_sign_of_exact_data(flaw, rank):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(200, 3)) @ random.normal(size=(3, 16))
    matrix += 0.3 * random.normal(size=matrix.shape)
    if flaw == "common reference":
        matrix -= matrix.mean(axis=1, keepdims=True)
    else:
        matrix[:, 5] = matrix[:, 4] * (flaw == "repeated")
    result = sopd_cli.decompose(matrix, rank=rank)
    assert (result.rank, result.details["rank_is_clear"]) == (3, True)


def test_a_long_recording_with_a_common_reference_shows_its_rank(monkeypatch):
    monkeypatch.setattr("sopd_cli.analysis.ranks.bounds.CORE_ENTRIES", 2000)
    matrix = sopd_cli.generate("ij", (400, 16), 3, noise=0.1)[0]
    assert sopd_cli.decompose(matrix - matrix.mean(axis=1, keepdims=True), rank="auto").rank == 3


@pytest.mark.parametrize("spec", ["ijk", "iik"])
def test_an_outlier_makes_no_clear_component(spec):
    tensor = sopd_cli.generate(spec, (18, 18, 16), 3, noise=0.1)[0]
    tensor[3, 4, 5] = tensor[4, 3, 5] = 30 * tensor.std()
    result = sopd_cli.decompose(tensor, rank="auto")
    assert result.rank > 3 and not result.details["rank_is_clear"]
    assert "outlier" in result.details["rank_reason"]


def test_small_communities_and_small_exact_tensors_have_a_clear_rank():
    members = np.eye(8, 3).repeat(3, axis=0)
    blocks = np.einsum("r,ir,jr,kr->ijk", [3, 2, 1], members, members, members)
    blocks += 0.01 * np.random.default_rng(0).normal(size=blocks.shape)
    result = sopd_cli.decompose(blocks, rank="auto", symmetry="iii", symmetrize=True)
    assert (result.rank, result.details["rank_is_clear"]) == (3, True)
    result = sopd_cli.decompose(sopd_cli.generate("ijk", (3, 3, 3), 2)[0], rank="auto")
    assert (result.rank, result.details["rank_is_clear"]) == (2, True)
