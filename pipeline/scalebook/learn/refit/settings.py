"""A digest of all that a part's answers depend on, but for the part itself."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from scalebook.config import Config
from scalebook.files import digest

# Every other key counts, so a key that is added to the config is safe until it is listed here.
_IRRELEVANT: dict[str, Any] = {
    "name": True,
    "store": True,
    "output": True,
    "drift": True,
    # Each answer's key has the part of `where` that its own rows were tested by.
    "data": {"source", "validation", "production", "where"},
    "model": {"penalty", "l1_ratio", "grid", "unpenalised"},
    # These move as a window does. Each answer records how they cut its own rows.
    "split": {"validation_from", "production_from"},
}


def settings_digest(config: Config, *others: object) -> str:
    start = config.split.validation_from
    kind_of_time = type(start).__name__, bool(getattr(start, "tzinfo", None))
    relevant = config.model_dump(exclude=_IRRELEVANT)
    return digest.of_value([repr(relevant), kind_of_time, repr(others), _software()])


@cache
def _software() -> list[object]:
    """The code itself counts, since two checkouts may have one version number."""
    modules = sorted(Path(__file__).parents[2].rglob("*.py"))
    code = digest.of_bytes(b"".join(module.read_bytes() for module in modules))
    # BLAS rounds differently from one processor to the next.
    kernels = {str(pool.get("architecture")) for pool in threadpool_info() if pool["user_api"] == "blas"}
    return [code, sorted(kernels), *map(version, ("scalebook", "polars", "pyarrow", "numpy"))]
