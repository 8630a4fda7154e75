"""scikit-learn transformers over the same core."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, cast

import numpy as np
import polars as pl

from scalebook.apply.inverse import Inverse
from scalebook.apply.operations import Transform
from scalebook.artifact.artifact import Artifact
from scalebook.config import Config
from scalebook.errors import DataError, ScalebookError, extra
from scalebook.files.locations import PathText
from scalebook.learn.level_orders import with_level_orders
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.parallel.threads import Execution
from scalebook.phrases import listed
from scalebook.sources import frames
from scalebook.sources.frame_kinds import NAME, NamedArray
from scalebook.sources.names import bind
from scalebook.store.archive import load
from scalebook.store.times import TimeLike

with extra("sklearn", "scalebook.sklearn"):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

_WEIGHT = "(sample weight)"
_SET_BY_FIT = ("artifact_", "feature_names_in_", "n_features_in_")
_SCALING_KEYS = ("method", "dummies", "ddof", "constant", "missing", "unseen")


def _is_named(data: Any) -> bool:
    names = getattr(data, "column_names", getattr(data, "columns", None))
    return names is not None and all(isinstance(name, str) for name in names)


@cache
def _positional_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def _weights(given: Any, rows: int) -> Any:
    each = np.full(rows, given) if isinstance(given, int | float) else given
    weights = check_array(each, ensure_2d=False, dtype=np.float64)
    if weights.shape != (rows,) or not weights.any():
        raise DataError(
            f"sample_weight needs one weight for each of the {rows:,} rows, not all zero", "Check it."
        )
    return weights


@dataclass(kw_only=True, eq=False, repr=False)
class _Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass has `_frame`, which makes a frame of its input, and a `fit` that sets `artifact_`."""

    assume_raw: bool = False
    accept: bool = False

    def transform(self, X: Any) -> Any:
        """The scaled features alone, in the artifact's order."""
        check_is_fitted(self)
        artifact, frame = self.artifact_, self._frame(X)
        if isinstance(frame, pl.LazyFrame) or (
            artifact.design.response and len(frames.headers(frame)) > len(artifact.inputs)
        ):
            frame = frames.as_table(frame, artifact.inputs).frame  # A target among its columns is not read.
        scaled = artifact._work(Transform, self.assume_raw).as_array(frame, self.accept)
        return scaled.array[:, : len(artifact.features)]

    def inverse_transform(self, X: Any) -> Any:
        """A column for each that `fit` saw. One that the features do not tell, such as a key, is NaN."""
        check_is_fitted(self)
        artifact = self.artifact_
        if _is_named(X):
            scaled: Any = frames.as_table(X, [*artifact.features, *artifact.design.groups]).frame
        elif artifact.design.groups:
            problem = f"the scaled features alone do not tell a row's {listed(artifact.design.groups)}"
            raise DataError(problem, "Pass a frame that has that column too.")
        else:
            array = check_array(X, ensure_all_finite="allow-nan")
            if array.shape[1] != len(artifact.features):
                problem = (
                    f"X has {array.shape[1]:,} columns, but there are {len(artifact.features):,} features"
                )
                raise DataError(problem, "Pass rows as `transform` gave them.")
            scaled = NamedArray(array, artifact.features)
        raw = artifact._work(Inverse, False).as_array(scaled)
        headers = self._headers()
        if raw.names == headers:
            return raw.array
        columns = dict(zip(raw.names, raw.array.T, strict=True))
        columns |= {name: scaled[name].to_numpy() for name in artifact.design.groups}
        columns = {name: columns[name] for name in artifact.inputs if name in columns}
        for dropped in artifact.manifest.dropped:
            if dropped.column not in columns and dropped.value is not None:
                columns[dropped.column] = pl.repeat(dropped.value, len(raw.array), eager=True).to_numpy()
        unknown = np.full(len(raw.array), np.nan)
        return np.column_stack([columns.get(name, unknown) for name in bind(headers, columns, NAME)])

    def _headers(self) -> tuple[str, ...]:
        """The columns that `fit` saw."""
        names = getattr(self, "feature_names_in_", None)
        return _positional_names(self.n_features_in_) if names is None else tuple(names)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", input_features)
        if input_features is not None and (
            len(input_features) != self.n_features_in_ or list(input_features) != list(known)
        ):
            raise DataError(
                "input_features is not equal to feature_names_in_", "Pass the columns that were fitted."
            )
        return np.array(self.artifact_.features, dtype=object)

    def _remember_columns(self, names: Sequence[str]) -> None:
        self.feature_names_in_ = np.array(names, dtype=object)
        self.n_features_in_ = len(names)

    def _described(self) -> Artifact:
        """The artifact that the fitted attributes describe. Without one, it raises an AttributeError."""
        check_is_fitted(self)
        return cast(Artifact, self.artifact_)

    def _constants(self, column: str) -> Any:
        """One for each scaled feature, in the order of `get_feature_names_out`."""
        return self._described().constants.filter(role="predictor")[column].to_numpy(writable=True)

    def _standard_constants(self, column: str) -> Any:
        config = self._described().config
        methods = {config.steps_of(name).method for name in config.columns.numeric}
        if config.columns.categorical:
            methods.add(config.scaling.dummies)
        if methods - {"standard"} or any(steps.by for steps in config.features.values()):
            raise AttributeError(
                "not every feature is scaled by one mean and variance: use center_ and scale_"
            )
        return self._constants(column)

    @property
    def center_(self) -> Any:
        return self._constants("center")

    @property
    def scale_(self) -> Any:
        return self._constants("scale")

    @property
    def mean_(self) -> Any:
        return self._standard_constants("center")

    @property
    def var_(self) -> Any:
        return self._standard_constants("scale") ** 2

    @property
    def n_samples_seen_(self) -> Any:
        """As in StandardScaler, it is one number unless values were missing. It counts rows, not weights."""
        if self._described().manifest.rows is None:
            raise AttributeError("imported constants have no training rows")
        counts = self._constants("count")
        return int(counts[0]) if len(set(counts)) == 1 else counts


