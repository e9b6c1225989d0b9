"""Tucker decomposition to a target error, against pyttb and TensorLy."""

from contextlib import suppress
from functools import partial

import numpy as np

import sopd_cli
from benchmarks.harness import Skipped, reference_cases, shared_data
from benchmarks.race import Race, race_suite
from benchmarks.tucker_cases import image, plant, refined_error, result_error, tucker_peers

NOISE = 0.1
PLANTED = [
    ((300, 300, 300), (20, 20, 20)),
    ((30, 30, 30), (5, 5, 5)),
    ((2000, 100, 50), (10, 10, 10)),
    ((40, 40, 40, 40), (8, 8, 8, 8)),
    ((64, 500, 120), (6, 30, 12)),
    ((12, 14, 16, 18, 20), (3, 3, 4, 4, 5)),
]


def cases() -> dict:
    named = {
        f"{'×'.join(map(str, shape))} rank {','.join(map(str, ranks))}": {
            "shape": shape,
            "rank": ranks,
        }
        for shape, ranks in PLANTED
    }
    named["300×400×3 image, rank 25,25,3"] = {"image": (300, 400), "rank": (25, 25, 3)}
    with suppress(Skipped):
        named |= {
            name: case for name, case in reference_cases().items() if case["model"] == "tucker"
        }
    return named


def prepare(case: dict) -> Race:
    if "file" in case:
        tensor, target = np.load(shared_data() / case["file"]).astype(float), case["target"]
    elif "image" in case:
        tensor = image(*case["image"])
        target = 1.0001 * sopd_cli.tucker(tensor, rank=case["rank"], starts=16).relative_error
    else:
        tensor, factors = plant(case["shape"], case["rank"], NOISE)
        target = 1.0001 * refined_error(tensor, factors)
    return Race(
        target,
        ours=partial(sopd_cli.tucker, tensor, rank=case["rank"]),
        error=lambda result: result_error(tensor, result),
        peers=lambda: tucker_peers(tensor, case["rank"]),
        aims=True,
    )


SUITE = race_suite(cases(), prepare)
