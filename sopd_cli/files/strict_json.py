"""JSON that every parser accepts."""

import json
from operator import methodcaller
from typing import Any

_plain = methodcaller("tolist")


def strict_json(value: Any) -> str:
    """NumPy's values go as Python's, and NaN and Inf as null."""
    try:
        return json.dumps(value, allow_nan=False, default=_plain)
    except ValueError:
        loose = json.dumps(value, default=_plain)
        return json.dumps(json.loads(loose, parse_constant=lambda _: None))
