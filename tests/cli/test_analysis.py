import csv
import io
import shutil
from contextlib import chdir
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from sopd_cli.cli.glance import sparkline

HOSTILE = "<script>alert(1)<&.h5"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, sopd_anywhere):
    with chdir(folder := tmp_path_factory.mktemp("sweep")):
        sopd_anywhere("generate -s iik --shape 8,8,9 -r 2 --noise 0.05 -o a.npy --truth truth.h5")
        Path("names.txt").write_text("\n".join(["<img src=x>", *"bcdefgh"]))
        return folder, sopd_anywhere("decompose a.npy -r 1-4 --labels i=names.txt").lines[0]


@pytest.fixture
def fitted(sopd, sweep):
    folder, line = sweep
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    return line


def test_a_sweep_reports_its_choice_and_compares_with_the_truth(sopd, fitted):
    assert (fitted["rank"], fitted["rank_is_clear"]) == (2, True)
    assert [row["rank"] for row in fitted["rank_evidence"]] == [1, 2, 3, 4]
    assert sopd("compare a.sopd.h5 truth.h5").lines[0]["factor_match_score"] > 0.97
    assert sopd("compare a.sopd.h5::ranks/1 truth.h5").lines[0]["unmatched_second"] == [2]
    refused = sopd("compare a.sopd.h5 a.npy")
    assert refused.exit_code == 1 and "a.npy: is not a sopd result" in refused.stderr


def test_inspect_diagnoses_in_every_format(sopd, fitted):
    diagnostics = sopd("inspect a.sopd.h5").lines[0]["diagnostics"]
    assert diagnostics["uniqueness_shown"] and diagnostics["core_consistency"] > 99
    sheet = sopd("inspect a.sopd.h5 --format table").stdout
    assert "Kruskal's" in sheet and "█" in sheet
    (row,) = csv.DictReader(io.StringIO(sopd("inspect a.sopd.h5 --format csv").stdout))
    assert row["uniqueness_shown"] == "true" and "Kruskal's" in row["findings"]


def test_inspect_checks_a_model_against_its_tensor(sopd, fitted):
    assert sopd("inspect truth.h5").lines[0]["diagnostics"]["core_consistency"] is None
    assert sopd("inspect truth.h5 --tensor a.npy").lines[0]["diagnostics"]["core_consistency"] > 99
    assert sopd("inspect a.npy --tensor a.npy").exit_code == 1


def test_plot_takes_the_error_by_slice_from_the_tensor(sopd, fitted):
    assert "--tensor" in sopd("plot truth.h5 -k slices").stderr
    assert "by slice" in sopd("plot truth.h5 -k slices --tensor a.npy -o - --format svg").stdout
    assert sopd("plot truth.h5 --mirror").exit_code == 2
    np.save("other.npy", 2 * np.load("a.npy"))
    assert "truth.h5: the tensor's norm" in sopd("plot truth.h5 --tensor other.npy").stderr


def test_a_joined_fit_is_checked_against_its_folder(sopd, fitted):
    Path("parts").mkdir()
    for index, matrix in enumerate(np.load("a.npy").T):
        np.save(f"parts/s{index + 5}.npy", matrix)
    sopd("decompose parts --join -r 2")
    for tensor in ("parts", "parts/*.npy"):
        diagnostics = sopd(f"inspect parts.sopd.h5 --tensor {tensor}").lines[0]["diagnostics"]
        assert diagnostics["core_consistency"] > 99
        assert all(row["label"] for row in diagnostics["worst_slices"] if row["letter"] == "k")
    assert sopd("plot parts.sopd.h5 -k slices --tensor parts").exit_code == 0
    assert "--tensor x*: no file" in sopd("inspect parts.sopd.h5 --tensor x*").stderr


def test_plot_asks_for_no_tensor_that_it_would_refuse(sopd, fitted):
    sopd("indscal a.npy -r 2 --scalar-products -o space.h5")
    message = sopd("plot space.h5 -k slices").stderr
    assert "has no slices" in message and "--tensor" not in message


