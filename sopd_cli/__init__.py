"""Decomposition of symmetric and partially symmetric tensors.

Names load on first use, so a command can size the BLAS thread pool before NumPy starts it.
"""

from importlib import import_module
from typing import Any

from sopd_cli.version import VERSION as __version__

_HOMES = {
    "decompose": "api.decompose",
    "tucker": "api.tucker",
    "separate": "api.separate",
    "cumulant": "api.separate",
    "dedicom": "api.dedicom",
    "indscal": "api.indscal",
    "project": "api.project",
    "generate": "api.generate",
    "diagnose": "api.diagnose",
    "compare": "api.compare",
    "plot": "api.plot",
    "load": "files.results",
    "save": "files.results",
    "Monitor": "monitor",
    "Interrupted": "monitor",
    "Result": "models.result",
    "SopdError": "errors",
    "MemoryShortage": "errors",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sopd_cli' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"sopd_cli.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
