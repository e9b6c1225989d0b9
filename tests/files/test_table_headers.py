"""Where a table's names end and its entries begin."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli.errors import SopdError
from sopd_cli.files.reading import read, read_matrix
from sopd_cli.files.recordings import read_recording
from sopd_cli.files.sources import DEFAULTS, ReadOptions, Source

COUNTS = "7,2,9,4\n3,8,1,6\n5,5,0,2\n"
NAN = np.nan
LOWER = np.array([[NAN, NAN, NAN], [5, NAN, NAN], [2, 7, NAN]])


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        ("0,1,2,3\n" + COUNTS, "", "0 1 2 3"),
        ("2019,2020,2021,2022\n" + COUNTS, "", "2019 2020 2021 2022"),
        ('"7","3","5","1"\n' + COUNTS, "", "7 3 5 1"),
        ('"7" "3"\n"a" 1 2\n"b" 4 3\n', "a b", "7 3"),
        ("0,1,2\n4.0,1.0,3.0\n2.0,9.0,5.0\n", "", "0 1 2"),
        (",key,1,2,3\n,1,4,0,2\n,2,9,3,3\n", "1 2", "1 2 3"),
        ("0,250,255,260\n300,.1,.5,.2\n305,.4,.3,.9\n310,.2,.8,.1\n", "300 305 310", "250 255 260"),
        ("0,6.6,7.4,8\n6.6,0,.8,1.4\n7.4,.8,0,.6\n8,1.4,.6,0\n", "", ""),
        ("0,1,2,3\n4,5,6,7\n8,9,10,11\n", "", ""),
        ("1,0\n.3,.7\n.4,.6\n", "", ""),
        ("0,1,-1\n.1,.9,-.8\n.2,.8,-.6\n", "", ""),
        ("1,3,5,8\n" + COUNTS, "", ""),
        ("subject,2,9,15\nAna,3,1,4\nBen,5,2,2\n", "Ana Ben", "2 9 15"),
        (",83,80,17\n83,0,32,44\n80,,0,92\n17,,,0\n", "83 80 17", "83 80 17"),
        ("1,2,3\n1,.2,.3\n.2,1,.4\n.3,.4,1\n", "", "1 2 3"),
        ("0,0,1,2\n.01,.07,.99,1.9\n.02,.14,.98,1.8\n.03,.2,.96,1.7\n", "", ""),
    ],
)
def test_numbers_are_names_only_where_they_show_it(text, content, rows, columns):
    labels = read(text(content), ReadOptions(layout="matrix")).labels
    assert [" ".join(labels.get(mode, [])) for mode in (0, 1)] == [rows, columns]


@pytest.mark.parametrize(
    "content", ["0,1,2\n4,1,3\n2,9,5\n7,7,1\n", "400,405,410\n4,1,30\n2,9,5\n7,7,1\n"]
)
def test_the_layout_settles_a_doubtful_first_row(text, full, refusal, content):
    name = text(content)
    assert "--layout plain" in refusal(name, layout="matrix")
    shapes = [full(name, layout=layout).shape for layout in ("plain", "headed", "framed")]
    assert shapes == [(4, 3), (3, 3), (3, 2)]


@pytest.mark.parametrize(
    "content",
    [
        ",,\n5,,\n2,7,\n",
        "a,b,c\n,,\n5,,\n2,7,\n",
        "Distances,,\n,,\n,,\n5,,\n2,7,\n",
        "a,,,\nb,5,,\nc,2,7,\n",
        ",a,b\nb,5,\nc,2,7\n",
        ",a,b,c\nb,5,,\nc,2,7,\n",
    ],
)
def test_a_triangle_without_its_diagonal_is_a_whole_square(text, content):
    data = read(text(content), ReadOptions(layout="matrix"))
    assert_array_equal(data.entries, LOWER)
    assert all(names == ["a", "b", "c"] for names in data.labels.values())


def test_other_triangles(text, full, refusal):
    for upper in (",5,2\n,,7\n,,\n", ",b,c\na,5,2\nb,,7\n"):
        assert_array_equal(full(text(upper)), LOWER.T)
    for with_diagonal in ("5,,\n2,7,\n", ",a,b\na,5,\nb,2,7\n"):
        assert_array_equal(full(text(with_diagonal)), LOWER[1:, :-1])
    assert "whole square" in refusal(text("b,5\nc,2,7\nd,1,4,3\n"))


@pytest.mark.parametrize("header", ["a,b,value", "a,b,x", "0,1,2"])
def test_a_long_tables_header_may_look_like_its_rows(text, header):
    data = read(text(f"{header}\na,a,1\na,b,2\nb,a,2\nb,b,4\n"))
    assert data.entries.tolist() == [[1, 2], [2, 4]]
    assert bool(data.warnings) == (header == "a,b,x")


def test_pandas_column_numbers_may_head_coordinates(text, full):
    assert full(text("0,1,2\n1,1,.5\n1,2,1.5\n2,1,1.5\n2,2,.1\n")).shape == (2, 2)


@pytest.mark.parametrize("row", ["mV,mV,mV", "Source: us,,", "Source: us"])
def test_a_late_row_of_text_is_to_be_removed(text, refusal, row):
    message = refusal(
        text("x,y,z\n" + "".join(f"{n}.5,2,3\n" for n in range(5)) + f"{row}\n4,5,6\n"),
        layout="matrix",
    )
    assert "line 7" in message and "remove" in message and "a heading" in message


@pytest.mark.parametrize("spelling", ["%g", "%.18e"])
@pytest.mark.parametrize(
    "design",
    [
        np.vander(np.linspace(2, 5, 40), 3, increasing=True),
        np.vander(np.linspace(0, 1, 40), 2),
        np.vander(np.linspace(0, 1, 15), 3),
        np.vander(np.arange(20), 2),
        np.array([[0, 1, 2], [1, 1, 1.3], [0, 1, -0.4], [1, 1, 2.5]]),
        np.eye(2)[[1, 0, 0, 1, 0]],
    ],
)
def test_a_design_keeps_its_first_row(design, spelling):
    np.savetxt("design.csv", design, spelling, ",")
    assert read_matrix("design.csv").entries.shape == design.shape


def test_ratings_may_begin_in_order(text):
    data = read(text("1,2,3,4,5\n2,4,1,3,5\n3,3,5,3,1\n"), ReadOptions(layout="matrix"))
    assert data.entries.shape == (3, 5) and "--layout headed" in data.warnings[0]


def test_a_recording_is_never_asked_for_a_layout(text):
    def shape(content):
        return read_recording(Source(text(content)), DEFAULTS).entries.shape

    assert shape("0,4,8,12,16\n7,-3,25,9,2\n-8,30,1,6,11\n") == (3, 5)
    with pytest.raises(SopdError, match="with words") as caught:
        shape("Ana,1,5,8\nBen,9,2,4\nCleo,3,7,0\n")
    assert "--layout" not in str(caught.value)


def test_the_layout_settles_a_doubtful_header_without_a_corner(text, full, refusal):
    name = text("7,3,5\n1,4,1,3\n2,2,9,5\n3,7,7,1\n4,6,2,8\n")
    assert "--layout" in refusal(name, layout="matrix")
    assert full(name, layout="framed").shape == (4, 3)


SPECTRA = "161.3,570.2,433.8,120.4\n242.9,894.1,702.5,260.6\n201.7,718.3,655.2,205.8\n"


@pytest.mark.parametrize(
    ("content", "layout", "shape"),
    [
        ("240.13,244.88,249.85,255.04\n" + SPECTRA, "headed", (3, 4)),
        ("dose,.1,.25,1\nAna,.996,.229,.819\nBen,.558,.741,.399\n", "headed", (2, 3)),
        ("916,440,810\n0,3188,1381\n3188,0,4749\n1381,4749,0\n", "headed", (3, 3)),
        ("18,75,24\n,,\n31,,\n60,12,\n", "headed", (3, 3)),
        ("628,799,524,319\n" + COUNTS, "headed", (3, 4)),
        ("0,495,382,308\n761,3,1,4\n204,1,5,2\n859,2,6,5\n", "framed", (3, 3)),
        ("0.,1.,2.,3.\n1.,0.,9.,5.\n2.,9.,0.,8.\n3.,5.,8.,0.\n", "framed", (3, 3)),
        ("dose,.5,.1,.25\n7,3,1,4\n2,1,5,9\n", "framed", (2, 3)),
        ("Ana,1,2,3,4\nBen,2,4,6,8\nCleo,3,6,9,12\n", "plain", (3, 4)),
    ],
)
def test_a_first_row_is_neither_gained_nor_lost_in_silence(
    text, full, refusal, content, layout, shape
):
    assert "--layout plain" in refusal(text(content), layout="matrix")
    assert full("table.csv", layout=layout).shape == shape


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        ("NA,400,405,410\n250,17.2,63.5,18.3\n260,28.5,91.7,28.1\n270,23.4,80.2,23.2\n", (3, 3)),
        (
            "0,240.13,244.88,249.85,255.04\n"
            + "".join(f"{300.1 + 2.03 * n:.2f},{row}\n" for n, row in enumerate(SPECTRA.split())),
            (3, 4),
        ),
        ("0,2015,2016,2017\n2015,0,1,1\n2016,1,0,0\n2017,1,0,0\n", (3, 3)),
        ("subject,1,5,45,52\nAna,,7,12,14\nBen,7,,6,9\nCleo,12,6,,6\nDirk,14,9,6,\n", (4, 4)),
        ("Ana,2973,4400,5358,6078\nBen,2319,3462,4230,\nCleo,2276,3370,,\nDirk,3172,,,\n", None),
        ("9000,7400,8100\n900,1100,700\n60,90,80\n7,4,9\n", (4, 3)),
        ('"934","987","750"\n2,6,6\n0,8,1\n', (2, 3)),
        (",4,18\n4,,6\n18,6,\n", (3, 3)),
        (
            ",1.111,1.893,2.691\n1.111,,1.337,2.155\n1.893,1.337,,2.686\n2.691,2.155,2.686,\n",
            (4, 4),
        ),
    ],
)
@pytest.mark.parametrize("margins", ["{}\n", ",{}\n", ",{},\n"])
def test_a_matrix_is_the_same_between_margins(text, full, refusal, content, shape, margins):
    name = text("".join(map(margins.format, content.splitlines())))
    if shape:
        assert full(name, layout="matrix").shape == shape
    else:
        assert "--layout plain" in refusal(name, layout="matrix")


def test_pandas_column_numbers_add_nothing_to_an_entry(text, full):
    name = text("0,1,2\n0,0,4\n0,1,1\n1,0,9\n1,1,8\n")
    assert full(name, layout="long", symmetry="ij").tolist() == [[4, 1], [9, 8]]


def test_a_column_that_is_named_as_identifiers_is_pointed_out(text):
    def warnings(corner, **options):
        name = text(f"{corner},x,y\n310,.2,.1\n118,.9,.3\n836,.4,.8\n")
        return read(name, ReadOptions(layout="matrix", **options)).warnings

    assert "--layout framed" in warnings("Sample ID")[0]
    assert not warnings("acid") and not warnings("id", columns="1-")