@pytest.mark.parametrize(
    ("command", "value", "words"),
    [
        ("plot a.sopd.h5 -o", "figures/", "names a folder"),
        ("export a.sopd.h5 weights -o", "tables/", "names a folder"),
        ("plot a.sopd.h5 -o", "", "--output is empty"),
        ("export a.sopd.h5 weights -o", "", "--output is empty"),
        ("plot a.sopd.h5 --tensor", "", "--tensor is empty"),
        ("decompose a.npy -r 2 -o", "report.html", "would hold HDF5"),
    ],
)
def test_a_name_that_cant_be_meant_is_refused(sopd, fitted, command, value, words):
    before = set(Path().iterdir())
    run = sopd(*command.split(), value)
    assert run.exit_code == 2 and words in run.stderr
    assert set(Path().iterdir()) == before


def test_inspect_says_when_it_had_no_tensor_to_read(sopd, fitted):
    assert "add --tensor" in sopd("inspect truth.h5 --observed mask.npy").stderr
    assert not sopd("inspect truth.h5 --max-memory 1GB").stderr


def test_the_sparkline_is_logarithmic():
    assert sparkline(10.0 ** -np.arange(8)) == "1 █▇▆▅▄▃▂▁ 1e-07"
    assert sparkline(np.zeros(2)) == "0 ▁▁ 0"


@pytest.mark.parametrize(("format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plots_go_to_a_file_or_to_stdout(sopd, fitted, format, magic):
    command = f"plot a.sopd.h5 -k convergence --format {format}"
    assert sopd(command).lines == [{"output": f"a.{format}", "format": format}]
    written = Path(f"a.{format}").read_bytes()
    assert written.startswith(magic) and sopd(f"{command} -o -").stdout_bytes == written
    assert "already exists" in sopd(command).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("a.sopd.h5 -o a.jpg", 2, "doesn't name a format"),
        ("a.sopd.h5 -o a.png --format svg", 2, "contradicts"),
        ("a.sopd.h5 -o a.html -k factors", 2, "every kind"),
        ("a.sopd.h5 -o a.sopd.h5 --format png --force", 2, "is an input"),
        ("a.sopd.h5 truth.h5", 1, "truth.h5 has no convergence to plot; give --kind factors"),
    ],
)
def test_wrong_plots_are_refused(sopd, fitted, arguments, code, words):
    before = set(Path().iterdir())
    run = sopd(f"plot {arguments}")
    assert run.exit_code == code and words in run.stderr
    assert set(Path().iterdir()) == before


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_names_stay_text(sopd, fitted):
    Path("a.sopd.h5").rename(HOSTILE)
    assert sopd("plot", HOSTILE, "truth.h5", "-o", "report.html").exit_code == 0
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert page.tags.count("svg") == 5 and not {"script", "img"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert all(words in page.text for words in (HOSTILE, "<img src=x>", "Kruskal's"))


@pytest.mark.parametrize("command", ["plot out/", "export out/ weights", "compare out/ out/"])
def test_a_folder_in_place_of_a_result_has_a_remedy(sopd, command):
    Path("out").mkdir()
    run = sopd(command)
    assert run.exit_code == 1 and "out/: is a directory; name one of the files" in run.stderr


def test_a_tensor_that_was_read_otherwise_is_told_the_options(sopd, tmp_path):
    (tmp_path / "net.csv").write_text("from,to,day,count\na,b,x,1\nb,c,x,2\na,c,y,3\n")
    sopd("decompose net.csv -r 1 --mirror")
    assert "same options (--mirror)" in sopd("inspect net.sopd.h5 --tensor net.csv").stderr
    sopd("decompose net.csv -r 1 -s iik --mirror --layout long --unlisted missing --force")
    told = sopd("inspect net.sopd.h5 --tensor net.csv").stderr
    assert "(--unlisted missing, --mirror, --layout long)" in told
