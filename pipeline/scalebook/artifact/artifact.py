"""The artifact, as Python programs use it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from scalebook.apply.intake import Preparation
from scalebook.apply.inverse import Inverse
from scalebook.apply.operations import PREDICTION, Evaluate, Explain, Measure, Predict, Transform
from scalebook.artifact import attaching, file, format1, identity, notebook, schemas, storing, units
from scalebook.artifact.baseline import baseline_of
from scalebook.artifact.coefficients import coefficient_table
from scalebook.artifact.conversion import with_equation
from scalebook.artifact.estimator import check_offset, equation_of
from scalebook.artifact.manifest import Manifest, StoredModel
from scalebook.artifact.rating import rating_table
from scalebook.backends.frames import FrameWork, drift_of_frame, scores_of_frame
from scalebook.backends.records import Records
from scalebook.config import Config
from scalebook.design.design import Design, no_model
from scalebook.design.families import Link
from scalebook.errors import ConfigError, extra
from scalebook.files import digest
from scalebook.files.locations import Location, PathText, locate
from scalebook.files.staging import write_file
from scalebook.monitor.drift import DriftReport
from scalebook.split.frame import split_frame

if TYPE_CHECKING:
    from pandera.polars import DataFrameSchema

Frame = TypeVar("Frame")


class Artifact:
    """A learned design, and perhaps an equation. It never changes. `fit` and `load` make one.

    Methods that take a frame take Polars (eager or lazy), pandas or Arrow, and give the same kind back.

    >>> import polars as pl, scalebook as sb
    >>> config = sb.Config(split={"method": "none"}, columns={"numeric": ["x"]})
    >>> artifact = sb.fit(config, data=pl.DataFrame({"x": [1, 3, 5]}))
    >>> artifact.transform(pl.DataFrame({"x": [7]})).item()
    2.0
    >>> artifact.with_coefficients({"(Intercept)": 10, "x": 4}).predict_record({"x": 7})
    18.0
    """

    def __init__(self, table: pl.DataFrame, footer: str, name: str = "the artifact") -> None:
        self._hold(table, footer, identity.verified(table, footer, name))

    def _hold(self, table: pl.DataFrame, footer: str, document: dict[str, Any]) -> None:
        self._table = table.clone()
        self._footer = footer
        self._id = str(document["id"])
        self._manifest = Manifest.model_validate(format1.upgraded(document, table))
        self._design = storing.design_of(table, self._manifest)

    @classmethod
    def sealed(cls, table: pl.DataFrame, manifest: Manifest) -> "Artifact":
        """A new artifact, with the id and the checksum of these contents."""
        artifact = cls.__new__(cls)
        artifact._hold(table, *identity.sealed(table, manifest))
        return artifact

    @classmethod
    def read(cls, path: Location) -> "Artifact":
        return file.load(path, cls)

    def __reduce__(self) -> tuple[object, ...]:
        return Artifact, (self._table, self._footer)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        model = ", with a model" if self.manifest.model else ""
        return f"<Artifact {self.config.name} {self.id[:12]}: {len(self.features)} features{model}>"

    def _repr_html_(self) -> str:
        return notebook.as_html(self.config.name, self.id, self._table, self._manifest)

    @property
    def id(self) -> str:
        return self._id

    @property
    def footer(self) -> str:
        """The manifest as it is stored."""
        return self._footer

    @property
    def manifest(self) -> Manifest:
        return self._manifest

    @property
    def design(self) -> Design:
        return self._design

    @property
    def constants(self) -> pl.DataFrame:
        """A row per feature, then one for the response. Changing this copy changes nothing."""
        return self._table.clone()

    @property
    def features(self) -> tuple[str, ...]:
        return self._design.names

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the features are made from, in the order of the training data."""
        return self._design.columns

    @property
    def input_schema(self) -> "DataFrameSchema":
        """A Pandera schema for raw Polars frames: names, types, finite values, and order if it is strict."""
        return schemas.input_schema(self.preparation)

    @property
    def output_schema(self) -> "DataFrameSchema":
        """A Pandera schema for what `transform` gives: the features in order, as finite Float64."""
        return schemas.output_schema(self._design)

    @cached_property
    def config(self) -> Config:
        return storing.config_of(self._manifest)

    @property
    def model(self) -> StoredModel:
        """The manifest's model, for work that cannot do without one."""
        if self._manifest.model is None:
            raise no_model()
        return self._manifest.model

    @cached_property
    def preparation(self) -> Preparation:
        scaling: list[object] = list(self._table.select("feature", "center", "scale").rows())
        if self._manifest.steps:
            scaling.append(self._manifest.steps)
        known = self._table.select("feature", "minimum", "maximum").drop_nulls()
        ranges = {feature: (minimum, maximum) for feature, minimum, maximum in known.iter_rows()}
        return Preparation(
            self.id,
            digest.of_value(scaling),
            self._design,
            baseline_of(self._design, self._manifest, ranges),
        )

    @cached_property
    def _records(self) -> Records:
        return Records(self.preparation)

    @cached_property
    def _work(self) -> Callable[..., FrameWork]:
        """Gives an operation, which is prepared once for each set of its arguments."""
        preparation = self.preparation
        return lru_cache(16)(lambda kind, *given, **named: FrameWork(kind(preparation, *given, **named)))

    def to_bytes(self) -> bytes:
        return file.to_bytes(self._table, self._footer)

    def save(self, path: PathText) -> None:
        """Write the artifact as one Parquet file, replacing any other atomically."""
        write_file(locate(path), self.to_bytes())

    def split(self, frame: Frame) -> dict[str, Frame]:
        """The frame's "train", "validation" and "production" rows, by the rule that the fit used."""
        if self._manifest.rows is None:
            raise ConfigError(
                "this artifact's constants were imported, so it has no rule to split by", "Fit one that has."
            )
        return split_frame(frame, self.config, self._manifest.rows.train)

    def transform(self, frame: Frame, *, assume_raw: bool = False, accept: bool = False) -> Frame:
        """The frame's other columns, then the scaled features, then the scaled target if the frame has it.

        A batch that looks broken raises DriftError, unless `accept` is true.
        """
        return self._work(Transform, assume_raw)(frame, accept)

    def inverse_transform(self, frame: Frame, *, assume_scaled: bool = False) -> Frame:
        """Scaled features back in original units, with dummies turned back into their levels as text."""
        return self._work(Inverse, assume_scaled)(frame)

    def predict(
        self, frame: Frame, *, as_: str = PREDICTION, assume_raw: bool = False, accept: bool = False
    ) -> Frame:
        """The frame's columns plus the prediction, under the name `as_`. Both are in original units."""
        return self._work(Predict, assume_raw, column=as_)(frame, accept)

    def explain(
        self, frame: Frame, *, keep: Sequence[str] = (), assume_raw: bool = False, accept: bool = False
    ) -> Frame:
        """`(Intercept)`, and what each column, interaction, pair and offset adds to it on the link's scale.

        A row's sum, through the link, is its prediction. An exposure adds its logarithm. Of the frame's own
        columns, only those in `keep` stay.
        """
        kept = [keep] if isinstance(keep, str) else keep
        return self._work(Explain, assume_raw, keep=tuple(kept))(frame, accept)

    def transform_record(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """`transform` for one dict, with the same policies and the same bits. Safe from any thread."""
        return self._records.transform(record)

    def predict_record(self, record: Mapping[str, Any]) -> float:
        """The prediction for one dict of raw values."""
        return self._records.predict(record)

    def drift(self, frame: Any, *, assume_raw: bool = False, **thresholds: float) -> DriftReport:
        """Compare raw rows with the training rows. Thresholds are keys of the config's [drift] section."""
        limits = self.config.drift.overridden(**thresholds)
        return drift_of_frame(Measure(self.preparation, assume_raw), frame, limits)

    def evaluate(
        self,
        frame: Any,
        *,
        by: Sequence[str] | str = (),
        against: str | None = None,
        assume_raw: bool = False,
        accept: bool = False,
    ) -> dict[str, Any]:
        """Deviance, totals, the Gini index, and tables by decile and by level, for raw rows with a target.

        `by` names more columns to give totals by. `against` names a column of premiums or predictions.
        """
        return scores_of_frame(Evaluate(self.preparation, assume_raw, by=by, against=against), frame, accept)

    def coefficients(self) -> pl.DataFrame:
        """A row per term, the intercept first: standardized, and in original units."""
        return coefficient_table(self._design, self._manifest)

    def rating_table(self) -> pl.DataFrame:
        """For a log link: the rate of a base policy, then the relativities of levels, bands and values."""
        return rating_table(self._design, self._manifest)

    def with_coefficients(
        self,
        coefficients: Any,
        *,
        absent_as_zero: bool = False,
        link: Link | None = None,
        offset: str | None = None,
        data: Any = None,
        accept: bool = False,
    ) -> "Artifact":
        """A new artifact with an equation that was fitted elsewhere on this one's scaled output.

        `coefficients` maps terms to estimates, or is a fitted linear model, whose link is found.
        Coefficients that look like ones in original units are refused. With `data`, a frame of raw rows, so
        are those that do clearly worse than a constant.
        """
        if self._manifest.tariff:
            raise ConfigError(
                "a tariff takes no other coefficients", "Attach them to a model, and combine again."
            )
        estimator = None
        if not hasattr(coefficients, "keys"):
            estimator = coefficients
            coefficients, estimator_link = equation_of(estimator, self._design)
            if link not in (None, estimator_link):
                problem = f"the estimator's link is {estimator_link}, not {link}"
                raise ConfigError(problem, "Leave the link out.")
            link = estimator_link
        facts = attaching.model_facts(self._design, self.config, link, offset)
        check_offset(estimator, facts["exposure"] or facts["offset"])
        intercept, slopes = attaching.intercept_and_slopes(self._design, coefficients, absent_as_zero)
        manifest = self._manifest.model_copy(update={"parent": self.id})
        child = Artifact.sealed(*with_equation(self._table, manifest, intercept, slopes, **facts))
        if data is not None:
            return child.checked(child.evaluate(data, accept=accept), "the frame", accept)
        objection = units.objection_without_rows(child.design, self._design, manifest, self.config)
        if objection and not accept:
            raise objection
        return child

    def checked(
        self, scores: dict[str, Any], rows: str, accept: bool, is_training: bool = False
    ) -> "Artifact":
        """A copy of this attached model that records its scores. Bad scores are refused unless accepted."""
        objection = attaching.objection(scores, rows, is_training) or units.objection_by_scores(
            scores, rows, is_training
        )
        if objection and not accept:
            raise objection
        scored_on = "the training rows" if is_training else "other rows"
        facts = {"scores": scores | {"accepted": bool(objection)}, "scored_on": scored_on}
        highest_rate = scores.get("highest_rate") if is_training else None
        model = self.model.model_copy(update=facts | {"highest_rate": highest_rate})
        return Artifact.sealed(self._table, self._manifest.model_copy(update={"model": model}))

    def to_sql(
        self,
        dialect: str,
        table: str | None = None,
        *,
        from_: str | None = None,
        predict: bool = False,
        as_: str = PREDICTION,
        keep: Sequence[str] = (),
    ) -> str:
        """A SELECT of the columns in `keep` and the scaled features; or of every column and the prediction.

        `table` is a name, which is quoted. `from_` is any relation, and is used as it is written.
        """
        from scalebook.backends.sql.query import select

        kept = [keep] if isinstance(keep, str) else keep
        return select(self.preparation, dialect, table, from_, as_ if predict else None, kept)

    def to_onnx(self, *, predict: bool = False, as_: str | None = None) -> bytes:
        """The file of an ONNX model that gives the scaled features, or the prediction, from raw columns.

        Its one output is named "features" or "prediction", unless `as_` names it.
        """
        with extra("onnx", "an ONNX model"):
            from scalebook.backends.onnx.model import serialized_model

        default_name = PREDICTION if predict else "features"
        return serialized_model(self.preparation, predict, default_name if as_ is None else as_)
