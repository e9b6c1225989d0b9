import numpy as np
import pytest
from scipy.sparse import coo_array

import sopd_cli
from sopd_cli import SopdError
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.triangles import HALVED, with_whole_matrices
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.stored import HeldArray

WHOLE = sopd_cli.generate("iik", (6, 6, 5), 2, noise=0.05)[0]
IS_LOWER = np.tri(6, dtype=bool)[..., None]
LOWER = WHOLE * IS_LOWER
MIXED = np.dstack([LOWER[..., :2], LOWER[..., 2:4].swapaxes(0, 1), WHOLE[..., 4]])
GAPPED = np.where(IS_LOWER, WHOLE, np.nan)
BRIEF = {"rank": 2, "symmetry": "iik", "starts": 1}


@pytest.mark.parametrize("given", [LOWER, MIXED, GAPPED, coo_array(LOWER)])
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


def test_a_streamed_triangle_is_warned_of():
    assert with_whole_matrices(Data(HeldArray(LOWER)), CpSettings(**BRIEF)).warnings == [HALVED]


def test_a_mask_marks_a_triangle_as_nan_does():
    observed = np.broadcast_to(IS_LOWER, WHOLE.shape)
    given = np.where(observed, WHOLE, -999)
    result = sopd_cli.decompose(given, observed=observed, symmetrize=True, **BRIEF)
    assert result.norm == pytest.approx(np.linalg.norm(WHOLE))
