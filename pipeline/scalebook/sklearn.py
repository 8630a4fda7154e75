"""scikit-learn transformers over the same core."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from scalebook.api import Artifact, load
from scalebook.config import Config
from scalebook.errors import DataError, extra
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.locations import PathText
from scalebook.parallel import Execution
from scalebook.read import frames

with extra("sklearn", "scalebook.sklearn"):
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, validate_data

__all__ = ["ScalebookScaler", "StoredScaler"]
_WEIGHT = "(sample weight)"


def _is_named(data: Any) -> bool:
    names = getattr(data, "column_names", getattr(data, "columns", None))
    return names is not None and all(isinstance(name, str) for name in names)


def _named(array: Any, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, column) for name, column in zip(names, array.T, strict=True)])


class _Transformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    artifact_: Artifact
    assume_raw: bool
    accept: bool

    def _frame(self, X: Any) -> Any:
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        """The scaled features alone, in the artifact's order."""
        check_is_fitted(self)
        artifact, frame = self.artifact_, self._frame(X)
        raw = frames.as_table(frame, artifact.inputs).frame
        scaled = artifact.transform(raw, assume_raw=self.assume_raw, accept=self.accept)
        return scaled[list(artifact.features)].to_numpy(writable=True)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        artifact = self.artifact_
        frame = (
            X if _is_named(X) else _named(check_array(X, ensure_all_finite="allow-nan"), artifact.features)
        )
        raw = artifact.inverse_transform(frames.as_table(frame, artifact.features).frame)
        return raw[list(artifact.inputs)].to_numpy(writable=True)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.artifact_.features, dtype=object)


class ScalebookScaler(_Transformer):
    """Learns an artifact, `artifact_`, from the rows given to `fit`. The parameters are the config's keys.

    Columns not listed under `categorical` are numeric. The columns of an array are named x0, x1 and so on.
    """

    def __init__(
        self,
        *,
        categorical: Sequence[str] = (),
        reference: Mapping[str, str] | None = None,
        ddof: int = 1,
        constant: str = "error",
        missing: str = "error",
        unseen: str = "error",
        assume_raw: bool = False,
        accept: bool = False,
    ) -> None:
        self.accept = accept
        self.categorical, self.reference, self.ddof = categorical, reference, ddof
        self.constant, self.missing, self.unseen, self.assume_raw = constant, missing, unseen, assume_raw

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _frame(self, X: Any, reset: bool = False) -> Any:
        if _is_named(X) and (reset or hasattr(self, "feature_names_in_")):
            if reset:
                self.feature_names_in_ = np.array(frames.headers(X), dtype=object)
                self.n_features_in_ = len(self.feature_names_in_)
            return X
        finite = "allow-nan" if self.missing != "error" else True
        array = validate_data(self, X, reset=reset, ensure_all_finite=finite, ensure_min_samples=1 + reset)
        return _named(
            array, getattr(self, "feature_names_in_", [f"x{index}" for index in range(array.shape[1])])
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        names = frames.headers(frame)
        data = frames.as_table(frame, names).frame
        if sample_weight is not None:
            data = data.with_columns(
                pl.Series(_WEIGHT, _check_sample_weight(sample_weight, np.empty((len(data), 1))))
            )
        categorical = [self.categorical] if isinstance(self.categorical, str) else list(self.categorical)
        config = Config(
            split={"method": "none"},
            columns={
                "numeric": [name for name in names if name not in categorical],
                "categorical": categorical,
                "reference": dict(self.reference or {}),
                "weight": None if sample_weight is None else _WEIGHT,
            },
            scaling={key: getattr(self, key) for key in ("ddof", "constant", "missing", "unseen")},
        )
        self.artifact_ = Artifact.of(train(config, Sources.open(config, data), Execution(workers=1)))
        return self


class StoredScaler(_Transformer):
    """Applies an existing artifact, or a path or reference to one. `fit` learns nothing."""

    def __init__(
        self,
        artifact: Artifact | PathText,
        *,
        store: PathText | None = None,
        assume_raw: bool = False,
        accept: bool = False,
    ) -> None:
        self.artifact, self.store, self.assume_raw, self.accept = artifact, store, assume_raw, accept

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name != "artifact_":
            raise AttributeError(name)
        # Loaded once, so that an alias which moves does not change a fitted pipeline.
        return self.fit().artifact_

    def _frame(self, X: Any) -> Any:
        if not _is_named(X):
            raise DataError(
                "a stored artifact binds columns by name, and this input has none", "Pass a frame."
            )
        return X

    def fit(self, X: Any = None, y: Any = None) -> Self:
        given = self.artifact
        self.artifact_ = given if isinstance(given, Artifact) else load(given, store=self.store)
        return self
