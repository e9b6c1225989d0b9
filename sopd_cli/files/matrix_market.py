"""Matrix Market files, which look like a list of entries but begin with a line of sizes."""

import re
from pathlib import Path

from sopd_cli.errors import SopdError
from sopd_cli.files.container import FLOAT, Variable, shown
from sopd_cli.files.coordinates import from_scipy
from sopd_cli.files.sources import ReadOptions
from sopd_cli.files.table_cells import text_blocks
from sopd_cli.tensors.data import Data

BANNER = re.compile("%%?MatrixMarket", re.IGNORECASE)  # some collections have one percent sign
_CUT_SHORT = re.compile(r"^[^%\n]*(,|[dD][-+]?0*[1-9]).*", re.MULTILINE)


def market_variable(path: Path, options: ReadOptions) -> Variable:
    from scipy.io import mminfo, mmread

    def load() -> Data:
        _require_plain_numbers(path)
        matrix = mmread(path, spmatrix=False)
        return Data(matrix) if layout == "array" else from_scipy(matrix, options).load()

    rows, columns, count, layout, field, _ = mminfo(path)
    if field == "complex":
        return Variable.dense((rows, columns), complex, load)
    if layout == "array":
        return Variable.dense((rows, columns), FLOAT, load)
    return Variable.sparse((rows, columns), count, load)


def _require_plain_numbers(path: Path) -> None:
    """SciPy stops at a comma or at Fortran's exponent, and reads both 2,5 and 2D+02 as 2."""
    for _, text in text_blocks(path, 1):
        if any(sign in text for sign in ",dD") and (line := _CUT_SHORT.search(text)):
            raise SopdError(
                f"has the entry {shown(line[0])}; write decimal points, and E before exponents"
            )
