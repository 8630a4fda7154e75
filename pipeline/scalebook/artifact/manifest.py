"""The JSON in an artifact's footer. docs/artifact.md describes each field."""

from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, ConfigDict

from scalebook.config import Config

FORMAT_VERSION = 2
MISSING_LEVEL = "(missing)"
Link = Literal["identity", "log", "logit"]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Rows(Part):
    train: int
    validation: int
    production: int
    # Of the training rows, those that have weight 0 or, where the config allows it, no target.
    unused: int = 0


class SourceFile(Part):
    role: Literal["source", "validation", "production", "constants"]
    location: str
    sha256: str | None = None  # A frame has none.
    delta_version: int | None = None


class Category(Part):
    column: str
    levels: tuple[str, ...]
    reference: str
    counts: tuple[int, ...] = ()

    @property
    def dummies(self) -> tuple[str, ...]:
        return tuple(level for level in self.levels if level != self.reference)


class Dropped(Part):
    column: str
    value: float | str | None  # None: it was missing in every training row.


class Magnitudes(Part):
    """Of log|x|, over a sample's values that are not 0."""

    count: int
    mean: float
    deviation: float


class Distribution(Part):
    """One numeric feature in the training rows, without weights, since a batch may have none."""

    mean: float
    deviation: float
    edges: tuple[float, ...]
    counts: tuple[int, ...]  # of a sample, between the edges
    magnitudes: Magnitudes | None = None


class Training(Part):
    weight: float
    target_mean: float | None
    target_deviation: float | None  # with divisor n
    column_order: tuple[str, ...]  # of the features' columns in the first training file
    distributions: tuple[Distribution, ...]


class Curve(Part):
    folds: int
    scheme: Literal["key", "row", "time", "column"]
    penalty: tuple[float, ...]
    mse: tuple[float, ...]
    se: tuple[float, ...]
    path: tuple[tuple[float, ...], ...]  # standardized slopes on all training rows, per penalty
    best: float
    at_edge: Literal["largest", "smallest"] | None


class Fitted(Part):
    origin: Literal["solved", "attached"]
    intercept: float
    original_intercept: float
    conversion_error: float
    link: Link = "identity"
    offset: str | None = None
    penalty: float | None = None
    l1_ratio: float | None = None
    kkt_residual: float | None = None
    unique: bool = True
    cv: Curve | None = None


class Manifest(Part):
    format_version: int = FORMAT_VERSION
    origin: Literal["fitted", "imported"] = "fitted"
    config: Config
    rows: Rows | None  # Imported constants have no rows and no training summary.
    training: Training | None
    categories: tuple[Category, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    sources: tuple[SourceFile, ...] = ()
    model: Fitted | None = None
    parent: str | None = None
    libraries: dict[str, str] = {}


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("scalebook", "polars", "pyarrow", "numpy", "pandera")}
