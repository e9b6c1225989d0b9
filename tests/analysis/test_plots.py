from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.analysis.plots import KINDS, canvas
from sopd_cli.cli.plot import KINDS as OFFERED


def texts(figure):
    drawing = ElementTree.fromstring(canvas.render(figure, "svg"))
    return {"".join(node.itertext()).strip() for node in drawing.findall(".//{*}text")}


def test_the_command_offers_every_kind():
    assert tuple(KINDS) == OFFERED


def test_dedicom_scales_are_drawn_under_their_own_letter():
    tensor = np.random.default_rng(0).random((3, 4, 4))
    result = sopd_cli.dedicom(tensor, rank=1, symmetry="kii", starts=1, max_iterations=2)
    drawn = sopd_cli.plot(result, kind="factors").axes
    sizes = {axes.get_xlabel(): len(axes.lines[0].get_ydata()) for axes in drawn}
    assert sizes == {"mode i": 4, "mode k": 3}


def test_lines_are_the_factors_and_labels_stay_text():
    labels = ["$x^$", "<b>&", "_under", "a\x1b[2J", "e"]
    truth = replace(sopd_cli.generate("iik", (5, 5, 6), 2)[1], labels={"i": labels})
    figure = sopd_cli.plot(truth)
    for line, column in zip(figure.axes[0].lines, truth.factors["i"].T, strict=False):
        np.testing.assert_array_equal(line.get_ydata(), column)
    assert {"$x^$", "<b>&", "_under", "a�[2J"} <= texts(figure)


def test_many_components_make_a_heat_map():
    truth = sopd_cli.generate("ijk", (4, 5, 6), 50)[1]
    image = sopd_cli.plot(truth).axes[0].images[0]
    np.testing.assert_array_equal(image.get_array(), truth.factors["i"].T)


def test_several_results_are_overlaid():
    tensor, _ = sopd_cli.generate("iik", (6, 6, 7), 3)
    results = [sopd_cli.decompose(tensor, rank=3, method=name) for name in ("pcls", "als")]
    figure = sopd_cli.plot(*results)
    lengths = sorted(len(line.get_xdata()) for line in figure.axes[0].lines)
    assert lengths == sorted(len(result.convergence["iteration"]) for result in results)
    assert {"result 1 (pcls)", "result 2 (als)"} <= texts(figure)


def test_a_long_series_keeps_its_extremes():
    series = np.zeros(100_000)
    series[[12_345, 77_777]] = 5, -3
    places, values = canvas.envelope(series)
    assert len(values) <= canvas.LONGEST_LINE and (values.min(), values.max()) == (-3, 5)
    assert abs(places[values.argmax()] - 12_345) < 100


def fit_model(name):
    random = np.random.default_rng(0)
    points = random.standard_normal((3, 6, 2))
    return {
        "space": lambda: sopd_cli.indscal(
            np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).T, rank=2
        ),
        "relations": lambda: sopd_cli.dedicom(random.random((5, 5, 3)), rank=2, starts=1),
        "core": lambda: sopd_cli.tucker(random.random((5, 6, 7)), rank=(2, 3, 4)),
        "sources": lambda: sopd_cli.separate(random.laplace(size=(4000, 2))),
        "errors": lambda: sopd_cli.decompose(random.random((3, 4, 5, 6)), rank=1, each=True),
    }[name]()


@pytest.mark.parametrize(
    ("kind", "title"),
    [
        ("space", "Common space"),
        ("relations", "Relations"),
        ("core", "Core"),
        ("sources", "Sources"),
        ("errors", "Errors of the tensors"),
    ],
)
def test_each_model_has_its_own_plot(kind, title):
    result = fit_model(kind)
    assert title in texts(sopd_cli.plot(result))
    with pytest.raises(SopdError, match=f"no ranks to plot; give --kind .*{kind}"):
        sopd_cli.plot(result, kind="ranks")


def test_a_tensor_of_zeros_can_be_plotted():
    assert "Factors" in texts(sopd_cli.plot(sopd_cli.decompose(np.zeros((3, 4, 5)), rank=(1, 2))))


def test_a_projection_shows_its_scores_and_residuals():
    tensor, truth = sopd_cli.generate("iik", (5, 5, 6), 2, noise=0.1)
    result = sopd_cli.project(truth, tensor[..., 0])
    figure = sopd_cli.plot(result)
    scores, residuals = figure.axes  # and no log of a single point
    assert [line.get_ydata()[0] for line in scores.lines[:2]] == list(result.scores("k")[0])
    assert residuals.patches[0].get_height() == 100 * result.arrays["residuals"][0]
    assert "Convergence" in texts(sopd_cli.plot(result, kind="convergence"))


def test_ticks_are_plain_numbers():
    figure = sopd_cli.plot(sopd_cli.generate("iik", (5, 5, 6), 2)[1])
    assert {"1", "5", "0.0"} <= texts(figure)
