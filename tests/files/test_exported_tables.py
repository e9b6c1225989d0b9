"""Tables as statistics packages and instruments export them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sopd_cli.files import table_cells
from sopd_cli.files.reading import read
from sopd_cli.files.recordings import read_recording
from sopd_cli.files.sources import DEFAULTS, ReadOptions, Source

NAN = np.nan
COUNTS = "7,2,9,4\n3,8,1,6\n5,5,0,2\n"


@pytest.mark.parametrize("block", [2**18, 1])
@pytest.mark.parametrize("separator", ",\t")
def test_empty_rows_keep_their_place_among_cells_with_line_breaks(
    text, monkeypatch, block, separator
):
    monkeypatch.setattr(table_cells, "BLOCK_CHARACTERS", block)
    content = (
        '"Fz\n\n(mV)",Cz,note\n,,\n1.5,2,"eyes\n,,\nshut"\n,,\n\n3,4,ok\n,,\n5,6,ok\n7,8,ok\n,,\n'
    )
    data = read_recording(Source(text(content.replace(",", separator))), DEFAULTS)
    assert_array_equal(data.entries[:, 0], [NAN, 1.5, NAN, 3, NAN, 5, 7])


@pytest.mark.parametrize(
    "content",
    [
        "0,1397,2144,2408,1156\n56,0,188,212,76\n33,79,0,138,70\n39,85,165,0,77\n28,66,114,114,0\n",
        "0,1\n0,0\n",
        COUNTS + "1,1,3,9\n# true, class, by, row\n",
    ],
)
def test_a_bare_square_of_counts_is_a_matrix(text, full, content):
    name = text(content)
    assert_array_equal(full(name), np.loadtxt(name, delimiter=","))


@pytest.mark.parametrize("header", ["", "oak,ash,elm,fir\n"])
def test_two_letters_make_a_matrix_of_what_is_too_wide_for_a_list(text, full, header):
    assert full(text(header + COUNTS), symmetry="ij").shape == (3, 4)


def test_two_letters_leave_a_long_table_long(text, full, refusal):
    assert "3 modes" in refusal(text("from,to,day,count\n" + COUNTS), symmetry="ij")
    assert "--layout" in refusal(text("1,2,5\n2,1,7\n"), symmetry="ij")
    assert full(text(COUNTS), symmetry="ij", each=True).shape == (3, 3, 3)


def test_counts_that_were_taken_for_coordinates_are_pointed_out(text):
    def warnings(content, **options):
        return read(text(content), ReadOptions(**options)).warnings

    assert "--layout matrix" in warnings("oak,ash,elm,fir\n" + COUNTS)[0]
    assert not warnings("oak,ash,elm,fir\n" + COUNTS, symmetry="ijk")
    assert not warnings("user,item,day,count\n" + COUNTS)
    assert not warnings("x,y,n\n1,1,5\n1,2,3\n2,1,4\n2,2,9\n")


@pytest.mark.parametrize(
    "content",
    [
        "x,y,z\n1.5,2.25,3\n4.5, ,6\n",
        "x\ty\tz\n1,5\t2,25\t3\n4,5\t#NULL!\t6\n",
        "'time','I','II'\n's','mV',-\n1.5,2.25,3\n4.5,,6\n",
        "Wavelength,250,245,240\nnm,uA,uA,uA\n,S1,S1,S1\n300,1.5,2.25,3\n302,4.5,,6\n",
    ],
)
def test_measurements_are_read_without_an_option(text, full, content):
    assert_array_equal(full(text(content)), [[1.5, 2.25, 3], [4.5, NAN, 6]])


def test_phylips_count_of_rows_is_a_title(text, full):
    assert full(text("  3\nAna 0 .7 .2\nBen .7 0 .4\nCleo .2 .4 0\n")).shape == (3, 3)


def test_a_first_row_whose_name_has_a_space_is_no_title(text, refusal):
    assert "line 1 has 5 cells" in refusal(text("Ana Li 0 .7 .2\nBen .7 0 .4\nCleo .2 .4 0\n"))


@pytest.mark.parametrize("row", ["<0.1,<0.1,<0.1", "#REF!,#REF!,#REF!", "5%,7%,2%", "n.d.,1,n.d."])
def test_spoilt_values_do_not_pass_for_units(text, refusal, row):
    content = f"x,y,z\n{row}\n" + "".join(f"{n}.5,{n}.25,3\n" for n in range(4))
    assert "line 2" in refusal(text(content), layout="matrix")


def test_a_comment_of_the_tables_width_does_not_make_a_list_a_matrix(text, full):
    assert full(text("1 1 .5\n1 2 1.5\n# second row\n2 1 1.5\n2 2 .1\n")).shape == (2, 2)


def test_every_rows_name_may_begin_as_a_comment_does(text, full):
    assert full(text(",milk,oil\n% fat,3.5,99\n% water,87,.1\n")).shape == (2, 2)


def test_a_frame_of_identifiers_does_not_pass_for_a_migration_matrix(text, refusal):
    assert "--layout" in refusal(text("0,689,759,802\n161,0,1,1\n520,1,0,0\n430,1,0,0\n"))
    assert read(text("0,1,2,3\n.5,0,.1,.2\n.3,.4,0,.6\n.7,.8,.9,0\n")).entries.shape == (3, 4)


def scan(header, wavelengths):
    rows = (f"{nm},.{n * n % 7}5,9.5,.25,{n % 3}.5,.75" for n, nm in enumerate(wavelengths))
    return "\n".join([header, *rows])


def test_a_repeated_wavelength_does_not_make_data_of_the_frame(text, refusal, full):
    name = text(scan(",240,245,250,255,260", [300, 301, 301, 302]))
    assert "--layout" in refusal(name)
    assert full(name, layout="framed").shape == (4, 5)


def test_calibrated_wavelengths_below_a_name_are_pointed_out(text):
    name = text(scan("nm,a,b,c,d,e", [309.1, 306.05, 303.02, 299.95]))
    assert "--layout framed" in read(name, ReadOptions(layout="matrix")).warnings[0]


def test_the_i_and_j_of_a_whole_array_are_no_pair(text, full):
    rows = [f"{i},{j},{k},.5" for i, j, k in np.ndindex(2, 4, 3)]
    assert full(text("\n".join(["i,j,k,tensor", *rows]))).shape == (2, 4, 3)
    assert full(text("\n".join(["from,to,k,tensor", *rows]))).shape == (4, 4, 3)


def test_years_that_are_read_as_values_are_pointed_out(text):
    name = text("from,to,year\nann,bo,2001\nbo,ann,2001\nann,bo,2002\n")
    assert "--count-rows" in read(name).warnings[0]
    assert not read(name, ReadOptions(count_rows=True)).warnings


SCAN = "300,1.5,2.25,3\n302,4.5,.5,6\n304,.5,.25,1\n306,2.5,.75,2\n"
TABLES = {
    "frame": ",240,245,250\n" + SCAN,
    "named": ",a,b,c\n" + SCAN.replace("30", "s"),
    "long": "from,to,day,count\na,b,x,1\nb,a,x,2\na,b,y,3\nb,a,y,4\n",
}


@pytest.mark.parametrize("table", TABLES.values())
@pytest.mark.parametrize(
    "notes",
    [
        "Source: own data\n",
        "Note: n = 12,,,\n",
        ",,,\nSlit,5,,\nGain,700,,\n",
        "\nScan 1\n" + "".join(f"Setting {n},5\n" for n in range(7)),
    ],
)
def test_notes_below_a_table_are_left_out_and_pointed_out(text, table, notes):
    clean, noted = read(text(table)), read(text(table + notes))
    assert_array_equal(noted.entries, clean.entries)
    assert noted.labels == clean.labels and "Left out as notes" in noted.warnings[-1]


def test_notes_are_found_at_the_end_of_many_blocks(text, monkeypatch):
    monkeypatch.setattr(table_cells, "BLOCK_CHARACTERS", 64)
    data = read(text("a,b,c,d\n" + SCAN * 90 + "END\n"), ReadOptions(layout="matrix"))
    assert data.entries.shape == (360, 4) and "line 362 ('END')" in data.warnings[0]


def test_data_does_not_pass_for_notes(text, refusal, full):
    assert "line 6 has 1 cells" in refusal(text(TABLES["long"] + "a"))
    assert "line 7" in refusal(text(TABLES["frame"] + "\nSecond scan\n" + SCAN))
    for spacing in ("\n", "\n\n"):
        assert full(text((TABLES["named"] + "s8,,,\n").replace("\n", spacing))).shape == (5, 3)


@pytest.mark.parametrize("dash", ["-", "—", " --"])
@pytest.mark.parametrize(
    "content", [",a,b,c\na,NA,.5,.2\nb,.5,NA,.7\nc,.2,.7,NA\n", "1,NA,NA\n.5,1,NA\n.2,.7,1\n"]
)
def test_dashes_on_a_diagonal_or_in_a_triangle_are_gaps(text, full, content, dash):
    assert_array_equal(full(text(content.replace("NA", dash))), full(text(content)))


def test_any_other_dash_may_be_a_zero(text, refusal):
    for table in (TABLES["named"].replace("4.5", "-"), TABLES["long"].replace("2", "-")):
        message = refusal(text(table))
        assert "line 3" in message and "a gap or a zero" in message


@pytest.mark.parametrize(
    "content",
    [
        ",a,b,c\ns1,1.5,2,3\ns2,4,5.5,6\n\ns3,7,,\ns4,,,\n",
        ",a,b,c\na,1.5,2,3\nb,2,5,\n\nc,3,,\n",
        ",a,b,c\nsink,1.5,2,3\npipe,2,5,1\nsource.1,3,,\n",
        "site,test,value\nx,p,1\nx,q,2\ny,p,3\ny,q,4\n\nz,p,\nz,q,\n",
        "dose,test,value\n1,p,1\n1,q,2\n2,p,3\n2,q,4\ncontrol,p,\n",
    ],
)
def test_last_rows_with_gaps_are_no_notes(text, full, content):
    spelled_out = content.replace(",\n", ",NA\n")
    assert_array_equal(full(text(content)), full(text(spelled_out)))


def test_a_lone_dash_in_the_corner_is_a_frames(text):
    for table in (TABLES["frame"], ",1,2,3\n1,0,2,3\n2,2,0,1\n3,3,1,0\n"):
        dashed, clean = read(text("-" + table)), read(text(table))
        assert_array_equal(dashed.entries, clean.entries)
        assert dashed.labels == clean.labels


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "levels", [[[0, 1], [0, 1]], [[2020, 2021], [1, 2, 3]], ["ab", [1, 2]], [[0, 1]] * 3]
)
def test_levels_of_numbered_columns_are_no_data(text, full, refusal, levels, index):
    columns = pd.MultiIndex.from_product(map(list, levels))
    matrix = np.random.default_rng(0).random((5, len(columns)))
    name = text(pd.DataFrame(matrix, columns=columns).to_csv(index=index))
    assert "MultiIndex" in refusal(name)
    assert_array_equal(full(name, layout="headed"), matrix)


def test_counts_may_cross_by_chance(text, full):
    assert full(text("1,1,0,0\n1,0,1,0\n0,1,1,1\n0,0,1,1\n")).shape == (4, 4)
