"""The request: what to read, how to split it and what to learn. docs/config.md is the reference."""

import os
import re
import tomllib
from collections import Counter
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from scalebook import limits
from scalebook.errors import ConfigError
from scalebook.locations import locate
from scalebook.phrases import counted, listed, nearest

INTERCEPT = "(Intercept)"
Partition = Literal["train", "validation", "production"]
PARTITIONS: tuple[Partition, ...] = get_args(Partition)


def _path_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain(value: Any) -> Any:
    """NumPy's and pandas's numbers and lists, as Python's own."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _one_or_many(value: object) -> object:
    return tuple(map(_path_text, value if isinstance(value, list | tuple) else [value]))


def _address(text: str) -> str:
    """The config goes into the artifact, so an address with a password in it stops here."""
    try:
        locate(text)
    except ConfigError as error:
        raise ValueError(f"{error.problem}. {error.remedy}") from None
    return text


def _moment(value: object) -> object:
    if isinstance(value, str):
        return date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    return value


def _level(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Number = Annotated[float, Field(allow_inf_nan=False)]
Penalty = Annotated[Number, Field(ge=0)]
Threshold = Annotated[Number, Field(gt=0)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Moment = Annotated[datetime | date | Number, BeforeValidator(_moment)]
Address = Annotated[str, BeforeValidator(_path_text), AfterValidator(_address)]
Addresses = Annotated[tuple[Address, ...], BeforeValidator(_one_or_many)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


Kind = TypeVar("Kind", bound=Section)


class Reading(Section):
    """How text becomes values. These settings travel in the artifact."""

    missing_values: Annotated[tuple[str | Number, ...], BeforeValidator(_one_or_many)] = ()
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

    def overridden(self, **settings: Any) -> "Reading":
        """These settings, with those that are given in their place."""
        given = {name: value for name, value in settings.items() if value is not None}
        kept = {name: getattr(self, name) for name in Reading.model_fields}
        # The two marks are one convention: naming either drops the other's stored value.
        if given.keys() & {"decimal", "thousands"}:
            kept |= {"decimal": None, "thousands": None}
        return _built(Reading, kept | given, "a reading option")


class Data(Reading):
    source: Addresses = ()
    validation: Addresses = ()
    production: Addresses = ()
    similar_levels: Literal["error", "merge", "keep"] = "error"


# For each method: the keys that it needs, and the others that it uses.
_SPLIT_KEYS = {
    "key": ({"key"}, {"validation"}),
    "random": (set(), {"validation"}),
    "time": ({"column", "validation_from"}, {"production_from"}),
    "column": ({"column"}, {"key"}),
    "none": (set(), {"key"}),
}


class Split(Section):
    method: Literal["key", "random", "time", "column", "none"]
    key: Texts = ()
    validation: Annotated[float, Field(ge=0, lt=1)] | None = None
    seed: int = 0
    key_spelling: Literal["canonical", "as-written"] = "canonical"
    column: str | None = None
    validation_from: Moment | None = None
    production_from: Moment | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_share(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("method") in ("key", "random"):
            return given | {"validation": 0.2} if given.get("validation") is None else given
        return given

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        needed, used = _SPLIT_KEYS[self.method]
        given = {name for name, value in self if value not in (None, ())} - {"method", "seed", "key_spelling"}
        if needed - given:
            raise ValueError(f'method = "{self.method}" needs {listed(sorted(needed - given))}')
        if given - needed - used:
            raise ValueError(f'method = "{self.method}" does not use {listed(sorted(given - needed - used))}')
        first: Any = self.validation_from
        if self.production_from is not None:
            try:
                ordered = first < self.production_from
            except TypeError:
                raise ValueError("validation_from and production_from must be of the same kind") from None
            if not ordered:
                raise ValueError("production_from must come after validation_from")
        return self


class Columns(Section):
    numeric: Texts = ()
    categorical: Texts = ()
    reference: dict[str, Annotated[str, BeforeValidator(_level)]] = {}
    target: str | None = None
    weight: str | None = None
    units: dict[str, str] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        features = self.numeric + self.categorical
        if not features:
            raise ValueError("list at least one column under numeric or categorical")
        if INTERCEPT in features:
            raise ValueError(f"{INTERCEPT} is the name of the intercept; rename that column")
        if strays := self.reference.keys() - set(self.categorical):
            raise ValueError(f"reference names {listed(sorted(strays))}, not listed under categorical")
        if strays := self.units.keys() - {*self.numeric, self.target, self.weight}:
            raise ValueError(f"units names {listed(sorted(strays))}: not numeric, the target or the weight")
        return self


class Scaling(Section):
    ddof: Annotated[int, Field(ge=0, le=1)] = 1
    response: Literal["unchanged", "centered", "standardized"] = "unchanged"
    constant: Literal["error", "drop"] = "error"
    missing: Literal["error", "mean", "keep"] = "error"
    missing_target: Literal["error", "skip"] = "error"
    unseen: Literal["error", "reference"] = "error"
    order: Literal["by-name", "strict"] = "by-name"


class Model(Section):
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0.0
    penalty: Penalty | Literal["cv", "cv-1se"] = "cv"
    folds: Annotated[int, Field(ge=2, le=limits.FOLDS)] | str = 10
    grid: Annotated[tuple[Penalty, ...], BeforeValidator(_one_or_many), Field(max_length=limits.GRID)] = ()

    @model_validator(mode="after")
    def _grid_is_used(self) -> Self:
        if self.grid and not isinstance(self.penalty, str):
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

    def overridden(self, **settings: Any) -> "Drift":
        return _built(Drift, dict(self) | settings, "a drift threshold")


class Config(Section):
    """A job's settings, with the same sections and keys as the TOML file.

    >>> Config(split={"method": "none"}, columns={"numeric": ["age"]}).scaling.ddof
    1
    """

    name: str = "scalebook"
    store: Address = "store"
    output: Address = "out"
    data: Data = Field(default_factory=Data)
    split: Split
    columns: Columns
    scaling: Scaling = Field(default_factory=Scaling)
    model: Model | None = None
    drift: Drift = Field(default_factory=Drift)

    _folder: Path = PrivateAttr(default=Path())

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**_plain(settings))
        except ValidationError as error:
            raise _explained(error, Config, "the config") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Config":
        """Read a TOML file. Its paths are relative to the folder that holds it."""
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(
                f"expected a Config or the path of a TOML file, not {type(path).__name__}",
                "Pass the config first. Config(**settings) makes one from a dict.",
            )
        path = Path(path)
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            config = cls(**{"name": path.stem.replace("@", "-")} | settings)
        except OSError as error:
            raise ConfigError(f"cannot read the config {path}: {error.strerror}", "Check the path.") from None
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise ConfigError(
                f"{path} is not valid TOML: {error}",
                "Save it as UTF-8, with text in straight quotes and paths with / between folders."
                if path.suffix.lower() == ".toml"
                else f"If it is data, draft a config for it: scalebook init {path}",
            ) from None
        except ConfigError as error:
            raise ConfigError(error.problem.replace("the config", str(path), 1), error.remedy) from None
        return config.relative_to(path.parent)

    def relative_to(self, folder: Path) -> "Config":
        moved = self.model_copy()
        moved._folder = folder
        return moved

    @property
    def folder(self) -> Path:
        """What the config's paths are relative to."""
        return self._folder

    @property
    def fold_column(self) -> str | None:
        return self.model.folds if self.model and isinstance(self.model.folds, str) else None

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"[^@/\\\x00-\x1f]+", name):
            raise ValueError("a name cannot be empty or hold @ or a slash")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns, split = self.columns, self.split
        roles = {
            "columns.numeric": columns.numeric,
            "columns.categorical": columns.categorical,
            "columns.target": (columns.target,),
            "columns.weight": (columns.weight,),
            "split.key": split.key,
            "split.column": (split.column if split.method == "column" else None,),
            "model.folds": (self.fold_column,),
        }
        uses = Counter(name for names in roles.values() for name in names if name is not None)
        if twice := next((name for name, count in uses.items() if count > 1), None):
            places = [role for role, names in roles.items() for name in names if name == twice]
            raise ValueError(f"{twice} is listed under {' and '.join(places)}, but a column has one role")
        if split.method == "time" and split.column in (columns.target, columns.weight):
            raise ValueError(f"{split.column} is the time column, so it cannot be the target or the weight")
        if not columns.target and (self.model or self.scaling.response != "unchanged"):
            raise ValueError(f"{'a model' if self.model else 'scaling.response'} needs columns.target")
        if self.model and self.scaling.missing == "keep":
            raise ValueError('a model cannot use scaling.missing = "keep"; choose "mean" or "error"')
        if (count := len(columns.numeric) + len(columns.categorical)) > self.feature_limit:
            raise ValueError(f"{counted(count, 'feature')} are past the limit of {self.feature_limit:,}")
        return self

    @property
    def feature_limit(self) -> int:
        return limits.MODEL_FEATURES if self.model else limits.FEATURES


