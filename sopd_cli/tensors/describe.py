"""What `sopd inspect` says about a tensor."""

from typing import Any

import numpy as np

from sopd_cli.tensors.asymmetry import NEARLY_SYMMETRIC, Asymmetry
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.gaps import InfiniteDiagonal
from sopd_cli.tensors.incomplete import IncompleteTensor
from sopd_cli.tensors.multilinear_rank import multilinear_rank
from sopd_cli.tensors.opening import open_tensor


def describe(data: Data) -> dict[str, Any]:
    """Shape, dtype, gaps, norm, measured symmetry and multilinear rank, as JSON."""
    warnings = list(data.warnings)
    try:
        tensor = open_tensor(data)
    except InfiniteDiagonal as error:
        tensor = open_tensor(data, diagonals=(error.modes,))
        warnings.append(
            "The diagonal has infinite entries, so it counts as missing here. A fit needs "
            "--ignore-diagonal."
        )
    asymmetry = Asymmetry(tensor)
    exact, near = asymmetry.symmetry(), asymmetry.symmetry(NEARLY_SYMMETRIC)
    facts = {
        "shape": list(tensor.shape),
        "dtype": data.entries.dtype.name,
        "missing": tensor.size - tensor.observed_count,
        "norm": float(tensor.norms[0]) * float(tensor.units[0]),
        "symmetry": exact.spec,
        "near_symmetry": None if near is exact else near.spec,
        "asymmetry": float(asymmetry.of(near)[0]),
        "multilinear_rank": None,
        "warnings": warnings,
    }
    if isinstance(tensor, IncompleteTensor) and tensor.unpaired_modes(near):
        facts |= dict.fromkeys(("symmetry", "near_symmetry", "asymmetry"))  # no evidence either way
    if tensor.has_gaps or tensor.streamed:
        return facts
    precision = 30 * np.finfo(dtype).eps if (dtype := data.entries.dtype).kind == "f" else 0
    ranks, is_bound = multilinear_rank(tensor, exact, max(float(precision), 1e-12))
    facts["multilinear_rank"] = ranks
    if is_bound:
        facts["multilinear_rank_is_lower_bound"] = True
    return facts
