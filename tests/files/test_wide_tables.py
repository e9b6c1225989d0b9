"""Tensors as pandas, R and networkx write them in a table."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli.files.reading import read
from sopd_cli.files.sources import ReadOptions

STACK = np.random.default_rng(0).random((2, 3, 3))


def wide(header, subjects=("s1", "s2"), regions="abc"):
    rows = [[subjects[k], regions[i], *map(str, STACK[k, i])] for k, i in np.ndindex(2, 3)]
    return "\n".join([header, *map(",".join, rows)])


@pytest.mark.parametrize(
    ("content", "symmetry"),
    [
        (wide("subject,region,a,b,c"), None),
        (wide("SUBJECT,REGION,A,B,C"), None),
        (wide("subject,,x,y,z"), None),
        (wide(",,a,b,c"), None),
        (wide(",,a,b,c", "01"), "kii"),
        (wide(",,0,1,2", "01", "012"), None),
        (wide("subject,row,0,1,2", "01", "012"), None),
        (wide("Var1,Var2,x,y,z"), "ijk"),
    ],
)
def test_columns_of_values_are_a_last_mode(text, content, symmetry):
    data = read(text(content), ReadOptions(symmetry=symmetry))
    assert_array_equal(data.entries, STACK)
    assert data.labels[2] == content.partition("\n")[0].split(",")[2:]


def test_further_columns_do_not_become_a_mode_unasked(text, refusal):
    assert "--symmetry" in refusal(text(wide("from,to,x,y,z")))
    assert read(text(wide(",,x,y,z")), ReadOptions(columns="1-4")).entries.shape == (2, 3, 6)
    events = "from,to,day,hour,n\n" + "".join(f"a{n},b{n},{n},3,1\n" for n in range(9))
    assert "4 modes" in refusal(text(events), symmetry="ijk")


def test_a_melted_list_has_its_mode_after_the_values(text, full):
    rows = [f"r{i},c{j},{STACK[k, i, j]},{k + 1}" for k, i, j in np.ndindex(STACK.shape)]
    entries = full(text("\n".join(["Var1,Var2,value,L1", *rows])))
    assert_array_equal(entries, np.moveaxis(STACK, 0, -1))


@pytest.mark.parametrize("header", [",a.s1,b.s1,a.s2,b.s2", ",a,a,b,b\n,s1,s2,s1,s2"])
def test_matrices_side_by_side_are_pointed_out(text, header):
    assert "side by side" in read(text(header + "\na,1,.5,1,.7\nb,.5,1,.7,1\n")).warnings[0]


def test_networkxs_dictionaries_are_no_labels(text, refusal):
    name = text("a b {}\nb c {}\na c {}\n")
    assert "networkx" in refusal(name, mirror=True, count_rows=True)
