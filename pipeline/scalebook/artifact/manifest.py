"""The JSON in an artifact's footer. docs/artifact.md describes each field."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from scalebook.config import FamilyName
from scalebook.design.design import Derived, Factor, NumberInput, Response
from scalebook.design.families import Link
from scalebook.design.levels import LevelInput
from scalebook.design.nodes import Number

FORMAT_VERSION = 3


class ManifestRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class RowCounts(ManifestRecord):
    train: int
    validation: int
    production: int
    # Of the training rows, those that have weight 0 or, where the config allows it, no target.
    unused: int = 0
    # The rows that were read and failed data.where, if there is one.
    left_out: int | None = None

    @model_serializer(mode="wrap")
    def _without_absent_counts(self, serialize: SerializerFunctionWrapHandler) -> dict[str, int]:
        return {name: count for name, count in serialize(self).items() if count is not None}


class SourceFile(ManifestRecord):
    role: Literal["source", "validation", "production", "constants", "rebalance"]
    location: str
    sha256: str | None = None  # A frame has none.
    delta_version: int | None = None
    version: str | None = None  # of a table in a lake, or of an object in a bucket that keeps versions


class Category(ManifestRecord):
    """One categorical input in the training rows."""

    column: str
    levels: tuple[str, ...]
    reference: str | None  # None for a column that only names groups
    counts: tuple[int, ...]
    missing: int


class Dropped(ManifestRecord):
    """A column that was constant in the training rows, and so has no feature."""

    column: str
    value: float | str | None  # None: it was missing in every training row.


class Magnitudes(ManifestRecord):
    """The moments of log|x|, over the values of a sample that are not 0."""

    count: int
    mean: float
    deviation: float


class Distribution(ManifestRecord):
    """One numeric input in the training rows."""

    column: str
    count: int
    missing: int
    minimum: float
    maximum: float
    center: float
    scale: float
    # The remaining fields are unweighted, since a batch that is compared with them may have no weights.
    mean: float
    deviation: float
    edges: tuple[float, ...]
    counts: tuple[int, ...]  # of a sample, between the edges
    magnitudes: Magnitudes | None = None


class Training(ManifestRecord):
    weight: float
    target_mean: float | None
    target_deviation: float | None  # with divisor n
    column_order: tuple[str, ...]  # of the features' columns in the first training file
    distributions: tuple[Distribution, ...]
    # The edition of the rules that fitted it. Formats 1 and 2 do not name it, and were fitted by the first.
    rules: Literal[1, 2] = 1


class Curve(ManifestRecord):
    """The results of cross-validation, at each penalty of the grid."""

    folds: int
    scheme: Literal["key", "row", "time", "column"]
    penalty: tuple[float, ...]
    deviance: tuple[float, ...]
    mse: tuple[float, ...] | None = None  # the same figures, where the error is the squared one
    se: tuple[float, ...]
    path: tuple[tuple[float, ...], ...]  # standardized slopes on all training rows, per penalty
    best: float
    at_edge: Literal["largest", "smallest"] | None
    unsolved: int = 0  # the penalties at the end of the grid that were too small to solve
    # A fold has no say if its error comes from a row that is far from all others in one of these features.
    folds_left_out: int = 0
    far_features: tuple[str, ...] = ()


class Effect(ManifestRecord):
    """What penalty = "auto" chose for a column, an interaction or a pair."""

    name: str
    kind: str  # a shape, or "levels", "interaction" or "pair"
    penalties: tuple[float, ...]  # A slope has its own, before that of the bands or the spline.
    degrees_of_freedom: float
    # A column's effect about its mean, on the link's scale: at each level, or else at these values.
    at: tuple[float, ...] = ()
    effects: tuple[float, ...] = ()
    std_errors: tuple[float, ...] = ()  # approximate, since they take the penalties as known


class StoredModel(ManifestRecord):
    origin: Literal["solved", "attached", "combined"]
    intercept: float
    original_intercept: float
    conversion_error: float
    link: Link = "identity"
    family: FamilyName = "gaussian"
    power: float | None = None
    offset: str | None = None
    exposure: str | None = None
    weighs_by_exposure: bool = False  # Its loss is that of the rate, weighted by the exposure.
    highest_rate: float | None = None  # in the training rows, under a log link
    penalty: float | None = None
    effects: tuple[Effect, ...] = ()
    l1_ratio: float | None = None
    kkt_residual: float | None = None
    unique: bool = True
    cv: Curve | None = None
    # Only an unpenalised fit has standard errors. They are in original units, with the intercept's first.
    std_errors: tuple[float, ...] | None = None
    critical_value: float | None = None  # the standard errors on each side of a 95% interval
    dispersion: float | None = None  # Pearson's, if the standard errors use it
    # The scores are on the training rows, or on the rows that an attached model was checked with.
    scores: dict[str, Any] | None = None
    scored_on: str | None = None
    negative_predictions: int = 0  # of training rows, for a target that never is negative
    negative_predictions_among: int | None = None  # the sampled rows, if they were not counted in all


class TariffModel(ManifestRecord):
    name: str
    id: str


class Override(ManifestRecord):
    column: str
    level: str
    reference: str
    fitted: float  # the models' combined relativity against the reference
    relativity: float
    # Of the level's rows among those that were rebalanced, without any override and in the tariff.
    rows: int | None = None
    total_before: float | None = None
    total_after: float | None = None


class StoredTariff(ManifestRecord):
    models: tuple[TariffModel, ...]
    loading: float
    minimum: float | None
    maximum: float | None
    overrides: tuple[Override, ...]
    balance: float  # the factor that keeps the total on the rows that were rebalanced, or 1
    total: float | None = None  # of those rows


class StoredDesign(ManifestRecord):
    """The design, less what the table holds: the features' names, centers, scales and slopes."""

    numbers: tuple[NumberInput, ...]
    categories: tuple[LevelInput, ...]
    factors: tuple[Factor, ...]
    values: tuple[Number, ...]
    reading: dict[str, Any]
    units: dict[str, str]
    columns: tuple[str, ...]
    is_ordered: bool
    groups: tuple[str, ...]
    response: Response | None
    derived: tuple[Derived, ...] = ()


class Manifest(ManifestRecord):
    format_version: int = FORMAT_VERSION
    origin: Literal["fitted", "imported", "combined"] = "fitted"
    settings: dict[str, Any]  # the config's keys that differ from their defaults, without any location
    config: dict[str, Any]  # all of its keys, for people and other tools
    design: StoredDesign
    steps: dict[str, tuple[str, ...]] = {}  # for each column, in words
    rows: RowCounts | None  # Imported constants have no rows and no training summary.
    training: Training | None
    categories: tuple[Category, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    sources: tuple[SourceFile, ...] = ()
    model: StoredModel | None = None
    parent: str | None = None
    tariff: StoredTariff | None = None
    libraries: dict[str, str] = {}
