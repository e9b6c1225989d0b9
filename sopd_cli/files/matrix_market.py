"""Matrix Market files, which look like a list of entries but begin with a line of sizes."""

import re
from pathlib import Path

from sopd_cli.files.container import FLOAT, Variable
from sopd_cli.files.coordinates import from_scipy
from sopd_cli.files.sources import ReadOptions
from sopd_cli.tensors.data import Data

BANNER = re.compile("%%?MatrixMarket", re.IGNORECASE)  # some collections have one percent sign


def market_variable(path: Path, options: ReadOptions) -> Variable:
    from scipy.io import mminfo, mmread

    def load() -> Data:
        matrix = mmread(path, spmatrix=False)
        return Data(matrix) if layout == "array" else from_scipy(matrix, options).load()

    rows, columns, count, layout, field, _ = mminfo(path)
    if field == "complex":
        return Variable.dense((rows, columns), complex, load)
    if layout == "array":
        return Variable.dense((rows, columns), FLOAT, load)
    return Variable.sparse((rows, columns), count, load)