_SECTIONS: dict[str, type[Section]] = {
    "data": Data,
    "split": Split,
    "columns": Columns,
    "scaling": Scaling,
    "model": Model,
    "drift": Drift,
}


def _built(kind: type[Kind], settings: dict[str, Any], subject: str) -> Kind:
    try:
        return kind(**settings)
    except ValidationError as error:
        raise _explained(error, kind, subject) from None


def _unknown_key(place: list[str], root: type[Section]) -> str:
    *section, key = place
    siblings = _SECTIONS[section[0]].model_fields if section else root.model_fields
    homes = [name for name, kind in _SECTIONS.items() if key in kind.model_fields]
    if homes:
        hint = f"it belongs under [{homes[0]}]"
    elif key in root.model_fields:
        hint = "it belongs at the top, before any [section]"
    else:
        hint = f"the nearest known key is {nearest(key, siblings, cutoff=0)}"
    return f"unknown key {'.'.join(place)}; {hint}"


def _explained(error: ValidationError, root: type[Section], subject: str) -> ConfigError:
    found: dict[str, list[str]] = {}
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
        place = [str(step) for step in detail["loc"]]
        place = place[: 2 if place and place[0] in _SECTIONS else 1]
        key = ".".join(place)
        if detail["type"] == "extra_forbidden":
            found[key] = [_unknown_key(place, root)]
        elif detail["type"] == "missing":
            choices = " (key, random, time, column or none)" if place[0] == "split" else ""
            found[key] = [f"{'split.method' if choices else key} is required{choices}"]
        elif detail["type"] == "value_error":
            found[key] = [f"{key}: {detail['msg'].removeprefix('Value error, ')}".removeprefix(": ")]
        else:  # A union gives one complaint per alternative.
            wanted = re.sub(r"^Input should be |^\w+ should ", "", detail["msg"])
            lead = "or" if key in found else f"{key} is {detail['input']!r}, but should be"
            found.setdefault(key, []).append(f"{lead} {wanted}")
    problems = [" ".join(parts) for parts in found.values()]
    separator = " " if len(problems) == 1 else "\n  "
    return ConfigError(
        f"{subject} is not valid:{separator}{separator.join(problems[:8])}",
        "Correct it and try again. docs/config.md describes every key.",
    )
