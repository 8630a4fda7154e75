"""An artifact's contents, checked when they are made or loaded and never changed."""

import json
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from scalebook import digest
from scalebook.arrays import Floats
from scalebook.artifact.manifest import Fitted, Manifest, library_versions
from scalebook.config import Config
from scalebook.errors import ConfigError, IntegrityError

RESTORE = "Do not use it. Restore it from the store or a backup, or fit it again."
# A job checks one table as it is made, stored and copied, and Pandera takes 30 ms each time.
_PASSED: deque[pl.DataFrame] = deque(maxlen=4)


def identify(table: pl.DataFrame, document: Mapping[str, Any]) -> str:
    """The id covers values. It leaves out where the files were and which versions did the work."""

    def without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
        return {key: value for key, value in mapping.items() if key not in keys}

    config = without(document["config"], "store", "output")
    config["data"] = without(config["data"], "source", "validation", "production")
    sources = [without(source, "location") for source in document["sources"]]
    manifest = without(document, "id", "checksum", "libraries") | {"config": config, "sources": sources}
    return digest.of_value({"table": table.to_dict(as_series=False), "manifest": manifest})


def table_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """The table of constants, with nulls in the columns that are not given."""
    from scalebook_schemas import ARTIFACT

    height = len(columns["feature"])
    given = {"position": range(height), **columns}
    return pl.DataFrame(
        pl.Series(name, given.get(name, [None] * height)).cast(column.dtype.type)
        for name, column in ARTIFACT.columns.items()
    )


def check_table(table: pl.DataFrame, name: str) -> None:
    from scalebook_schemas import ARTIFACT, SchemaBreachError, enforce

    if any(table.schema == other.schema and table.equals(other) for other in tuple(_PASSED)):
        return
    try:
        enforce(ARTIFACT, table)
    except SchemaBreachError as error:
        rows = [breach.row for breach in error.breaches if breach.row is not None and breach.column]
        feature = f" (feature {table['feature'][rows[0]]})" if rows else ""
        raise IntegrityError(f"{name} has invalid constants: {error}{feature}", RESTORE) from None
    _PASSED.append(table.clone())


class Contents:
    def __init__(self, table: pl.DataFrame, footer: str, name: str = "the artifact") -> None:
        check_table(table, name)
        # The id is taken over the JSON as it was written, so later releases can add fields.
        document = json.loads(footer)
        checksum = document.pop("checksum")
        if identify(table, document) != document["id"] or digest.of_value(document) != checksum:
            raise IntegrityError(f"{name} has been altered: its contents do not match its id", RESTORE)
        self._table, self._footer, self._id = table.clone(), footer, str(document["id"])
        self._manifest = Manifest.model_validate(document)
        dummies = [f"{one.column}={level}" for one in self._manifest.categories for level in one.dummies]
        if list(self.features) != [*self.numeric, *dummies]:
            raise IntegrityError(f"the table and the manifest of {name} list different features", RESTORE)

    @classmethod
    def sealed(cls, table: pl.DataFrame, manifest: Manifest) -> Self:
        check_table(table, "the new artifact")
        document = manifest.model_dump(mode="json") | {"libraries": library_versions()}
        document["id"] = identify(table, document)
        return cls(table, json.dumps(document | {"checksum": digest.of_value(document)}))

    @classmethod
    def of(cls, other: "Contents") -> Self:
        """The same checked contents, as this class."""
        same = cls.__new__(cls)
        same.__dict__.update(other.__dict__)
        return same

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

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
    def config(self) -> Config:
        return self._manifest.config

    @property
    def model(self) -> Fitted:
        """The manifest's model, for work that cannot do without one."""
        if self._manifest.model is None:
            raise ConfigError(
                f"artifact {self.id[:12]} only scales: it has no model",
                "Fit it with a [model] section, or attach coefficients that were fitted elsewhere.",
            )
        return self._manifest.model

    @property
    def constants(self) -> pl.DataFrame:
        """A row per feature, then one for the response. Changing this copy changes nothing."""
        return self._table.clone()

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The predictors' names, in order."""
        return tuple(self._table.filter(role="predictor")["feature"])

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The first features: those that are not dummies."""
        return tuple(self._table.filter(pl.col("level").is_null(), role="predictor")["feature"])

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the features are made from, in the order of the training data."""
        if self._manifest.training:
            return self._manifest.training.column_order
        return self.numeric

    @cached_property
    def response(self) -> tuple[float, float]:
        """The response's center and scale."""
        if self._table["role"][-1] != "response":
            return 0.0, 1.0
        return self._table["center"][-1], self._table["scale"][-1]

    @cached_property
    def scaling_id(self) -> str:
        """Shared by artifacts that scale alike, such as a parent and its child with coefficients."""
        return digest.of_value(self._table.select("feature", "center", "scale").rows())

    def per_feature(self, column: str) -> Floats:
        """A column of the table for the predictors, read-only, with NaN for null."""
        values = np.asarray(self._table[column].head(len(self.features)).to_numpy(), np.float64)
        values.flags.writeable = False
        return values
