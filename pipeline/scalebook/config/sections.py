"""The sections of a config, but for [features]. docs/config.md is the reference."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from scalebook import limits
from scalebook.config.base import (
    Addresses,
    Level,
    Moment,
    Number,
    Penalty,
    Section,
    Texts,
    Threshold,
    built,
    one_or_many,
    unlisted,
)
from scalebook.phrases import listed

INTERCEPT = "(Intercept)"
Side = Literal["train", "validation", "production"]  # of the split
SIDES: tuple[Side, ...] = get_args(Side)


class Reading(Section):
    """How text becomes values. These settings travel in the artifact."""

    missing_values: Annotated[tuple[str | Number, ...], BeforeValidator(one_or_many)] = ()
    # Numbers that mean missing in one numeric column, and are values in the others.
    missing_in: dict[str, Annotated[tuple[Number, ...], BeforeValidator(one_or_many)]] = Field(
        default_factory=dict
    )
    decimal: Literal[".", ","] | None = None
    thousands: Literal[".", ",", " ", "'"] | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    units_row: Literal["error", "drop"] = "error"
    totals_row: Literal["error", "drop", "keep"] = "error"

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("decimal and thousands must differ")
        try:
            "a".encode(self.encoding)
        except (LookupError, UnicodeError):
            raise ValueError(f'unknown encoding {self.encoding!r}; try "cp1252" or "utf-16"') from None
        return self

    def __hash__(self) -> int:
        return hash((self.missing_values, *sorted(self.missing_in)))  # Pydantic's own fails on a dict.

    def for_column(self, name: str) -> "Reading":
        """With a numeric column's own markers among the missing values."""
        if name not in self.missing_in:
            return self
        return self.model_copy(update={"missing_values": (*self.missing_values, *self.missing_in[name])})

    def overridden(self, **settings: object) -> "Reading":
        """These settings, with those that are given in their place."""
        given = {name: value for name, value in settings.items() if value is not None}
        kept = {name: getattr(self, name) for name in Reading.model_fields}
        # The two marks are one convention: naming either drops the other's stored value.
        if given.keys() & {"decimal", "thousands"}:
            kept |= {"decimal": None, "thousands": None}
        return built(Reading, kept | given, "a reading option")


class Data(Reading):
    source: Addresses = ()
    validation: Addresses = ()
    production: Addresses = ()
    where: str | None = None
    partition_by: Texts = ()  # for a source in a database
    similar_levels: Literal["error", "merge", "keep"] = "error"
    # Numbers such as -999 that look like codes for a missing value, and are not.
    real_values: Annotated[tuple[Number, ...], BeforeValidator(one_or_many)] = ()


# For each method: the keys that it needs, and the others that it uses.
_SPLIT_KEYS = {
    "key": ({"key"}, {"validation", "stratify"}),
    "random": (set(), {"validation", "stratify"}),
    "time": ({"column", "validation_from"}, {"production_from", "key"}),
    "column": ({"column"}, {"key"}),
    "none": (set(), {"key"}),
}


class Split(Section):
    method: Literal["key", "random", "time", "column", "none"]
    key: Texts = ()
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    seed: int = 0
    key_spelling: Literal["canonical", "as-written"] = "canonical"
    stratify: str | None = None
    column: str | None = None
    validation_from: Moment | None = None
    production_from: Moment | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_share(cls, given: Any) -> Any:
        has_share = isinstance(given, dict) and given.get("method") in ("key", "random")
        if has_share and given.get("validation") is None:
            return given | {"validation": 0.2}
        return given

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        needed, optional = _SPLIT_KEYS[self.method]
        given = {name for name, value in self if value not in (None, ())} - {"method", "seed", "key_spelling"}
        if absent := needed - given:
            raise ValueError(f'method = "{self.method}" needs {listed(sorted(absent))}')
        if unused := given - needed - optional:
            raise ValueError(f'method = "{self.method}" does not use {listed(sorted(unused))}')
        if self.production_from is not None:
            validation_from: Any = self.validation_from  # It may be a number, a date or a time.
            try:
                ordered = validation_from < self.production_from
            except TypeError:
                raise ValueError("validation_from and production_from must be of the same kind") from None
            if not ordered:
                raise ValueError("production_from must come after validation_from")
        return self


