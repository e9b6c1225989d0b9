import numpy as np
import pytest

import sopd_cli
from sopd_cli.api.fitting import fit
from sopd_cli.models.cp import ladder
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.tensors.data import Data


def tangled(spec, shape):
    return sopd_cli.generate(spec, shape, 5, noise=0.1, collinearity=0.6, seed=2)[0]


@pytest.fixture
def runs(monkeypatch):
    """The ranks of each race that several share."""
    seen, race = [], ladder.Ladder.race

    def watched(self, *starts):
        seen.extend([self.ranks.tolist()] * (len(self.ranks) > 1))
        return race(self, *starts)

    monkeypatch.setattr(ladder.Ladder, "race", watched)
    return seen


@pytest.mark.parametrize(
    ("spec", "shape"), [("iik", (9, 9, 8)), ("ijk", (7, 8, 9)), ("iiii", (6,) * 4)]
)
def test_ranks_that_race_together_keep_their_own_models_and_logs(spec, shape, runs):
    tensor = tangled(spec, shape)
    sweep = sopd_cli.decompose(tensor, rank=range(2, 6))
    assert runs == [[2, 3, 4, 5]]
    for rank, model in sweep.ranks.items():
        error = np.linalg.norm(tensor - model.to_tensor()) / np.linalg.norm(tensor)
        assert error <= sopd_cli.decompose(tensor, rank=rank).relative_error * (1 + 1e-4)
        assert model.weights.shape == (rank,)
        assert model.convergence["relative_error"][-1] == pytest.approx(error)
        assert model.convergence["iteration"][[0, -1]].tolist() == [0, model.iterations]
        assert model.convergence["seconds"][-1] <= model.seconds
        assert model.starts["relative_error"].min() == pytest.approx(error)


def test_a_run_ends_at_a_gap_and_at_every_tenth_rank(runs):
    tensor = np.random.default_rng(0).normal(size=(12, 8, 7))
    sopd_cli.decompose(tensor, rank=(1, 2, 4, 9, 10, 11, 12), max_iterations=5)
    assert runs == [[1, 2], [9, 10], [11, 12]]


@pytest.mark.parametrize(("spec", "shape"), [("ijk", (8, 9, 10)), ("iik", (3, 3, 20))])
def test_ranks_above_an_exact_one_keep_its_components(spec, shape, runs):
    tensor = sopd_cli.generate(spec, shape, 3)[0]
    models = sopd_cli.decompose(tensor, rank=range(1, 9)).ranks
    assert not runs
    assert models[8].weights[:3] == pytest.approx(models[3].weights)
    assert not models[8].weights[3:].any()


class Shift(sopd_cli.Monitor):
    """Ends after so many reports, by a stop or by being killed after a checkpoint."""

    def __init__(self, reports, is_killed=False):
        self.left, self.is_killed, self.stages = reports, is_killed, set()

    def report(self, progress):
        self.left -= 1
        self.stages.add(progress.stage.partition(":")[0])

    def should_stop(self):
        return self.left <= 0 and not self.is_killed

    def wants_checkpoint(self):
        return self.left <= 0 and self.is_killed

    def save_checkpoint(self, partial):
        raise Killed(partial)


class Killed(Exception):
    pass


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_shared_race_gets_through_in_shifts_shorter_than_itself(is_killed, tmp_path):
    data, settings = Data(tangled("ijk", (7, 8, 9))), CpSettings(rank=(3, 4, 5, 6))
    counter = Shift(10**6)
    whole, result = fit(data, settings, counter), None
    assert counter.stages == {"ranks 3-6"}
    shifts = 0
    while (shifts := shifts + 1) < 12:
        try:
            result = fit(data, settings, Shift((10**6 - counter.left) // 3, is_killed), result)
        except Killed as killed:
            (result,) = killed.args
        if result.status != "interrupted":
            break
        sopd_cli.save(result, tmp_path / "partial", replace=True)
        result = sopd_cli.load(tmp_path / "partial")
    assert shifts >= 3 and result.status != "interrupted"
    for rank, model in whole.ranks.items():
        assert result.ranks[rank].weights.tolist() == model.weights.tolist()
