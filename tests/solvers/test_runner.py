"""Interruption, checkpoints and replay."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli import Monitor, generate, load, save
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.api.fitting import fit
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.objectives.complete import CompleteObjective
from sopd_cli.solvers.gauss_newton import GaussNewton
from sopd_cli.solvers.runner import Runner
from sopd_cli.solvers.starts import random_start
from sopd_cli.solvers.stopping import Stopping
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.dense import DenseTensor

# Fitted below its rank, so that starts race; the larger one is compressed too.
SMALL = generate("iik", (8, 8, 9), 7, noise=0.1, weights="signed")[0]
LARGE = generate("iik", (60, 60, 90), 9, noise=0.1, weights="signed")[0]


class StopsAfter(Monitor):
    def __init__(self, reports=np.inf):
        self.limit, self.reports = reports, 0

    def report(self, progress):
        self.reports += 1

    def should_stop(self):
        return self.reports >= self.limit


class KeepsCheckpoints(Monitor):
    def __init__(self):
        self.partials = []

    def wants_checkpoint(self):
        return True

    def save_checkpoint(self, partial):
        self.partials.append(partial)


def assert_same_run(resumed, undisturbed):
    assert_array_equal(resumed.weights, undisturbed.weights)
    assert_array_equal(resumed.convergence["stage"], undisturbed.convergence["stage"])
    assert_array_equal(resumed.starts["iterations"], undisturbed.starts["iterations"])


@pytest.mark.parametrize(
    ("array", "method"), [(SMALL, "auto"), (LARGE, "auto"), (SMALL, "lbfgs"), (SMALL, "als")]
)
def test_a_resumed_fit_ends_as_an_undisturbed_one(array, method, tmp_path):
    settings, counter = CpSettings(rank=5, method=method, max_iterations=100), StopsAfter()
    undisturbed = fit(Data(array), settings, counter)
    for reports in np.linspace(3, counter.reports - 1, 4):
        partial = fit(Data(array), settings, StopsAfter(int(reports)))
        assert partial.status == "interrupted"
        error = np.linalg.norm(array - partial.to_tensor()) / np.linalg.norm(array)
        assert partial.relative_error == pytest.approx(error)
        save(partial, tmp_path / "partial", replace=True)
        assert_same_run(fit(Data(array), settings, resume=load(tmp_path / "partial")), undisturbed)


def test_a_fit_stopped_while_it_works_at_a_lower_rank_keeps_its_own():
    array = generate("iik", (40, 40, 50), 3, noise=0.1)[0]
    settings, counter = CpSettings(rank=6), StopsAfter()
    undisturbed = fit(Data(array), settings, counter)
    for reports in range(3, counter.reports, 3):
        partial = fit(Data(array), settings, StopsAfter(reports))
        assert (partial.status, partial.rank) == ("interrupted", 6)
        assert_same_run(fit(Data(array), settings, resume=partial), undisturbed)


def test_checkpoints_leave_the_fit_alone_and_can_be_resumed():
    settings, monitor = CpSettings(rank=5), KeepsCheckpoints()
    undisturbed = fit(Data(SMALL), settings)
    assert_same_run(fit(Data(SMALL), settings, monitor), undisturbed)
    for partial in monitor.partials[:: len(monitor.partials) // 4]:
        assert_same_run(fit(Data(SMALL), settings, resume=partial), undisturbed)


def test_another_releases_checkpoint_serves_as_the_start():
    settings = CpSettings(rank=5)
    partial = fit(Data(SMALL), settings, StopsAfter(6))
    partial.checkpoint["release"] = np.frombuffer(b"0.0.0", np.uint8)
    resumed = fit(Data(SMALL), settings, resume=partial)
    assert resumed.convergence["relative_error"][0] == pytest.approx(partial.relative_error)
    assert resumed.status == "converged"


def test_a_race_drops_no_start_before_it_has_a_pace():
    exact, truth = generate("ijk", (5, 6, 7), 2)
    tensor = DenseTensor(np.stack([exact, SMALL[:5, :6, :7]]))
    objective = CompleteObjective(tensor, parse_symmetry("ijk"))
    starts = random_start(objective.sizes, 2, 4, np.random.default_rng(0))
    for letter, columns in truth.factors.items():
        starts[letter][0] = columns.T
    runner = Runner(Stopping(1e-8, None, 100, patience=60), 0, Monitor(), count=2)
    fits = runner.run(GaussNewton(), objective, runner.enter(starts))
    assert fits.iterations[:2].max() == 0 and fits.iterations[2:].min() > 0
