"""The artifact as Python programs use it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from scalebook.apply.frames import apply_to_frame, measure_frame
from scalebook.apply.operations import Inverse, Measure, Predict, Transform
from scalebook.apply.records import Records
from scalebook.artifact import file
from scalebook.artifact.contents import Contents
from scalebook.artifact.equation import attach
from scalebook.artifact.estimator import equation_of
from scalebook.artifact.manifest import Link
from scalebook.errors import ConfigError
from scalebook.locations import PathText, locate
from scalebook.monitor.drift import DriftReport, assess
from scalebook.reports.coefficients import coefficient_table
from scalebook.staging import write_file
from scalebook.store.archive import load_artifact

Frame = TypeVar("Frame")


class Artifact(Contents):
    """Scaling constants, and perhaps an equation. It never changes. `fit` and `load` make one.

    Methods that take a frame take Polars (eager or lazy), pandas or Arrow, and give the same kind back.

    >>> import polars as pl, scalebook as sb
    >>> config = sb.Config(split={"method": "none"}, columns={"numeric": ["x"]})
    >>> artifact = sb.fit(config, data=pl.DataFrame({"x": [1, 3, 5]}))
    >>> artifact.transform(pl.DataFrame({"x": [7]})).item()
    2.0
    >>> artifact.with_coefficients({"(Intercept)": 10, "x": 4}).predict_record({"x": 7})
    18.0
    """

    def __repr__(self) -> str:
        model = ", with a model" if self.manifest.model else ""
        return f"<Artifact {self.config.name} {self.id[:12]}: {len(self.features)} features{model}>"

    def save(self, path: PathText) -> None:
        """Write the artifact as one Parquet file, replacing any other atomically."""
        write_file(locate(path), file.to_bytes(self))

    def transform(self, frame: Frame, *, assume_raw: bool = False, accept: bool = False) -> Frame:
        """The frame's other columns, then the scaled features, then the scaled target if the frame has it.

        A batch that looks broken raises DriftError, unless `accept` is true.
        """
        return apply_to_frame(Transform(self, assume_raw), frame, accept)

    def inverse_transform(self, frame: Frame, *, assume_scaled: bool = False) -> Frame:
        """Scaled features back in original units, with dummies turned back into their levels as text."""
        return apply_to_frame(Inverse(self, assume_scaled), frame)

    def predict(self, frame: Frame, *, assume_raw: bool = False, accept: bool = False) -> Frame:
        """The frame's columns plus `prediction`. Both are in original units."""
        return apply_to_frame(Predict(self, assume_raw), frame, accept)

    def transform_record(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """`transform` for one dict, with the same policies and the same bits. Safe from any thread."""
        return self._records.transform(record)

    def predict_record(self, record: Mapping[str, Any]) -> float:
        """The prediction for one dict of raw values."""
        return self._records.predict(record)

    @cached_property
    def _records(self) -> Records:
        return Records(self)

    def drift(self, frame: Any, *, assume_raw: bool = False, **thresholds: float) -> DriftReport:
        """Compare raw rows with the training rows. Thresholds are keys of the config's [drift] section."""
        limits = self.config.drift.overridden(**thresholds)
        operation = Measure(self, assume_raw)
        outcome = measure_frame(operation, frame)
        findings = operation.findings(outcome.profile, "the frame") if outcome.profile else []
        return replace(assess(self, outcome.measures, limits), broken=tuple(map(str, findings)))

    def coefficients(self) -> pl.DataFrame:
        """A row per term, the intercept first: standardized, and in original units."""
        return coefficient_table(self)

    def with_coefficients(
        self,
        coefficients: Any,
        *,
        absent_as_zero: bool = False,
        link: Link | None = None,
        offset: str | None = None,
    ) -> "Artifact":
        """A new artifact with an equation that was fitted elsewhere on this one's scaled output.

        `coefficients` maps terms to estimates, or is a fitted linear estimator, whose link is found.
        """
        if not hasattr(coefficients, "keys"):
            coefficients, found = equation_of(coefficients, self.features)
            if link not in (None, found):
                raise ConfigError(f"the estimator's link is {found}, not {link}", "Leave the link out.")
            link = found
        return Artifact.of(attach(self, coefficients, absent_as_zero, link or "identity", offset))

    def to_sql(self, dialect: str, table: str, *, predict: bool = False, keep: Sequence[str] = ()) -> str:
        """A SELECT of the columns in `keep` and the scaled features; or of every column and `prediction`."""
        from scalebook.apply.sql import select

        return select(self, dialect, table, predict, [keep] if isinstance(keep, str) else keep)


def load(artifact: PathText, *, store: PathText | None = None) -> Artifact:
    """Open and verify a file, or an id prefix or `name@alias` in the store (default: SCALEBOOK_STORE)."""
    return Artifact.of(load_artifact(artifact, store))
