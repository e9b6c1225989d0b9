import numpy as np
import pytest

import sopd_cli
from sopd_cli.models.cp import ladder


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


def test_ranks_above_an_exact_one_keep_its_components(runs):
    tensor = sopd_cli.generate("ijk", (8, 9, 10), 3)[0]
    models = sopd_cli.decompose(tensor, rank=range(1, 6)).ranks
    assert not runs
    assert models[5].weights == pytest.approx([*models[3].weights, 0, 0], abs=1e-9)
