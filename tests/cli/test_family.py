"""Tucker, INDSCAL, DEDICOM, CANDELINC and projection, through the shared path."""

import io

import h5py
import numpy as np
import pytest

import sopd_cli
from sopd_cli.api.fitting import fit
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.dedicom.settings import DedicomSettings
from sopd_cli.models.indscal.settings import IndscalSettings
from sopd_cli.models.tucker.settings import TuckerSettings
from sopd_cli.tensors.data import Data

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.standard_normal((8, 3))
TENSOR = np.sqrt((POINTS[:, None] - POINTS) ** 2 @ RANDOM.uniform(0.2, 2, (3, 6)))
DESIGN = RANDOM.standard_normal((6, 4))
COMMANDS = {
    "tucker": ("tucker -r 3,3,2", "core", (3, 3, 2)),
    "indscal": ("indscal -r 2", "subject_weights", (6, 2)),
    "dedicom": ("dedicom -r 2 --starts 2 --nonnegative --ignore-diagonal", "scales", (6, 2)),
    "cp": ("decompose -r 1 --basis k=design.csv", "coefficients/k", (4, 1)),
}


def exported(sopd, arguments):
    run = sopd(f"export {arguments} --format npy")
    assert run.exit_code == 0, run.stderr
    return np.load(io.BytesIO(run.stdout_bytes))


@pytest.mark.parametrize("model", COMMANDS)
def test_from_a_file_to_scores_for_new_data(sopd, model):
    command, array, shape = COMMANDS[model]
    np.save("old.npy", TENSOR)
    np.save("new.npy", TENSOR[..., :2])
    np.savetxt("design.csv", DESIGN, delimiter=",")
    run = sopd(f"{command} old.npy")
    assert (run.exit_code, run.lines[0]["model"]) == (0, model), run.stderr
    with h5py.File("old.sopd.h5") as file:
        assert file[array].shape == shape
    assert exported(sopd, f"old.sopd.h5 {array}").shape == shape
    assert exported(sopd, "old.sopd.h5 tensor").shape == TENSOR.shape
    assert sopd(f"{command} old.npy --resume").lines[0]["reused"]
    assert sopd("inspect old.sopd.h5").lines[0]["relative_error"] == run.lines[0]["relative_error"]

    assert sopd("project old.sopd.h5 new.npy --free k").exit_code == 0
    assert sopd("project old.sopd.h5 new.npy --free k --resume").lines[0]["reused"]
    assert sopd("inspect new.sopd.h5").lines[0]["projected_on"] == model
    assert exported(sopd, "new.sopd.h5 residuals").shape == (2,)
    assert exported(sopd, "new.sopd.h5 tensor").shape == (8, 8, 2)
    if model != "cp":  # a basis binds the fitted scores only
        old, new = (exported(sopd, f"{name}.sopd.h5 scores/k") for name in ("old", "new"))
        np.testing.assert_allclose(new, old[:2], atol=1e-3)


@pytest.mark.parametrize("model", COMMANDS)
def test_each(sopd, model):
    command, array, shape = COMMANDS[model]
    np.save("many.npy", [TENSOR, TENSOR**1.1])
    np.savetxt("design.csv", DESIGN, delimiter=",")
    assert sopd(f"{command} many.npy --each").lines[0]["counts"] == {"converged": 2}
    assert exported(sopd, f"many.sopd.h5 {array}").shape == (2, *shape)


class StopsAfter(sopd_cli.Monitor):
    def __init__(self, reports):
        self.left = reports

    def report(self, progress):
        self.left -= progress.relative_error is not None

    def should_stop(self):
        return self.left <= 0


@pytest.mark.parametrize("reports", [7, 11])
@pytest.mark.parametrize(
    "settings",
    [
        TuckerSettings(rank=(3, 3, 2)),
        TuckerSettings(rank=(3, 3, 2), method="als"),
        TuckerSettings(rank=(2, 2, 2), ignore_diagonal=True, starts=2),
        DedicomSettings(rank=2, starts=3),
        IndscalSettings(rank=3, scalar_products=True),
        CpSettings(rank=2, basis={"k": DESIGN}, method="lbfgs"),
    ],
    ids=lambda settings: settings.model,
)
def test_an_interrupted_fit_resumes_to_the_same_result(settings, reports, tmp_path):
    noise = np.random.default_rng(3).standard_normal((9, 9, 6))
    data = Data(noise + noise.swapaxes(0, 1))
    partial = fit(data, settings, StopsAfter(reports))
    assert (partial.status, partial.model) == ("interrupted", settings.model)
    sopd_cli.save(partial, tmp_path / "partial.h5")
    resumed = fit(data, settings, resume=sopd_cli.load(tmp_path / "partial.h5"))
    whole = fit(data, settings)
    assert resumed.iterations == whole.iterations
    np.testing.assert_allclose(resumed.to_tensor(), whole.to_tensor(), atol=1e-9)


def test_dedicom_reads_an_edge_list(sopd, tmp_path):
    rows = ["from,to,count", "ann,bo,3", "ann,cy,2", "bo,cy,4", "di,ann,1", "di,bo,5"]
    (tmp_path / "mail.csv").write_text("\n".join(rows))
    assert (
        sopd("dedicom mail.csv -r 2 --starts 1 --accept max_iterations,degenerate").exit_code == 0
    )
    assert sopd_cli.load("mail.sopd.h5").labels == {"i": ["ann", "bo", "cy", "di"]}


def test_inspect_shows_the_multilinear_rank(sopd):
    core, shape = RANDOM.standard_normal((2, 40, 25)), (30, 70, 25)
    factors = [RANDOM.standard_normal(pair) for pair in zip(shape, core.shape, strict=True)]
    tensor = np.einsum("pqr,ip,jq,kr->ijk", core, *factors, optimize=True)
    np.save("exact.npy", tensor)
    np.save("single.npy", tensor[:, :, :3].astype("float32"))
    np.save("noisy.npy", tensor + 1e-6 * RANDOM.standard_normal(shape))
    lines = sopd("inspect exact.npy single.npy noisy.npy").lines
    assert [line["multilinear_rank"] for line in lines] == [[2, 40, 25], [2, 6, 3], [30, 70, 25]]


@pytest.mark.parametrize("command", ["decompose -r 1", "indscal -r 2", "dedicom -r 1"])
def test_a_single_new_slice_is_named_after_its_input(sopd, command):
    np.save("old.npy", TENSOR)
    np.savetxt("n1.csv", TENSOR[..., 0], delimiter=",")
    sopd(f"{command} old.npy")
    assert sopd("project old.sopd.h5 n1.csv").exit_code == 0
    assert sopd("export n1.sopd.h5 scores/k").stdout.splitlines()[1].startswith("n1,")


def test_identifiers_in_a_design_get_a_warning(sopd, tmp_path):
    np.save("a.npy", TENSOR)
    rows = [f"{n},{x},{y}" for n, (x, y, *_) in enumerate(DESIGN, start=1)]
    (tmp_path / "design.csv").write_text("\n".join(["id,x,y", *rows]))
    assert "k: The first column" in sopd("decompose a.npy -r 1 --basis k=design.csv").stderr
    assert not sopd("decompose a.npy -r 1 --basis k=design.csv -q --force").stderr
    with pytest.warns(UserWarning, match="k: The first column"):
        sopd_cli.decompose(TENSOR, rank=1, basis={"k": "design.csv"})
    (tmp_path / "design.csv").write_text("\n".join([",x,y", *rows]))
    assert "column" not in sopd("decompose a.npy -r 1 --basis k=design.csv --force").stderr
