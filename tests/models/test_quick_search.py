"""Searches with blurred passes end at the same optima, and report exact errors."""

import gc
import weakref

import numpy as np
import pytest

import sopd_cli
from sopd_cli.models.cp.workspace import Workspace


def noisy():
    return sopd_cli.generate("iik", (80, 80, 90), 4, noise=0.05, weights="positive")[0]


def positive():
    random = np.random.default_rng(0)
    tensor = np.einsum("ir,jr,kr->ijk", *random.random((3, 85, 4)))
    return tensor + 0.02 * random.standard_normal(tensor.shape)


def without_a_best_fit():
    random = np.random.default_rng(0)
    pairs = np.linalg.qr(random.standard_normal((3, 110, 2)))[0]
    core = np.zeros((2, 2, 2))
    core[0, 0, 1] = core[0, 1, 0] = core[1, 0, 0] = 1
    tensor = np.einsum("abc,ia,jb,kc->ijk", core, *pairs, optimize=True)
    return tensor + 1e-4 * random.standard_normal(tensor.shape)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (noisy, {"rank": 6}),
        (noisy, {"rank": range(4, 7)}),
        (noisy, {"rank": 6, "ignore_diagonal": True}),
        (positive, {"rank": 5, "nonnegative": "ijk"}),
        (without_a_best_fit, {"rank": 3}),
    ],
)
def test_a_search_in_single_precision_ends_as_an_exact_one_does(make, options, monkeypatch):
    tensor, sharpened, were_quick = make(), Workspace.sharpened, []

    def watched(workspace, fit):
        seen = workspace.whole.tensor
        were_quick.append("_remainder" in vars(seen.values if seen.has_gaps else seen))
        return sharpened(workspace, fit)

    monkeypatch.setattr(Workspace, "sharpened", watched)
    quick = sopd_cli.decompose(tensor, **options)
    assert any(were_quick)
    monkeypatch.setattr(Workspace, "quicken", lambda *_: None)
    exact = sopd_cli.decompose(tensor, **options)
    pairs = zip(
        *(own.ranks.values() if own.ranks else [own] for own in (quick, exact)), strict=True
    )
    kept = 1 - np.eye(*tensor.shape[:2])[..., None] * options.get("ignore_diagonal", False)
    for ours, theirs in pairs:
        misfit = kept * (tensor - ours.to_tensor())
        true_error = np.linalg.norm(misfit) / np.linalg.norm(kept * tensor)
        assert ours.relative_error == pytest.approx(true_error, rel=3e-11, abs=0)
        assert ours.relative_error == pytest.approx(theirs.relative_error, rel=1e-4)
        assert ours.status == theirs.status


def test_a_fit_may_converge_on_its_last_iteration(monkeypatch):
    monkeypatch.setattr(Workspace, "quicken", lambda *_: None)
    needed = sopd_cli.decompose(noisy(), rank=6).iterations
    monkeypatch.undo()
    assert sopd_cli.decompose(noisy(), rank=6, max_iterations=needed).status == "converged"


def test_a_sweep_frees_its_input_without_the_garbage_collector():
    tensor = noisy().copy()
    alive = weakref.ref(tensor)
    gc.disable()
    try:
        sopd_cli.decompose(tensor, rank=range(4, 6))
        del tensor
        assert alive() is None
    finally:
        gc.enable()
