from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

import sopd_cli
from sopd_cli import SopdError


def model(spec="iik", shape=(6, 6, 7), rank=4, **options):
    return sopd_cli.generate(spec, shape, rank, **options)[1]


def score_by_enumeration(first, second):
    def pair(a, b):
        modes = zip(first.symmetry, second.symmetry, strict=True)
        cosines = [first.factors[p][:, a] @ second.factors[q][:, b] for p, q in modes]
        small, large = sorted([abs(first.weights[a]), abs(second.weights[b])])
        return abs(np.prod(cosines)) * small / large

    orders = permutations(range(second.rank), first.rank)
    return max(np.mean([pair(a, b) for a, b in enumerate(order)]) for order in orders)


@pytest.mark.parametrize("seed", range(6))
def test_the_score_is_that_of_the_best_pairing(seed):
    first, second = model(seed=seed), model("ijk", rank=4 + seed % 2, seed=seed + 50)
    found = sopd_cli.compare(first, second)
    assert found["factor_match_score"] == pytest.approx(score_by_enumeration(first, second), 1e-12)
    assert len(found["unmatched_second"]) == seed % 2
    assert sopd_cli.compare(second, first)["factor_match_score"] == pytest.approx(
        found["factor_match_score"]
    )


def test_order_sign_and_scale_do_not_count():
    first, order, scales = model(), [2, 0, 3, 1], np.array([-2, 3, 0.5, -1])
    factors = {"i": first.factors["i"][:, order] * scales, "k": -first.factors["k"][:, order]}
    second = replace(first, factors=factors, weights=first.weights[order] / scales**2)
    found = sopd_cli.compare(first, second)
    assert found["factor_match_score"] == pytest.approx(1)
    assert [pair["second"] for pair in found["pairs"]] == [2, 4, 1, 3]


def test_weights_count_in_one_score_only():
    first = model()
    found = sopd_cli.compare(first, replace(first, weights=4 * first.weights))
    assert found["score_without_weights"] == pytest.approx(1)
    assert found["factor_match_score"] == pytest.approx(0.25)


def test_rows_that_were_never_observed_are_left_out():
    first = model()
    holed = first.factors["k"].copy()
    holed[2] = np.nan
    second = replace(first, factors=first.factors | {"k": holed})
    assert sopd_cli.compare(first, second)["factor_match_score"] == pytest.approx(1)


def test_stacks_are_compared_member_by_member():
    stack, truth = sopd_cli.generate("iik", (5, 5, 6), 2, count=4)
    stack[1] = np.inf
    found = sopd_cli.compare(sopd_cli.decompose(stack, rank=2, each=True), truth)
    np.testing.assert_allclose(found["scores"], [1, np.nan, 1, 1])


def test_unlike_models_are_refused():
    with pytest.raises(SopdError, match="6×6×7 and 6×6×8"):
        sopd_cli.compare(model(), model(shape=(6, 6, 8)))
    named = [replace(model(), labels={"i": list(names)}) for names in ("abcdef", "bacdef")]
    with pytest.raises(SopdError, match="different labels"):
        sopd_cli.compare(*named)
    with pytest.raises(SopdError, match="Tucker"):
        sopd_cli.compare(sopd_cli.tucker(model().to_tensor(), rank=(2, 2, 2)), model())


def test_a_failed_dedicom_member_has_no_score(sopd):
    relations = np.random.default_rng(0).random((4, 4))
    np.save("stack.npy", [relations, np.nan * relations])
    sopd("dedicom stack.npy --each -r 2")
    (facts,) = sopd("compare stack.sopd.h5 stack.sopd.h5").lines
    assert facts["scores"] == [pytest.approx(1), None]
    assert facts["factor_match_score"] == pytest.approx(1)
