"""The whole request, and the rules that hold between its sections."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationError, field_validator, model_validator

from scalebook import limits
from scalebook.config.base import (
    Address,
    Section,
    explained,
    plain,
    unlisted,
)
from scalebook.config.files import blamed_on, settings_in, with_variables
from scalebook.config.overrides import overridden
from scalebook.config.sections import Columns, Data, Drift, Model, Scaling, Shape, Split
from scalebook.config.steps import Steps
from scalebook.errors import ConfigError
from scalebook.files.locations import Location, locate
from scalebook.phrases import counted, listed


class Config(Section):
    """A job's settings, with the same sections and keys as the TOML file.

    >>> Config(split={"method": "none"}, columns={"numeric": ["age"]}).scaling.ddof
    1
    """

    name: str = "scalebook"
    store: Address = "store"
    output: Address = "out"
    data: Data = Field(default_factory=Data)
    derived: dict[str, str] = Field(default_factory=dict)
    split: Split
    columns: Columns
    scaling: Scaling = Field(default_factory=Scaling)
    features: dict[str, Steps] = Field(default_factory=dict)
    model: Model | None = None
    drift: Drift = Field(default_factory=Drift)

    _folder: Location = PrivateAttr(default=Path())
    _has_first_rules: bool = PrivateAttr(default=False)

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**with_variables(plain(settings)))
        except ValidationError as error:
            raise explained(error, Config, "the config") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> "Config":
        """Read a TOML file. Its paths are relative to the folder that holds it.

        `overrides` has values to use instead, under keys such as "model.penalty".
        """
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(
                f"expected a Config or the path of a TOML file, not {type(path).__name__}",
                "Pass the config first. Config(**settings) makes one from a dict.",
            )
        where = locate(path)
        settings = settings_in(where)
        if "tariff" in settings:
            raise ConfigError(f"{where} describes a tariff", f"Combine its models: scalebook combine {where}")
        with blamed_on(f"{where}, with --set," if overrides else str(where)):
            config = cls(**overridden(settings, overrides or {}))
        return config.relative_to(where.parent)

    def overridden(self, overrides: Mapping[str, Any]) -> "Config":
        return Config(**overridden(self.model_dump(exclude_unset=True), overrides)).relative_to(self.folder)

    def relative_to(self, folder: Location) -> "Config":
        moved = self.model_copy()
        moved._folder = folder
        return moved

    @property
    def folder(self) -> Location:
        """What the config's paths are relative to."""
        return self._folder

    def under_first_rules(self) -> "Config":
        earlier = self.model_copy()
        earlier._has_first_rules = True
        return earlier

    @property
    def has_first_rules(self) -> bool:
        """Is it fitted as the artifacts of formats 1 and 2 were? Only a recomputation asks for that."""
        return self._has_first_rules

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
        self._choose_penalty()
        columns, split = self.columns, self.split
        if not (columns.numeric or columns.categorical or self.model):
            raise ValueError("columns: list at least one column under numeric or categorical")
        roles = {
            "columns.numeric": columns.numeric,
            "columns.categorical": columns.categorical,
            "columns.target": (columns.target,),
            "columns.weight": (columns.weight,),
            "columns.exposure": (columns.exposure,),
            "columns.offset": (columns.offset,),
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
        if columns.target is None and (self.model or self.scaling.response != "unchanged"):
            raise ValueError(f"{'a model' if self.model else 'scaling.response'} needs columns.target")
        numbers = {*columns.numeric, columns.weight, columns.exposure, columns.offset}
        numbers |= {columns.target} if columns.positive is None else set()
        if strays := self.data.missing_in.keys() - (numbers - self.derived.keys()):
            raise ValueError(f"data.missing_in names {listed(sorted(strays))}: not a numeric input")
        for problem in (*self._derived_problems(), *self._step_problems(), *self._model_problems()):
            raise ValueError(problem)
        if (count := len(columns.numeric) + len(columns.categorical)) > self.feature_limit:
            raise ValueError(f"{counted(count, 'feature')} are past the limit of {self.feature_limit:,}")
        return self

    def _choose_penalty(self) -> None:
        """The default is "cv" only for plain least squares. The key stays unset for later overrides."""
        model = self.model
        if model is None or model.model_fields_set & {"penalty", "l1_ratio", "grid", "folds"}:
            return
        has_features = bool(self.columns.numeric or self.columns.categorical)
        if model.family != "gaussian" or model.pairs or self.has_shapes or not has_features:
            self.__dict__["model"] = Model.model_construct(
                model.model_fields_set, **dict(model, penalty="auto")
            )

    def _derived_problems(self) -> Iterator[str]:
        columns, split = self.columns, self.split
        of_levels = (*columns.categorical, *self.groups, columns.target if columns.positive else None)
        for name in (*of_levels, *split.key, split.column, split.stratify, self.fold_column):
            if name in self.derived:
                yield f"derived.{name} is a number, so it cannot have levels or decide the split or the folds"

    def _step_problems(self) -> Iterator[str]:
        columns = self.columns
        for name in self.features:
            if name not in (*columns.numeric, *columns.categorical, *self.groups):
                known = columns.numeric + columns.categorical
                yield unlisted("features", [name], known, "under numeric or categorical")
        for name, steps in self.features.items():
            for problem in self.steps_of(name).problems(is_numeric=name in columns.numeric):
                yield f"features.{name}: {problem}"
            if steps.by in (*columns.numeric, columns.target, columns.weight, columns.exposure) and steps.by:
                yield (
                    f"features.{name}: by needs a column of levels, and {steps.by} is a number or the target"
                )
            if steps.unseen == "other" and not self._has_other_level(name):
                yield f'features.{name}: unseen = "other" needs pool_below, or model.penalty = "auto"'
            if self.model is None and (steps.shape or steps.fixed):
                yield f"features.{name}: {'shape' if steps.shape else 'fixed'} needs a [model]"
        with_levels = (*columns.categorical, *self.groups)
        if self.scaling.unseen == "other" and not any(map(self._has_other_level, with_levels)):
            yield 'scaling.unseen = "other" needs a column with pool_below, or model.penalty = "auto"'
        for name in () if columns.reference == "largest" else columns.reference:
            has_bands = self.steps_of(name).bands or (
                name in columns.numeric and self.shape_of(name) != "linear"
            )
            if name not in with_levels and not has_bands:
                yield unlisted("columns: reference", [name], with_levels, "under categorical")
        if self.split.stratify and self.split.stratify in self.split.key:
            yield "split.stratify cannot be the key, since each of its levels is then one key"

    def _has_other_level(self, column: str) -> bool:
        return bool(self.steps_of(column).pool_below) or self.has_credibility(column)

    def _model_problems(self) -> Iterator[str]:
        columns, model = self.columns, self.model
        if model is None:
            return
        features = (*columns.numeric, *columns.categorical)
        if any(self.steps_of(name).missing == "keep" for name in (*features, *self.groups)):
            yield 'a model cannot use missing = "keep"; choose "mean", "median" or "error"'
        if strays := set(model.unpenalised) - set(features):
            yield unlisted("model.unpenalised", strays, features, "as a feature")
        fixed = {name for name, steps in self.features.items() if steps.fixed}
        if set(features) <= {*model.unpenalised, *fixed} and model.penalty not in (0, "auto"):
            cause = f"every column is unpenalised{' or fixed' if fixed else ''}"
            yield f"{cause if features else 'the model has no feature'}, so set model.penalty = 0"
        if fixed and model.family == "gaussian":
            yield "fixed relativities multiply the mean or the odds, and a gaussian model has neither link"
        if model.pairs and not self.is_auto:
            yield 'model.pairs needs penalty = "auto", which decides how far each table can be trusted'
        if self.is_auto and (keys := [key for key in ("l1_ratio", "folds") if key in model.model_fields_set]):
            yield f'penalty = "auto" does not use {listed(keys)}'
        for name in dict.fromkeys(name for names in columns.interactions for name in names):
            if self.is_constrained(name):
                rule = "fixed" if name in fixed else self.shape_of(name)
                yield f"an interaction with {name} would undo its being {rule}"
        if columns.exposure and model.family in ("gaussian", "binomial"):
            yield (
                f"columns.exposure needs a log link, which {model.family} lacks; use poisson, "
                "gamma or tweedie"
            )
        if columns.positive is not None and model.family != "binomial":
            yield 'columns.positive is for model.family = "binomial"'
        if self.scaling.response != "unchanged" and (model.family != "gaussian" or columns.offset):
            yield 'a link or an offset needs scaling.response = "unchanged"'

    def steps_of(self, column: str) -> Steps:
        """A column's own settings, with those of [scaling] where it has none."""
        own = self.features.get(column)
        if own is None:
            return _only_policies(self.scaling)
        shared = _only_policies(self.scaling).model_dump(exclude_defaults=True)
        given = own.model_dump(exclude_defaults=True)
        return Steps.model_construct(set(given), **shared | given)

    def shape_of(self, column: str) -> Shape:
        """The model's shape is for numbers that have nothing of their own to shape them."""
        own = self.features.get(column)
        if own and own.shape:
            return own.shape
        is_shaped_otherwise = own and (own.bands is not None or own.spline or own.by)
        if self.model is None or self.model.shape == "linear" or is_shaped_otherwise:
            return "linear"
        return self.model.shape if column in self.columns.numeric else "linear"

    @property
    def has_shapes(self) -> bool:
        own = any(
            steps.shape not in (None, "linear") or (steps.shape and name in self.columns.categorical)
            for name, steps in self.features.items()
        )
        return own or any(self.shape_of(name) != "linear" for name in self.columns.numeric)

    def is_constrained(self, column: str) -> bool:
        """Is its effect fixed, or held to one direction?"""
        return bool(self.steps_of(column).fixed) or self.shape_of(column) in ("increasing", "decreasing")

    @property
    def is_auto(self) -> bool:
        return self.model is not None and self.model.penalty == "auto"

    @property
    def weighs_by_exposure(self) -> bool:
        """Is it a model of the rate, weighted by the exposure? For Poisson, an offset is the same."""
        is_of_amounts = self.model is not None and self.model.family in ("gamma", "tweedie")
        return is_of_amounts and self.columns.exposure is not None and not self.has_first_rules

    @property
    def needs_likelihood_passes(self) -> bool:
        """Plain least squares needs only the features' cross products."""
        model = self.model
        if model is None:
            return False
        # Products of numbers that are far from 0 are nearly collinear, and only passes regain the digits.
        is_delicate = model.penalty == 0 and bool(self.columns.interactions)
        return model.family != "gaussian" or self.is_auto or self.has_shapes or is_delicate

    @property
    def unpenalised(self) -> tuple[str, ...]:
        return self.model.unpenalised if self.model else ()

    def has_credibility(self, column: str) -> bool:
        """Are its levels shrunk toward their common mean?"""
        is_learned = column not in self.unpenalised and not self.steps_of(column).fixed
        return self.is_auto and column in self.columns.categorical and is_learned

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns that only say which center and scale a row gets."""
        named = dict.fromkeys(steps.by for steps in self.features.values())
        return tuple(name for name in named if name is not None and name not in self.columns.categorical)

    @property
    def feature_limit(self) -> int:
        return limits.MODEL_FEATURES if self.model else limits.FEATURES


@cache
def _only_policies(scaling: Scaling) -> Steps:
    return Steps(method=scaling.method, missing=scaling.missing, unseen=scaling.unseen)
