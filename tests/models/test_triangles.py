import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.triangles import COMPLETED, HALVED, with_whole_matrices
from sopd_cli.tensors.data import Data

WHOLE = sopd_cli.generate("iik", (6, 6, 5), 2, noise=0.05)[0]
IS_LOWER = np.tri(6, dtype=bool)[..., None]
LOWER = WHOLE * IS_LOWER
MIXED = np.dstack([LOWER[..., :2], LOWER[..., 2:4].swapaxes(0, 1), WHOLE[..., 4]])
NOISY = np.dstack([LOWER[..., :4], WHOLE[..., 4] + 1e-3 * (LOWER[..., 4] - LOWER[..., 4].T)])
GAPPED = np.where(IS_LOWER, WHOLE, np.nan)
BRIEF = {"rank": 2, "symmetry": "iik", "starts": 1}


@pytest.mark.parametrize(
    "given", [LOWER, MIXED, GAPPED, NOISY, *map(coo_array, (LOWER, MIXED, NOISY))]
)
def test_symmetrize_completes_a_triangle(given):
    result = sopd_cli.decompose(given, symmetrize=True, **BRIEF)
    expected = sopd_cli.decompose(WHOLE, **BRIEF)
    np.testing.assert_allclose(result.weights, expected.weights, 1e-3)
    assert result.norm == pytest.approx(expected.norm)
    assert "worst_slices" in sopd_cli.diagnose(result, given)


def test_without_it_the_data_stays_and_a_message_names_the_remedy():
    with pytest.raises(SopdError, match=r"one triangle only.*add --symmetrize"):
        sopd_cli.decompose(LOWER, **BRIEF)
    for given, spec, remedy in (GAPPED, "iik", "Add --symmetrize"), (LOWER, None, "iik --symm"):
        result = sopd_cli.decompose(given, rank=1, symmetry=spec, starts=1)
        assert result.norm == pytest.approx(np.linalg.norm(LOWER))
        assert remedy in result.warnings[0]
        sopd_cli.diagnose(result, given)


def test_a_triangular_layer_among_directed_ones_is_averaged_like_them():
    directed = LOWER.copy()
    directed[0, 5, 0] = 9
    settings = CpSettings(each=True, **BRIEF)
    found = with_whole_matrices(Data(np.stack([directed, LOWER])), settings).entries
    np.testing.assert_allclose(found, [directed, WHOLE])


def test_directed_data_is_left_for_averaging_in_a_list_too():
    directed = LOWER.copy()
    directed[0, 5, 0] = 9
    data = Data(coo_array(directed))
    assert with_whole_matrices(data, CpSettings(**BRIEF)) is data


@pytest.mark.parametrize("form", [np.asarray, coo_array])
@pytest.mark.parametrize(
    ("spec", "chains"),
    [
        ("iii", [(0, 1, 2)]),
        ("iii", [(1, 0, 2)]),
        ("iii", [(2, 1)]),
        ("ikii", [(3, 2, 0)]),
        ("iiii", [(2, 0, 3, 1)]),
        ("iijj", [(0, 1), (3, 2)]),
    ],
)
def test_entries_saved_only_for_sorted_indices_are_completed(spec, chains, form):
    whole = sopd_cli.generate(spec, (5,) * len(spec), 2)[0]
    indices = np.indices(whole.shape)
    is_saved = np.all([(np.diff(indices[[*own]], axis=0) >= 0).all(axis=0) for own in chains], 0)
    data = with_whole_matrices(Data(form(whole * is_saved)), CpSettings(rank=1, symmetry=spec))
    np.testing.assert_allclose(data.expanded() if data.is_sparse else data.entries, whole)
    assert data.warnings == [COMPLETED]


@pytest.mark.parametrize("first", [0, 1])
def test_a_streamed_triangle_is_refused_wherever_it_starts(tmp_path, first):
    tensor = sopd_cli.generate("iik", (110, 110, 90), 2)[0]
    tensor[..., first:] *= np.tri(110)[..., None]
    np.save(path := tmp_path / "a.npy", tensor)
    options = BRIEF | {"symmetrize": True, "max_memory": 12_000_000}
    with pytest.raises(SopdError, match=r"streamed.*one triangle only.*save whole matrices"):
        sopd_cli.decompose(path, **options)
    tensor[..., -1] = np.random.default_rng(0).random((110, 110))
    np.save(path, tensor)
    assert sopd_cli.decompose(path, **options).norm == pytest.approx(np.linalg.norm(tensor))


def test_a_list_of_pairs_in_any_order_is_averaged_with_a_warning(tmp_path):
    (path := tmp_path / "a.tns").write_text("1 2 1 4\n3 2 1 5\n1 3 1 6\n")
    options = {"rank": 1, "symmetry": "iik", "symmetrize": True}
    assert HALVED in sopd_cli.decompose(path, **options).warnings
    path.write_text("1 2 1 4\n3 2 1 5\n1 3 1 6\n2 1 1 1\n")
    assert HALVED not in sopd_cli.decompose(path, **options).warnings


@pytest.mark.parametrize("form", [np.asarray, coo_array])
def test_a_mask_marks_a_triangle_as_nan_does(form):
    observed = np.broadcast_to(IS_LOWER, WHOLE.shape)
    given = form(np.where(observed, WHOLE, -999))
    result = sopd_cli.decompose(given, observed=observed, symmetrize=True, **BRIEF)
    assert result.norm == pytest.approx(np.linalg.norm(WHOLE))
