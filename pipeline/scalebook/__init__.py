"""Split first, learn features and a model, and keep them in a self-verifying Parquet file."""

from importlib import import_module
from typing import TYPE_CHECKING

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
    from scalebook.jobs.apply import drift, evaluate, explain, predict, transform
    from scalebook.jobs.attach import attach
    from scalebook.jobs.audit import Store
    from scalebook.jobs.combine import combine
    from scalebook.jobs.explore import explore
    from scalebook.jobs.fit import demo, fit, run
    from scalebook.jobs.importing import from_scaler, import_constants
    from scalebook.jobs.init import init
    from scalebook.jobs.inspecting import export, report, show
    from scalebook.store.archive import load

    __version__: str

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
    "combine",
    "demo",
    "drift",
    "evaluate",
    "explain",
    "explore",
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
_MODULES = {
    "artifact.artifact": ("Artifact",),
    "config": ("Config",),
    "jobs.apply": ("drift", "evaluate", "explain", "predict", "transform"),
    "jobs.attach": ("attach",),
    "jobs.audit": ("Store",),
    "jobs.combine": ("combine",),
    "jobs.explore": ("explore",),
    "jobs.fit": ("demo", "fit", "run"),
    "jobs.importing": ("from_scaler", "import_constants"),
    "jobs.init": ("init",),
    "jobs.inspecting": ("export", "report", "show"),
    "store.archive": ("load",),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version("scalebook")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"scalebook.{module}"), name)
        raise AttributeError(f"module 'scalebook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
