from pathlib import Path

import numpy as np
import pytest

import sopd_cli

RECIPE = "generate -s iik --shape 5,5,4 -r 2"


def test_the_truth_explains_the_tensor_up_to_its_noise(sopd):
    assert sopd(f"{RECIPE} --noise 0.1 --weights signed -o a.npy --truth truth.h5").exit_code == 0
    model = sopd_cli.load("truth.h5").to_tensor()
    assert np.linalg.norm(np.load("a.npy") - model) / np.linalg.norm(model) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "options",
    ["-o a.npy", "-o b.npy --truth a.npy", "-o b.h5 --truth b.h5", "-o b.png", "--shape 5,4,4"],
)
def test_a_refusal_leaves_no_new_file(sopd, options):
    sopd(f"{RECIPE} -o a.npy")
    assert sopd(f"{RECIPE} {options}").exit_code == 2
    assert list(Path().iterdir()) == [Path("a.npy")]
