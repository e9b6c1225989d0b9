import click
import pytest

from sopd_cli.cli.types import BYTES, DURATION, LETTERS, RANK, SIZES, merge_ranks


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (BYTES, "8G", 8 * 2**30),
        (BYTES, "1.5 gb", 1_500_000_000),
        (BYTES, "512MiB", 2**29),
        (DURATION, "90", 90),
        (DURATION, "1h30m", 5400),
        (DURATION, "0.5s", 0.5),
        (DURATION, "10:00", 600),
        (DURATION, "1-02:00:03", 93603),
        (SIZES, "17x17x18", (17, 17, 18)),
        (RANK, "2-4", (2, 3, 4)),
    ],
)
def test_values_as_people_type_them(kind, text, value):
    assert kind(text) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (BYTES, "8"),
        (BYTES, "lots"),
        (DURATION, ""),
        (DURATION, "0"),
        (RANK, "1-999999999999"),
        (LETTERS, "--force"),
        (LETTERS, "a.npy"),
    ],
)
def test_wrong_values_get_an_example(kind, text):
    with pytest.raises(click.BadParameter, match="such as"):
        kind(text)


def test_repeated_ranks_form_a_list():
    assert merge_ranks(None, None, (8, (1, 2), 2)) == (1, 2, 8)
    assert merge_ranks(None, None, (8,)) == 8
