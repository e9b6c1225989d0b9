"""What the diagnostics add to a fit, and how closely two of their figures agree with TLViz's."""

from functools import partial

import numpy as np
from tlviz.factor_tools import factor_match_score
from tlviz.model_evaluation import core_consistency

import sopd_cli
from benchmarks.harness import Row, Suite, format_seconds, median_seconds, shared_data
from sopd_cli.analysis.residuals import add_cheap_slice_errors, slice_errors
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.problem import prepare
from sopd_cli.tensors.data import Data


def planted(spec: str, shape: tuple[int, ...], rank: int, noise: float):
    return sopd_cli.generate(spec, shape, rank, noise=noise, weights="signed")[0], rank


def real(name: str, rank: int):
    return np.load(shared_data() / f"{name}.npy").astype(float), rank


def as_cp_tensor(result):
    """TLViz takes no negative weights, so their signs go into the first mode."""
    first, *others = (result.factors[letter] for letter in result.symmetry)
    return np.abs(result.weights), [first * np.sign(result.weights), *others]


def measure(make) -> Row:
    tensor, rank = make()
    fit = partial(sopd_cli.decompose, tensor, rank=rank)
    result, problem = fit(), prepare(Data(tensor), CpSettings(rank=rank))
    # Taking turns with the fit, the diagnostics find the caches as cold as they do after one.
    whole, added = median_seconds(fit, lambda: add_cheap_slice_errors(result, problem), repeats=7)
    (later,) = median_seconds(lambda: sopd_cli.diagnose(result))
    other = sopd_cli.decompose(tensor, rank=rank, method="lbfgs", max_iterations=3)
    match = sopd_cli.compare(result, other)["factor_match_score"]
    consistency = sopd_cli.diagnose(result, tensor)["core_consistency"]
    return {
        "fit": whole - added,
        "added": added,
        "letters": "".join(slice_errors(result)),
        "later": later,
        "match": abs(match - factor_match_score(as_cp_tensor(result), as_cp_tensor(other))),
        "consistency": consistency
        and abs(consistency - core_consistency(as_cp_tensor(result), tensor)),
    }


def present(row: Row) -> Row:
    return {
        "case": row["case"],
        "fit": format_seconds(row["fit"]),
        "diagnostics add": f"{100 * row['added'] / row['fit']:.1f} %",
        "slices stored": row["letters"] or "none",
        "the rest, in `inspect`": format_seconds(row["later"]),
        "match score − TLViz's": f"{row['match']:.0e}",
        "consistency − TLViz's": "" if row["consistency"] is None else f"{row['consistency']:.0e}",
    }


CASES = {
    "iik 17×17×18, rank 17, exact": partial(planted, "iik", (17, 17, 18), 17, 0),
    "iik 8×8×10, rank 3, 5 % noise": partial(planted, "iik", (8, 8, 10), 3, 0.05),
    "iik 30×30×30, rank 5, 10 % noise": partial(planted, "iik", (30, 30, 30), 5, 0.1),
    "ijk 20×25×30, rank 2, 0.1 % noise": partial(planted, "ijk", (20, 25, 30), 2, 0.001),
    "ijk 40×50×60, rank 8, 20 % noise": partial(planted, "ijk", (40, 50, 60), 8, 0.2),
    "iiii 15⁴, rank 10, 5 % noise": partial(planted, "iiii", (15,) * 4, 10, 0.05),
    "iik 100×100×100, rank 10, 10 % noise": partial(planted, "iik", (100,) * 3, 10, 0.1),
    "iik 200×200×300, rank 20, 10 % noise": partial(planted, "iik", (200, 200, 300), 20, 0.1),
}
for name, rank in {"helm_scalar_products": 2, "amino": 3, "girls": 3, "erp_covariances": 8}.items():
    CASES[f"{name}, rank {rank}"] = partial(real, name, rank)
SUITE = Suite(CASES, measure, present)
