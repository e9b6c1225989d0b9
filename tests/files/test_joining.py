from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli.batch.joining import read_joined
from sopd_cli.errors import SopdError
from sopd_cli.files.sources import ReadOptions, Source

SCAN = ";240;245\n300,5;1,5;2,5\n304,5;3,5;4,5\n"


def joined(*tables, **options):
    names = [f"{n}.csv" for n in range(len(tables))]
    for name, table in zip(names, tables, strict=True):
        Path(name).write_text(table)
    return read_joined([*map(Source.parse, names)], names, ReadOptions(**options))


def test_what_a_matrix_lacks_is_a_gap():
    data = joined(SCAN, SCAN.replace("304,5", "308,5"))
    assert_array_equal(data.entries[:, 0], [[1.5, 1.5], [3.5, np.nan], [np.nan, 3.5]])
    assert "'308,5' is from 0.csv" in data.warnings[0]


def test_numbers_are_matched_by_value():
    data = joined(SCAN, ",245.0,240.0\n300.50,2.5,1.5\n304.50,4.5,3.5\n")
    assert_array_equal(data.entries[..., 0], data.entries[..., 1])
    assert data.labels[1] == ["240", "245"] and not data.warnings


def test_a_matrix_with_labels_of_its_own_is_matched_only_by_place(text):
    drifted = SCAN.replace("300,5", "300,6").replace("304,5", "304,6")
    with pytest.raises(SopdError, match=r"2\.csv shares no label of mode 1"):
        joined(SCAN, SCAN, drifted)
    assert joined(SCAN, drifted, labels={"i": text("300\n304", "nm.txt")}).entries.size == 8


def test_items_that_only_look_like_one_number_are_pointed_out():
    data = joined(",x,y\n1.1,.5,.25\n1.2,.75,.5\n", ",x,y\n1.10,.5,.25\n1.2,.75,.5\n")
    assert "'1.10' was taken for '1.1'" in data.warnings[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_layer_in_which_no_sender_receives_keeps_the_actors_together(order):
    layers = "from,to,count\nann,bo,1\nbo,ann,2\n", "from,to,count\ncy,ann,3\ncy,di,4\n"
    data = joined(*layers[::order])
    names = data.labels[0]
    assert names == data.labels[1] and sorted(names) == ["ann", "bo", "cy", "di"]
    assert data.entries[names.index("cy"), names.index("di")].sum() == 4


def test_a_label_that_only_heads_a_column_is_a_row_of_gaps():
    data = joined(",b,a\na,.5,1\nb,1,.5\n", ",a,c\na,1,.25\nb,.5,.75\n")
    assert data.labels[0] == ["a", "b", "c"] and np.isnan(data.entries[2]).all()
