import gzip
import io
import random
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

from sopd_cli.errors import SopdError
from sopd_cli.files import table_cells
from sopd_cli.files.pipes import Pipe
from sopd_cli.files.reading import digest, read, read_matrix
from sopd_cli.files.sources import ReadOptions

CLEAN = """\
from,to,month,count
Zoë,Ana Li,10,1.5
Ana Li,Zoë,10,1.5
Zoë,#b,9,1234.25
#b,Zoë,9,1234
#b,Zoë,9,0.25
#b,#b,9,-2
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, *ROWS = CLEAN.splitlines()
AS_SAVED = {
    "european": EUROPEAN,
    "grouped": EUROPEAN.replace("1234", "1.234"),
    "quoted groups": CLEAN.replace("1234.25", '"1,234.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Calls, by month\n\n" + CLEAN,
    "padded title": "Calls;;;\nExported;2024;;\n;;;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n\n"),
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "decomposed accents": CLEAN.replace("ë", "e\u0308", 1),
    "upper case": CLEAN.replace(HEADER, HEADER.upper()),
    "comments": "# made today\n" + CLEAN + "# end\n",
    "no header": "\n".join(ROWS),
    "reversed rows": "\n".join([HEADER, *ROWS[::-1]]),
    "index column": "\n".join([f",{HEADER}", *(f"{n},{row}" for n, row in enumerate(ROWS))]),
    "restarted index": f",{HEADER}\n" + "".join(f"{n % 3},{row}\n" for n, row in enumerate(ROWS)),
    "values first": "\n".join(",".join(line.rsplit(",", 1)[::-1]) for line in CLEAN.splitlines()),
}


def test_a_long_table_shares_labels_and_adds_repeats(text, full):
    expected = np.zeros((3, 3, 2))
    expected[1, 2, 1] = expected[2, 1, 1] = 1.5
    expected[0, 2, 0] = expected[2, 0, 0] = 1234.25
    expected[0, 0, 0] = -2
    assert_array_equal(full(text(CLEAN)), expected)
    people = ["#b", "Ana Li", "Zoë"]
    assert read("table.csv").labels == {0: people, 1: people, 2: ["9", "10"]}
    expected[expected == 0] = np.nan
    assert_array_equal(full("table.csv", unlisted="missing"), expected)


@pytest.mark.parametrize("block", [2**18, 20])
@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it_equals_the_clean_one(text, monkeypatch, form, block):
    monkeypatch.setattr(table_cells, "BLOCK_CHARACTERS", block)
    assert digest(read(text(AS_SAVED[form]))) == digest(read(text(CLEAN)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "Zoë,Zoë,9,1,5\n", "line 8 has 5 cells"),
        (CLEAN + "\nZoë,Zoë,9,12%\n", "line 9, column 'count': '12%' is not a number"),
        ("\n".join(["Zoë,Zoë,9,#DIV/0!", *ROWS]), "line 1, column 4"),
        (CLEAN + "Total,,,9\n", "line 8, column 'to': the label is empty"),
        (CLEAN + "ZOË,Zoë,9,1\n", "'ZOË' and 'Zoë'"),
        (CLEAN + "O'Neil,O’Neil,9,1\nO’Neil,O'Neil,9,1\n", "may be one"),
        (CLEAN + "Zoë.,Zoë,9,1\n", "'Zoë' and 'Zoë.'"),
        (EUROPEAN + "Zoë;Zoë;9;1.5\n", "decimal mark"),
        ("a;b;n\nx;u;1.234\ny;v;7\n", "line 2, column 'n': '1.234' could hold"),
        ("a\tb\tn\nx\tu\t1,234\ny\tv\t7\n", "thousands"),
        ("from,to,month\na,b,may\nb,a,may\n", "--count-rows"),
        ("from,to,weight,year\na,b,1,2020\nb,a,1,2020\n", "--columns"),
        ("1,2,3\n4,5,6\n", "--layout"),
        ("#REF!,.5,.2,.6\n.5,.1,.3,.2\n.2,.3,.4,.1\n", "line 1, column 1"),
        (",a,b\na,1,2\nb,3,4\nTotal,4,6\n", "'Total'"),
        ("a,1.5,.2\nb,3,.4\nTotal,4.5,.6\n", "'Total'"),
        (HEADER, "no rows of data"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(text, refusal, content, cause):
    assert cause in refusal(text(content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(refusal, encoding):
    Path("a.csv").write_bytes(CLEAN.encode(encoding))
    assert "UTF-8" in refusal("a.csv")


def test_which_columns_share_labels(text):
    def shape(header, **options):
        return read(text(f"{header}\n1,2,1,5\n3,1,2,6\n"), ReadOptions(directed=True, **options))

    assert shape("user,item,week,n").entries.shape == (2, 2, 2)
    for header in ("source,target,week,n", "node1,node2,week,n", "fromId,toId,week,n"):
        assert shape(header).entries.shape == (3, 3, 2)
    assert shape("user,item,week,n", symmetry="iji").entries.shape == (3, 2, 3)
    assert shape("source,target,week,n", symmetry="ijk").entries.shape == (2, 2, 2)


def test_labels_have_a_natural_order_or_the_given_one(text, refusal):
    name = text("who,when,n\ns10,March,1\ns2,April,2\n")
    assert read(name).labels == {0: ["s2", "s10"], 1: ["March", "April"]}
    data = read(name, ReadOptions(labels={"i": text("s10\nidle\ns2\n", "who.txt")}))
    assert_array_equal(data.entries, [[1, 0], [0, 0], [0, 2]])
    assert "'s2'" in refusal(name, labels={"i": text("s10\n", "who.txt")})


def test_half_a_list_needs_mirror(text, full, refusal):
    name = text("from,to,n\nb,a,1\nb,c,2\nc,c,3\nb,a,4\n")
    for options in ({}, {"symmetry": "ii"}):
        assert "each pair of modes 1 and 2 only once; give --mirror" in refusal(name, **options)
        assert_array_equal(full(name, mirror=True, **options), [[0, 5, 0], [5, 0, 2], [0, 2, 3]])
    assert_array_equal(full(name, directed=True), [[0, 0, 0], [5, 0, 2], [0, 0, 3]])
    assert_array_equal(full(text(CLEAN), mirror=True), full("table.csv"))
    assert "('a', 'b') both ways" in refusal(text("from,to,n\na,b,1\nb,a,2\n"), mirror=True)


def test_mirror_fills_every_order_of_a_letter(text, full):
    mirrored = full(text("1 2 3 6\n1 1 2 4\n", "a.tns"), symmetry="iii", mirror=True)
    assert (mirrored.shape, mirrored.sum(), mirrored[2, 0, 1]) == ((3, 3, 3), 6 * 6 + 3 * 4, 6)


def test_an_edge_list_counts_its_rows(text, full):
    name = text("id,from,to\n1,a,b\n2,b,a\n3,a,b\n")
    assert_array_equal(full(name, count_rows=True, columns="FROM,3"), [[0, 2], [1, 0]])


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("1.5,2\n,4\n", {}),
        ("# x y\n1.5   2\nnan\t4\n", {1: ["x", "y"]}),
        ("x;y\n1,5;2\nNA;4\n", {1: ["x", "y"]}),
        (",B,a\na,2,1.5\nb,4,\n", {0: ["a", "b"], 1: ["a", "b"]}),
        ('"x" "y"\n"a b" 1.5 2\n"c" NA 4\n', {0: ["a b", "c"], 1: ["x", "y"]}),
        (",0,1\n0,1.5,2\n1,,4\n", {0: ["0", "1"], 1: ["0", "1"]}),
        ("nm,250,255\n300,1.5,2\n305,,4\n", {0: ["300", "305"], 1: ["250", "255"]}),
        ("land,2019,2020\nA,1.5,2\nB,,4\n", {0: ["A", "B"], 1: ["2019", "2020"]}),
    ],
)
def test_matrices_with_and_without_names(text, content, labels):
    data = read(text(content))
    assert_array_equal(data.entries, [[1.5, 2], [np.nan, 4]])
    assert data.labels == labels


def test_a_matrix_gives_the_columns_that_are_asked_for(text):
    name = text("time,a,b,c\n10:00,1,2,3\n10:01,4,5,6\n")
    data = read_matrix(name, ReadOptions(columns="3-,a"))
    assert_array_equal(data.entries, [[2, 3, 1], [5, 6, 4]])
    assert data.labels == {1: ["b", "c", "a"]}
    assert read_matrix(text("1\n2\n3\n")).entries.shape == (3, 1)


@pytest.mark.parametrize("base", [0, 1])
def test_frostt_lists_stay_sparse_and_sorted(base):
    rows = np.array([[10**7 - 1] * 3, [0, 5, 2], [0, 5, 1], [0, 5, 2]]) + base
    lines = [f"{i} {j} {k} {n}\n" for n, (i, j, k) in enumerate(rows)]
    Path("a.tns.gz").write_bytes(gzip.compress("".join(["# note\n", *lines]).encode()))
    data = read("a.tns.gz", ReadOptions(unlisted="missing"))
    assert data.entries.shape == (10**7,) * 3 and data.unlisted_missing
    assert np.transpose(data.entries.coords).tolist() == [[0, 5, 1], [0, 5, 2], [10**7 - 1] * 3]
    assert data.entries.data.tolist() == [2, 4, 0]


TNS = {
    "frostt": "1 2 1 1.5\n2 2 3 -2e3\n",
    "sptensor": "sptensor\n3\n2 2 3\n2\n1 2 1 1.5\n2 2 3 -2e3\n",
    "tensor": "tensor\n2\n2 2\n1\n2\n3\n4\n",
    "ktensor": "ktensor\n2\n2 1\n1\n3\nmatrix\n2\n2 1\n1\n2\nmatrix\n2\n1 1\n5\n",
}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TNS["frostt"] + "1 1.5 1 1\n", "entry 3 has the index 1.5"),
        (TNS["frostt"] + "1 -1 1 1\n", "index -1"),
        (TNS["frostt"] + "1 1\n", "line 3 has 2 cells"),
        (TNS["sptensor"] + "1 1 1 1\n", "declares 2 entries but lists 3"),
        (TNS["sptensor"].replace("1 2 1 1.5", "3 2 1 1.5"), "outside its size"),
        (TNS["tensor"][:-2], "3 numbers where its header declares 4"),
        (TNS["tensor"].replace("4", "four"), "'four'"),
        (TNS["ktensor"].replace("2\n1 1", "2\n1 2"), "1×1 matrix"),
    ],
)
def test_a_damaged_tns_file_is_refused_with_its_cause(text, refusal, content, cause):
    assert cause in refusal(text(content, "a.tns"))


def damage(content, chance):
    pieces = [
        "",
        "\n",
        "\r",
        " ",
        ",",
        ";",
        "\t",
        '"',
        "#",
        "-",
        ".",
        "0",
        "9" * 30,
        "1e999",
        "nan",
    ]
    pieces += ["\0", "é", "²", "\x0c", "\x1c", "\u2028", "\u00a0", "matrix", "\n\n", content[:20]]
    for _ in range(chance.randint(1, 4)):
        start = chance.randint(0, len(content))
        end = start + chance.choice([0, 0, 1, 1, 3, 15, 999])
        content = content[:start] + chance.choice(pieces) + content[end:]
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_damaged_text_gives_data_or_a_message_of_our_own(text, seed):
    chance = random.Random(seed)
    samples = [*TNS.values(), *AS_SAVED.values(), ",a,b\na,1.5,2\nb,3,4\n", "1.5 2\n3 4\n"]
    choices = [{"mirror": True}, {"count_rows": True}, {"symmetry": "iik"}, {"layout": "matrix"}]
    outcomes = set()
    for _ in range(500):
        content = damage(chance.choice(samples), chance)
        options = ReadOptions(**chance.choice([{}, {}, {"layout": "long"}, *choices]))
        try:
            data = read(text(content, chance.choice(["a.csv", "a.csv", "a.tns"])), options)
        except SopdError as error:
            # Not the last resort, which would hide a fault of the parser as damage to the file.
            assert isinstance(error.__cause__, SopdError | UnicodeError), (content, options, error)
            outcomes.add("refused")
        else:
            assert all(len(names) == data.entries.shape[m] for m, names in data.labels.items())
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("number", ["1 483,909", "1.483,909", "1'483.909", "1,483.909"])
def test_three_decimals_are_not_taken_for_another_group_of_thousands(text, full, number):
    assert full(text(f";a;b\na;{number};2\nb;3;4\n")).tolist() == [[1483.909, 2], [3, 4]]


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
@pytest.mark.parametrize("holder", [np.array, sparse.coo_array])
def test_matrix_market_sizes_are_no_entry(full, holder, symmetry):
    matrix = np.array([[1.5, 2, 0], [2, 0, 0], [0, 0, 0]])
    mmwrite("a.mtx", holder(matrix), symmetry=symmetry)
    Path("a.mtx.gz").write_bytes(gzip.compress(Path("a.mtx").read_bytes()))
    assert full("a.mtx").tolist() == full("a.mtx.gz").tolist() == matrix.tolist()


def test_an_unquoted_header_may_lack_its_corner_as_in_r(text):
    data = read(text("x\ty\tz\na\t1\t2\t3\nb\t4\t5\t6\n"))
    assert data.labels == {0: ["a", "b"], 1: ["x", "y", "z"]}


def test_a_second_column_of_values_is_not_taken_for_a_mode(text, full, refusal):
    name = text("site,day,mean,sd\n" + "".join(f"s{n % 3},d{n // 3},{n}.5,1\n" for n in range(9)))
    assert "column 'mean' holds values" in refusal(name)
    assert full(name, columns="site,day,mean").shape == (3, 3)


def test_a_first_row_of_rising_counts_is_not_lost_as_a_header(text, full, refusal):
    assert full(text("s1,1,2,3\ns2,4,1,6\n")).shape == (2, 3)
    assert full(text("land,2019,2020,2023\nPeru,4,1,6\nChad,2,9,3\n")).shape == (2, 3)
    assert "could be data" in refusal(text("Ana,6,5\nBo,7,1\n"))
    assert "could be data" in refusal(text("Ana,1,2,5\nBo,4,1,6\nCy,2,2,3\n"))
    assert "could be data" in refusal(text("sample,0.5,1.5,2.5\nmilk,1.2,2.1,3.3\noil,4,1,6\n"))


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        ("sample,400.0,402.5,405.0,407.5\nmilk,.1,.3,.2,.1\noil,.2,.1,.4,.3\n", (2, 4)),
        (",400.0,402.5\nmilk,.1,.3\noil,.2,.1\n", (2, 2)),
        ("milk,.1,.2,.4,.9\noil,.2,.1,.4,.3\ntea,.5,.1,.2,.3\n", (3, 4)),
        ("milk,,,.4,\noil,.2,.1,.4,.3\ntea,.5,.1,.2,.3\n", (3, 4)),
        (" u v w\n0 .1 .3 .2\n1 .2 .1 .4\n2 .5 .6 .7\n", (3, 3)),
        ("land,2019,2020,2021\nPeru,,.1,.2\nChad,.2,,.3\nMali,.2,.4,\n", (3, 3)),
        ("Two words\n.1 .3 .2\n.2 .1 .4\n", (2, 3)),
        ("0,1,2,3,4,5\n" + "0,1,1,0,1,0\n" * 6, (6, 6)),
        ("\n".join(",".join(str(abs(i - j)) for j in range(6)) for i in range(6)), (6, 6)),
    ],
)
def test_a_matrix_neither_gains_nor_loses_a_row_or_column(text, full, content, shape):
    assert full(text(content)).shape == shape


ENTRIES = [[1.5, 2.25, 3.5], [4.5, np.nan, 6.5], [7.5, 8.5, 9.75]]
LINES = ["1.5,2.25,3.5", "4.5,,6.5", "7.5,8.5,9.75"]


def framed(header, names=("", "", ""), end=""):
    rows = (f"{name}{',' * bool(name)}{row}{end}" for name, row in zip(names, LINES, strict=True))
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        (framed(",30,10,20", ["30", "10", "20"]), "30 10 20", "30 10 20"),
        (framed("id,30,10,20", ["7", "5", "6"]), "7 5 6", "30 10 20"),
        (framed(",30,10,20", "xyz"), "x y z", "30 10 20"),
        (framed("400,405,410"), "", "400 405 410"),
        (framed("Unnamed: 0,a,b,c", "012"), "0 1 2", "a b c"),
        (framed("a,b,c", end=","), "", "a b c"),
        (framed(",a,b,c", "xyz", end=","), "x y z", "a b c"),
        (framed(",a,b,c,", "xyz"), "x y z", "a b c"),
        (framed(',"a\n(V)","b\n(V)",c', "xyz"), "x y z", "a (V) b (V) c"),
        (framed("2024\n,a,b,c", "xyz"), "x y z", "a b c"),
        (framed("2024,,,\n,a,b,c", "xyz"), "x y z", "a b c"),
        (framed(",a,b,c", ["x", "% fat", "z"]), "x % fat z", "a b c"),
        ("1,5 2,25 3,5\n4,5 NA 6,5\n7,5 8,5 9,75\n", "", ""),
    ],
)
def test_a_matrix_keeps_its_names_apart_from_its_entries(text, content, rows, columns):
    data = read(text(content))
    assert_array_equal(data.entries, ENTRIES)
    assert [" ".join(data.labels.get(mode, [])) for mode in (0, 1)] == [rows, columns]


def test_an_empty_diagonal_is_not_taken_for_a_corner(text, full, refusal):
    falling = ",.9,.5,.4\n.9,,.8,.3\n.5,.8,,.7\n.4,.3,.7,\n"
    assert "could be data" in refusal(text(falling))
    assert full(text("NA" + falling)).shape == (4, 4)
    assert full(text("id" + falling)).shape == (3, 3)
    assert "could be data" in refusal(text(",53,33,41\n11,84,70,1\n87,18,94,2\n57,13,23,3\n"))
    assert full(text(",903,901,907\n903,,1,2\n901,1,0,3\n907,2,3,0\n")).shape == (3, 3)
    assert full(text(",9,4,5\n9,,8,3\n4,8,,7\n5,3,7,\n")).shape == (4, 4)


@pytest.mark.parametrize("names", ["ab", "01"])
@pytest.mark.parametrize("header", [",,0", "level_0,level_1,0", "from,to,0"])
def test_a_stacked_pandas_frame_has_a_header(text, full, header, names):
    rows = "{0},{0},1.5\n{0},{1},2\n{1},{0},2\n{1},{1},4\n".format(*names)
    assert full(text(f"{header}\n{rows}")).tolist() == [[1.5, 2], [2, 4]]


def test_a_pandas_series_is_one_column(text):
    assert read_matrix(text(",0\n0,1.5\n1,2\n")).entries.tolist() == [[1.5], [2]]


def test_a_repeated_header_is_blamed_on_its_own_line(text, refusal):
    assert "line 8, column 'count'" in refusal(text(CLEAN + CLEAN))


def test_matrix_market_as_collections_and_pipes_deliver_it(full, monkeypatch):
    content = b"%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 .5\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
    assert full("-").tolist() == [[0, 0.5], [0.5, 0]]


def test_a_tns_file_may_have_a_header_or_commas(text, full):
    for content in ("i j k v\n" + TNS["frostt"], TNS["frostt"].replace(" ", ",")):
        assert_array_equal(full(text(content, "a.tns")), full(text(TNS["frostt"], "b.tns")))


def test_octaves_variables_are_not_read_as_one_table(text, refusal):
    variable = "# name: X\n# type: matrix\n# rows: 1\n# columns: 3\n 1.5 2.5 3\n"
    assert "save -v7" in refusal(text("# Created by Octave 9.2.0\n" + 2 * variable, "a.mat"))
    assert read(text("# Created by Octave 9.2.0\n" + variable)).entries.tolist() == [[1.5, 2.5, 3]]


def test_labels_that_only_shuffle_a_matrixs_own_are_pointed_out(text, refusal):
    name, labels = text(",x,y\na,1,2\nb,3,4\n"), {"i": text("b\na\n", "rows.txt")}
    assert "renamed, not moved" in read(name, ReadOptions(labels=labels)).warnings[0]
    np.save("rows.npy", ["b", "a"])
    assert "rows.npy: is no UTF-8 text" in refusal(name, labels={"i": "rows.npy"})


def test_what_surrounds_a_square_matrix_is_no_part_of_it(text, full, refusal):
    assert full(text(",a,,b\na,1,,2\nb,2,,4\n,,,\nSource: us,,,\n")).tolist() == [[1, 2], [2, 4]]
    assert "'All'" in refusal(text("n,a,b,All\na,1,2,3\nb,2,4,6\nAll,3,6,9\n"))


@pytest.mark.parametrize("block", [2**18, 200])
def test_a_column_that_begins_late_is_no_margin(text, full, monkeypatch, block):
    monkeypatch.setattr(table_cells, "BLOCK_CHARACTERS", block)
    entries = full(text(",1.5,2.5,,\n" * 250 + "1,2,3,4,\n"))
    assert_array_equal(entries[-2:], [[np.nan, 1.5, 2.5, np.nan], [1, 2, 3, 4]])


def test_identifiers_and_totals_are_pointed_out(text, refusal):
    name = text("id,x,y\n" + "".join(f"{100 + n},{n % 2}.5,1\n" for n in range(6)))
    assert "--layout framed" in read(name, ReadOptions(layout="matrix")).warnings[0]
    assert not read(name, ReadOptions(layout="matrix", columns="2-")).warnings
    numbered = f"id,{HEADER}\n" + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS))
    assert "column 'id' has another label in every row" in refusal(text(numbered))
    ring = "from,to,day,n\n" + "".join(f"{n},{(n + 1) % 6},1,1\n" for n in range(6))
    assert read(text(ring), ReadOptions(mirror=True)).entries.shape == (6, 6, 1)
    assert "'Total'" in read(text(CLEAN + "Total,Total,9,7\n")).warnings[0]


def test_a_frequency_before_measured_values_is_a_mode(text, full):
    name = text("freq,site,power\n8,Fz,.1\n8,Pz,.2\n10,Fz,.3\n10,Pz,.4\n")
    assert full(name).tolist() == [[0.1, 0.2], [0.3, 0.4]]


def test_a_spool_is_closed_before_python_takes_its_modules_apart(monkeypatch):
    at_exit = []
    monkeypatch.setattr("atexit.register", at_exit.append)
    spool = Pipe(io.BytesIO(CLEAN.encode())).spool
    at_exit[-1]()
    assert not Path(spool.name).exists()


@pytest.mark.parametrize("number", ["2.0D+02", "2,5"])
def test_matrix_market_numbers_are_not_cut_short(text, full, refusal, number):
    start = "%%MatrixMarket matrix coordinate real general\n% 3D, 2d1\n2 2 1\n1 1 "
    assert number in refusal(text(f"{start}{number}\n", "a.mtx"))
    assert full(text(f"{start}2.5D+00\n", "a.mtx"))[0, 0] == 2.5
