"""Fill values and packing, as netCDF's attribute conventions define them.

A stored value is missing if it equals `_FillValue` or a `missing_value`, or lies outside the valid
range. The others stand for stored · `scale_factor` + `add_offset`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sopd_cli.algebra.arrays import Array

BLOCK_ENTRIES = 2**18

# What netCDF leaves in unwritten entries where a variable names no fill value. Bytes have none.
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


class Packing:
    def __init__(self, attributes: Mapping[str, Any], stored: np.dtype[Any], fill: Any) -> None:
        """`fill` marks a gap where the attributes give no `_FillValue`. It may be None."""
        self.stored = self.meant = stored
        if stored.kind == "i" and text_attribute(attributes, "_Unsigned").lower() == "true":
            self.meant = np.dtype(stored.str.replace("i", "u"))
        self.gaps = self._like_entries(attributes.get("_FillValue", fill))
        self.gaps += self._like_entries(attributes.get("missing_value"))
        valid_range = self._like_entries(attributes.get("valid_range"))
        self.lowest = valid_range[:1] or self._like_entries(attributes.get("valid_min"))
        self.highest = valid_range[1:] or self._like_entries(attributes.get("valid_max"))
        self.scale = _numbers(attributes.get("scale_factor"))
        self.offset = _numbers(attributes.get("add_offset"))
        has_float_range = any(isinstance(end, np.floating) for end in self.lowest + self.highest)
        if has_float_range and self.scale and stored.kind != "f":
            self.lowest = self.highest = []  # they are in unpacked units, as in NCEP's reanalyses
        self.is_plain = not (self.gaps or self.lowest or self.highest or self.scale or self.offset)
        if self.is_plain or (stored.kind == "f" and not self.scale + self.offset):
            self.dtype = self.meant
        else:
            self.dtype = np.result_type(stored, *self.scale, *self.offset, "f4")

    def unpack(self, stored: Array) -> Array:
        """The values meant, with NaN for gaps. Where the type allows, this works in place."""
        stored = stored.view(self.meant)
        if self.is_plain:
            return stored
        values = stored if self.dtype == stored.dtype else np.empty(stored.shape, self.dtype)
        for start in range(0, stored.size, BLOCK_ENTRIES):
            block = slice(start, start + BLOCK_ENTRIES)
            self._unpack_block(stored.reshape(-1)[block], values.reshape(-1)[block])
        return values

    def _unpack_block(self, stored: Array, values: Array) -> None:
        tests = [stored == gap for gap in self.gaps]
        tests += [stored < bound for bound in self.lowest]
        tests += [stored > bound for bound in self.highest]
        values[...] = stored
        for missing in tests:
            values[missing] = np.nan
        if self.scale:
            values *= self.scale[0]
        if self.offset:
            values += self.offset[0]

    def _like_entries(self, attribute: Any) -> list[Any]:
        """An attribute's numbers as the entries hold them: 1e20 differs in single precision."""
        numbers = [number for number in _numbers(attribute) if not np.isnan(number)]
        if self.stored.kind == "f":
            with np.errstate(over="ignore"):
                return [self.stored.type(number) for number in numbers]
        if self.meant != self.stored:
            return [int(number) % 256**self.stored.itemsize for number in numbers]
        return numbers


def default_fill(dtype: np.dtype[Any]) -> Any:
    fill = DEFAULT_FILLS.get(dtype.str[1:])
    return None if fill is None else dtype.type(fill)


def text_attribute(attributes: Mapping[str, Any], name: str) -> str:
    """An attribute as text. R, Julia and MATLAB write bytes, and R puts them in an array."""
    values = np.ravel(attributes.get(name, "")).tolist()
    value = values[0] if values else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _numbers(attribute: Any) -> list[Any]:
    values = np.ravel(attribute)
    return list(values) if values.dtype.kind in "iuf" else []
