"""Split first, learn scaling constants, and keep them in a self-verifying Parquet file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scalebook.errors import (
    ConfigError,
    DataError,
    DriftError,
    InputOutputError,
    IntegrityError,
    ScalebookError,
)

if TYPE_CHECKING:
    from scalebook.api import Artifact, load
    from scalebook.config import Config
    from scalebook.jobs.fitting import fit
    from scalebook.jobs.importing import from_scaler
    from scalebook.jobs.run import run

__all__ = [
    "Artifact",
    "Config",
    "ConfigError",
    "DataError",
    "DriftError",
    "InputOutputError",
    "IntegrityError",
    "ScalebookError",
    "fit",
    "from_scaler",
    "load",
    "run",
]

# Loaded on first use, so that `scalebook --help` does not wait for Polars.
_HOMES = {
    "Artifact": "api",
    "load": "api",
    "Config": "config",
    "fit": "jobs.fitting",
    "from_scaler": "jobs.importing",
    "run": "jobs.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalebook' has no attribute {name!r}")
    return getattr(import_module(f"scalebook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
