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


def test_rows_are_matched_by_label_in_any_order_and_spelling():
    first = replace(model(), labels={"i": ["240", "250", "260", "a", "b", "c"]})
    factors = first.factors | {"i": first.factors["i"][::-1]}
    second = replace(first, factors=factors, labels={"i": ["C", "b", "a", "260,0", "250.0", "240"]})
    assert sopd_cli.compare(first, second)["factor_match_score"] == pytest.approx(1)


def test_a_skipped_letter_takes_the_weights_with_it():
    first, second = model("ijk"), model("ijk", (6, 6, 9), seed=1)
    found = sopd_cli.compare(first, second, skip="k")
    flat = [
        replace(own, symmetry="ij", shape=(6, 6), weights=np.ones(4)) for own in (first, second)
    ]
    assert found["factor_match_score"] == pytest.approx(score_by_enumeration(*flat))
    assert found["score_without_weights"] == found["factor_match_score"]


def test_unlabelled_halves_of_one_size_get_a_hint(sopd):
    tensor = model(shape=(6, 6, 14), rank=2).to_tensor()
    np.save("a.npy", tensor[..., :7])
    np.save("b.npy", tensor[..., 7:])
    sopd("decompose a.npy b.npy -r 2 -j 1")
    assert "--skip k" in sopd("compare a.sopd.h5 b.sopd.h5").stderr
    (facts,) = sopd("compare a.sopd.h5 b.sopd.h5 --skip k").lines
    assert (facts["factor_match_score"], facts["warnings"]) == (pytest.approx(1), [])


def test_unlike_models_are_refused():
    with pytest.raises(SopdError, match="'k' has 7 and 8 rows; give --skip k"):
        sopd_cli.compare(model(), model(shape=(6, 6, 8)))
    with pytest.raises(SopdError, match="7 and 8 rows; fit both"):
        sopd_cli.compare(model(), model(shape=(5, 5, 8)))
    named = [replace(model(), labels={"k": list(names)}) for names in ("abcdefg", "bacdefh")]
    with pytest.raises(SopdError, match=r"'g' is only in the first.*--skip k"):
        sopd_cli.compare(*named)
    with pytest.raises(SopdError, match="give letters"):
        sopd_cli.compare(*named, skip=0)
    for letters in ("j", "i,k"):
        with pytest.raises(SopdError, match="factors are i, k"):
            sopd_cli.compare(*named, skip=letters)
    with pytest.raises(SopdError, match="Tucker"):
        sopd_cli.compare(sopd_cli.tucker(model().to_tensor(), rank=(2, 2, 2)), model())


def test_a_failed_dedicom_member_has_no_score(sopd):
    relations = np.random.default_rng(0).random((4, 4))
    np.save("stack.npy", [relations, np.nan * relations])
    sopd("dedicom stack.npy --each -r 2")
    (facts,) = sopd("compare stack.sopd.h5 stack.sopd.h5").lines
    assert facts["scores"] == [pytest.approx(1), None]
    assert facts["factor_match_score"] == pytest.approx(1)
