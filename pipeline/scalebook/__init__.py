"""Split first, learn features and a model, and keep them in a self-verifying Parquet file."""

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
    from scalebook.artifact.artifact import Artifact
    from scalebook.config import Config
    from scalebook.jobs.apply import drift, evaluate, predict, transform
    from scalebook.jobs.attach import attach
    from scalebook.jobs.audit import Store
    from scalebook.jobs.fit import fit
    from scalebook.jobs.importing import from_scaler, import_constants
    from scalebook.jobs.init import init
    from scalebook.jobs.inspecting import export, report, show
    from scalebook.jobs.run import demo, run
    from scalebook.store.archive import load

__all__ = [
    "Artifact",
    "Config",
    "ConfigError",
    "DataError",
    "DriftError",
    "InputOutputError",
    "IntegrityError",
    "ScalebookError",
    "Store",
    "attach",
    "demo",
    "drift",
    "evaluate",
    "export",
    "fit",
    "from_scaler",
    "import_constants",
    "init",
    "load",
    "predict",
    "report",
    "run",
    "show",
    "transform",
]

# Loaded on first use, so that `scalebook --help` does not wait for Polars.
_HOMES = {
    "Artifact": "artifact.artifact",
    "Config": "config",
    "Store": "jobs.audit",
    "attach": "jobs.attach",
    "demo": "jobs.run",
    "drift": "jobs.apply",
    "evaluate": "jobs.apply",
    "export": "jobs.inspecting",
    "fit": "jobs.fit",
    "from_scaler": "jobs.importing",
    "import_constants": "jobs.importing",
    "init": "jobs.init",
    "load": "store.archive",
    "predict": "jobs.apply",
    "report": "jobs.inspecting",
    "run": "jobs.run",
    "show": "jobs.inspecting",
    "transform": "jobs.apply",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalebook' has no attribute {name!r}")
    return getattr(import_module(f"scalebook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
