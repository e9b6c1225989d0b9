"""Matrices one below the other, as a loop of `numpy.savetxt` leaves them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sopd_cli.files.reading import read, read_matrix
from sopd_cli.files.sources import ReadOptions


def stacked(tensor, between="\n", separator=" "):
    matrices = np.moveaxis(tensor, -1, 0).tolist()
    blocks = ("".join(separator.join(map(str, row)) + "\n" for row in own) for own in matrices)
    return between.join(blocks)


def random(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize("size", [3, 4, 90])
@pytest.mark.parametrize("style", [("\n", " "), ("# New slice\n", " "), ("\n,,\n", ",")])
def test_square_blocks_are_a_stack(text, full, size, style):
    name = text(stacked(tensor := random(size, size, 2), *style))
    assert_array_equal(full(name), tensor)
    assert "--layout plain" in read(name).warnings[0]
    assert_array_equal(full(name, symmetry="iik"), tensor)
    assert_array_equal(full(name, symmetry="ii", each=True), np.moveaxis(tensor, -1, 0))
    assert full(name, layout="plain").shape == read_matrix(name).entries.shape == (2 * size, size)


def test_a_comment_that_passes_for_a_header_does_not_hide_the_stack(text, full):
    name = text("# Array shape: (2, 5, 5)\n" + stacked(tensor := random(5, 5, 2)))
    assert "2 blocks of 5×5" in read(name).warnings[0]
    assert_array_equal(full(name, symmetry="iik"), tensor)


def test_oblong_blocks_are_a_stack_only_on_request(text, full):
    name = text(stacked(tensor := random(3, 4, 5)))
    assert read(name).entries.shape == (15, 4) and "5 blocks of 3×4" in read(name).warnings[0]
    assert_array_equal(full(name, layout="matrix", symmetry="ijk"), tensor)
    assert not read(name, ReadOptions(symmetry="ij")).warnings


def test_blocks_of_counts_are_told_from_blocks_of_coordinates(text, full, refusal):
    counts = (9 * random(5, 5, 3)).astype(int)
    assert_array_equal(full(text(stacked(counts)), symmetry="ijk"), counts)
    assert "--layout matrix" in refusal(text(stacked(counts[:4, :4])), symmetry="ijk")
    rows = [f"{i} {j} {k} {counts[i, j, k]}\n" + "\n" * i * j for k, i, j in np.ndindex(3, 2, 2)]
    assert_array_equal(full(text("".join(rows)), symmetry="ijk"), counts[:2, :2])


@pytest.mark.parametrize(
    "content",
    [
        stacked(random(1, 3, 6)),
        stacked(random(3, 6, 2)),
        stacked(random(3, 3, 2)) + "\n.5 .25 .75\n",
        "a b c d e\n" + stacked(random(3, 5, 2)),
    ],
)
def test_empty_rows_in_an_ordinary_table_are_harmless(text, content):
    data, clean = read(text(content)), read(text(content.replace("\n\n", "\n")))
    assert_array_equal(data.entries, clean.entries)
    assert data.warnings == clean.warnings