@dataclass(kw_only=True, eq=False, repr=False)
class ScalebookScaler(_Transformer):
    """Learns an artifact, `artifact_`, from the rows given to `fit`. The parameters are the config's keys.

    Columns not listed under `categorical`, or named by `by`, are numeric. The columns of an array are named
    x0, x1 and so on.
    """

    categorical: Sequence[str] = ()
    reference: Mapping[str, str] | str | None = None
    features: Mapping[str, Mapping[str, Any]] | None = None
    interactions: Sequence[Sequence[str]] = ()
    method: str = "standard"
    dummies: str = "standard"
    similar_levels: str = "error"
    ddof: int = 1
    constant: str = "error"
    missing: str = "error"
    unseen: str = "error"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        has_own_policy = any("missing" in steps for steps in (self.features or {}).values())
        tags.input_tags.allow_nan = self.missing != "error" or has_own_policy
        return tags

    @property
    def _level_columns(self) -> list[str]:
        groups = [steps["by"] for steps in (self.features or {}).values() if "by" in steps]
        return (
            [self.categorical, *groups] if isinstance(self.categorical, str) else [*self.categorical, *groups]
        )

    def _frame(self, X: Any, reset: bool = False) -> Any:
        if _is_named(X) and reset:
            self._remember_columns(frames.headers(X))
        if _is_named(X) and hasattr(self, "feature_names_in_"):
            return X
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        dtype = None if self._level_columns else "numeric"
        array = validate_data(
            self, X, reset=reset, dtype=dtype, ensure_all_finite=finite, ensure_min_samples=1 + reset
        )
        return NamedArray(array, self._headers())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        names = frames.headers(frame)
        data = frames.as_table(frame, names).frame
        if sample_weight is not None:
            data = data.with_columns(pl.Series(_WEIGHT, _weights(sample_weight, len(data))))
        config = Config(
            split={"method": "none"},
            columns={
                "numeric": [name for name in names if name not in self._level_columns],
                "categorical": self.categorical
                if isinstance(self.categorical, str)
                else list(self.categorical),
                "reference": self.reference or {},
                "interactions": list(self.interactions),
                "weight": None if sample_weight is None else _WEIGHT,
            },
            scaling={key: getattr(self, key) for key in _SCALING_KEYS},
            features=self.features or {},
            data={"similar_levels": self.similar_levels},
        )
        config = with_level_orders(config, frame)
        self.artifact_ = train(config, Sources.open(config, {}, data), Execution(workers=1), dict).artifact
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """After an array, a pipeline knows the columns' names, which replace x0, x1 and so on."""
        names = super().get_feature_names_out(input_features)
        if input_features is None or hasattr(self, "feature_names_in_"):
            return names
        known = list(input_features)
        position = re.compile(r"(?<![\w=])x(\d+)\b")
        renamed = [position.sub(lambda match: str(known[int(match[1])]), name) for name in names]
        return np.array(renamed, dtype=object)


@dataclass(eq=False, repr=False)
class StoredScaler(_Transformer):
    """Applies an existing artifact, or a path or reference to one. `fit` learns nothing."""

    artifact: Artifact | PathText
    store: PathText | None = field(default=None, kw_only=True)
    as_of: TimeLike | None = field(default=None, kw_only=True)

    def set_params(self, **parameters: Any) -> Any:
        if parameters.keys() & {"artifact", "store", "as_of"}:
            for name in _SET_BY_FIT:
                self.__dict__.pop(name, None)
        return super().set_params(**parameters)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        with suppress(AttributeError):
            design = self._described().design
            tags.input_tags.allow_nan = any(not number.required for number in design.numbers) or any(
                category.missing != "error" for category in design.categories
            )
        return tags

    def __getattr__(self, name: str) -> Any:
        if name == "artifact_":  # Loaded once, so that an alias which moves does not change a pipeline.
            return self.fit().artifact_
        if name == "feature_names_in_":
            return np.array(self._described().inputs, dtype=object)
        if name == "n_features_in_":
            return len(self._described().inputs)
        return object.__getattribute__(self, name)  # It raises, with a property's own reason.

    def _described(self) -> Artifact:
        """scikit-learn reads tags and attributes even to draw a pipeline, and expects no other error."""
        try:
            return self.__dict__.get("artifact_") or self._loaded()
        except ScalebookError as error:
            raise AttributeError(str(error)) from error

    def _loaded(self) -> Artifact:
        given = self.artifact
        return given if isinstance(given, Artifact) else load(given, store=self.store, as_of=self.as_of)

    def _frame(self, X: Any) -> Any:
        if not _is_named(X):
            raise DataError(
                "a stored artifact binds columns by name, and this input has none", "Pass a frame."
            )
        return X

    def fit(self, X: Any = None, y: Any = None) -> Self:
        self.artifact_ = self._loaded()
        self._remember_columns(self.artifact_.inputs if X is None else frames.headers(self._frame(X)))
        return self
