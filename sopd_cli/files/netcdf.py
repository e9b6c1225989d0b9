"""Classic netCDF, which unlike netCDF-4 is not HDF5."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from sopd_cli.files.container import Container, Variable
from sopd_cli.files.labels import coordinate_labels
from sopd_cli.files.packing import Packing, default_fill
from sopd_cli.files.sources import ReadOptions
from sopd_cli.tensors.data import Data


class ClassicFile(Container):
    """SciPy maps the file. No view of it may outlive `close`, so each is fetched by name."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.file = netcdf_file(path, mmap=True)

    def names(self) -> list[str]:
        return list(self.file.variables)

    def variable(self, name: str) -> Variable | None:
        if name not in self.file.variables:
            return None
        stored = self.file.variables[name]
        dtype = stored.data.dtype.newbyteorder("=")
        packing = Packing(stored._attributes, dtype, default_fill(dtype))

        def load() -> Data:
            return Data(packing.unpack(self._copy(name)), labels=self._labels(name))

        return Variable.dense(stored.shape, packing.dtype, load)

    def close(self) -> None:
        self.file.close()

    def _copy(self, name: str) -> Any:
        mapped = self.file.variables[name].data
        return np.array(mapped, mapped.dtype.newbyteorder("="), order="C")

    def _labels(self, name: str) -> dict[int, list[str]]:
        """A variable that is named after a dimension holds its coordinates, or rows of letters."""
        labels = {}
        for mode, dimension in enumerate(self.file.variables[name].dimensions):
            scale = self.file.variables.get(dimension)
            if scale is None or scale.dimensions[:1] != (dimension,):
                continue
            coordinates = self._copy(dimension)
            if coordinates.ndim == 1 or (coordinates.ndim == 2 and coordinates.dtype == "S1"):
                labels[mode] = coordinate_labels(coordinates, scale._attributes)
        return labels