class Columns(Section):
    numeric: Texts = ()
    categorical: Texts = ()
    interactions: Annotated[tuple[Texts, ...], BeforeValidator(one_or_many)] = ()
    reference: dict[str, Level] | Literal["largest"] = Field(default_factory=dict[str, str])
    target: str | None = None
    positive: Level | None = None
    weight: str | None = None
    exposure: str | None = None
    offset: str | None = None
    units: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        features = self.numeric + self.categorical
        if INTERCEPT in features:
            raise ValueError(f"{INTERCEPT} is the name of the intercept; rename that column")
        with_units = {
            name for name in (*self.numeric, self.target, self.weight, self.exposure) if name is not None
        }
        if strays := self.units.keys() - with_units:
            raise ValueError(unlisted("units", strays, with_units, "as numeric, the target or the weight"))
        if self.exposure and self.offset:
            raise ValueError("the logarithm of exposure is the offset, so give only one of the two")
        if self.positive is not None and self.target is None:
            raise ValueError("positive names a level of the target, and there is none")
        for names in self.interactions:
            if len(names) < 2 or len(set(names)) < len(names):
                raise ValueError(
                    'an interaction needs two or more different columns, as in [["age", "region"]]'
                )
            if strays := set(names) - set(features):
                raise ValueError(unlisted("interactions", strays, features, "as a feature"))
        if len(set(map(frozenset, self.interactions))) < len(self.interactions):
            raise ValueError("interactions lists the same columns twice")
        return self


Method = Literal["standard", "robust", "minmax", "none"]
Missing = Literal["error", "mean", "median", "keep"]
Unseen = Literal["error", "reference", "other"]
Shape = Literal["linear", "smooth", "increasing", "decreasing", "steps"]
FamilyName = Literal["gaussian", "poisson", "gamma", "tweedie", "binomial"]


class Scaling(Section):
    method: Method = "standard"
    dummies: Literal["standard", "none"] = "standard"
    ddof: Annotated[int, Field(ge=0, le=1)] = 1
    response: Literal["unchanged", "centered", "standardized"] = "unchanged"
    constant: Literal["error", "drop"] = "error"
    missing: Missing = "error"
    missing_target: Literal["error", "skip"] = "error"
    unseen: Unseen = "error"
    order: Literal["by-name", "strict"] = "by-name"


class Model(Section):
    family: FamilyName = "gaussian"
    power: Annotated[float, Field(gt=1, lt=2)] | None = None
    unpenalised: Texts = ()
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.0
    penalty: Penalty | Literal["auto", "cv", "cv-1se"] = "cv"
    folds: Annotated[int, Field(ge=2, le=limits.FOLDS)] | str = 10
    grid: Annotated[tuple[Penalty, ...], BeforeValidator(one_or_many), Field(max_length=limits.GRID)] = ()
    shape: Shape = "linear"
    pairs: Annotated[int, Field(ge=0, le=limits.PAIRS)] = 0

    @property
    def is_cross_validated(self) -> bool:
        return self.penalty in ("cv", "cv-1se")

    @model_validator(mode="after")
    def _keys_are_used(self) -> Self:
        if (self.family == "tweedie") != (self.power is not None):
            raise ValueError('family = "tweedie" needs a power between 1 and 2, and no other family has one')
        if self.grid and not self.is_cross_validated:
            raise ValueError('grid is for penalty = "cv" or "cv-1se"')
        return self


class Drift(Section):
    """A measure is severe when it is past its threshold, and also past what the batch's size explains."""

    gate: bool = False
    mean_shift: Threshold = 0.5
    psi: Threshold = 0.25
    out_of_range: Threshold = 0.1
    missing: Threshold = 0.2
    unseen: Threshold = 0.1
    false_alarms: Annotated[float, Field(gt=0, le=1)] = 0.005

    def overridden(self, **settings: object) -> "Drift":
        return built(Drift, dict(self) | settings, "a drift threshold")
