"""netCDF's times, which are counted from a date that the attribute `units` names."""

import re

import numpy as np

from sopd_cli.algebra.arrays import Array

_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1.0}
_SECONDS |= {"millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9}
_UNITS = re.compile(
    rf"({'|'.join(_SECONDS)})s? since (\d{{4}})-(\d+)-(\d+)(?:[ T](\d+):?(\d*):?([\d.]*))?"
)
_GREGORIAN = ("", "standard", "gregorian", "proleptic_gregorian")


def date_labels(counts: Array, units: str, calendar: str) -> list[str]:
    """ISO dates or, in a calendar that NumPy lacks, each count with its units."""
    found = _UNITS.match(units)
    if not found or calendar.lower() not in _GREGORIAN or found[2] < "1583":  # or it may be Julian
        return [f"{count} {units}" for count in counts]
    year, month, day, hour, minute, second = (part or "0" for part in found.groups()[1:])
    start = np.datetime64(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute:0>2}")
    step = _SECONDS[found[1]]
    # A fraction of a day or an hour seldom gives its whole seconds exactly.
    seconds = np.round(counts.astype(float) * step, 0 if step > 1 else 6) + float(second)
    dates = start + np.rint(1e6 * seconds).astype("m8[us]")
    return np.datetime_as_string(dates, unit="auto").tolist()
