"""Bring in what was learned elsewhere: coefficients, a table of constants, or a fitted StandardScaler."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scalebook import digest
from scalebook.api import Artifact
from scalebook.arrays import Floats
from scalebook.artifact import equation
from scalebook.artifact.contents import Contents, table_of
from scalebook.artifact.manifest import Link, Manifest, SourceFile
from scalebook.config import Config, Reading
from scalebook.errors import ConfigError, DataError
from scalebook.jobs.job import ArtifactLike, Job, Result, artifact_files, input_file, reading_with
from scalebook.jobs.new_artifact import check_destination, publish_artifact
from scalebook.limits import FEATURES, LARGEST_VALUE, SMALLEST_SPREAD
from scalebook.locations import PathText, locate
from scalebook.phrases import listed
from scalebook.read import values
from scalebook.read.contract import Contract, Use
from scalebook.read.files import find_files, unchanged
from scalebook.read.source import Source, batches
from scalebook.store.archive import Archive
from scalebook.store.events import Made


def _named_numbers(
    job: Job, path: str, key: str, columns: Sequence[str], reading: Reading
) -> tuple[list[str], Floats]:
    """A small table with a name in each row and numbers beside it."""
    uses: list[tuple[str, Use]] = [(key, "category"), *((column, "number") for column in columns)]
    files = find_files([path], Path())
    with unchanged(files):
        job.inputs = [input_file(file, digest.of_file(file.path)) for file in files]
        # A feature may well be called "total".
        source = Source.of_files(files, Contract(tuple(uses)), reading.overridden(totals_row="keep"))
        return _rows(source, path, key, columns)


def _rows(source: Source, path: str, key: str, columns: Sequence[str]) -> tuple[list[str], Floats]:
    names: list[str] = []
    parts = [np.empty((len(columns), 0))]
    for task in source.tasks(None, FEATURES):
        for batch in batches(task):
            text, numbers = batch.column(key).cast(str).str.strip_chars(), values.numbers(batch, columns)[0]
            batch.flag(key, text.is_null(), "is empty", "Name every row.")
            for column, row in zip(columns, numbers, strict=True):
                batch.flag(column, np.isnan(row), "has no number", "Give every row one.")
            batch.raise_faults()
            names += text.to_list()
            parts.append(numbers)
        if len(names) > FEATURES + 1:
            raise DataError(
                f"{path} has more than the limit of {FEATURES:,} features", "Check that it is the right file."
            )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{path} lists a {key} more than once: {listed(twice)}", "Keep one row for each.")
    return names, np.hstack(parts)


def _plain(term: str) -> str:
    """R writes a name such as region=south in backticks, and exports lose the spaces around a name."""
    return unicodedata.normalize("NFC", term.removeprefix("`").removesuffix("`").strip())


def attach(
    artifact: ArtifactLike,
    coefficients: PathText,
    *,
    output: PathText | None = None,
    link: Link = "identity",
    offset: str | None = None,
    absent_as_zero: bool = False,
    store: PathText | None = None,
    run_id: str | None = None,
    note: str | None = None,
    **reading: Any,
) -> Result:
    """Make a new artifact from a table of terms and estimates, fitted on this one's scaled output."""
    with Job("attach", Archive.given(store), run_id=run_id, note=note) as job:
        parent, target = job.load(artifact), locate(output) if output else None
        check_destination(job, target, [locate(coefficients), *artifact_files(artifact)])
        path = os.fspath(coefficients)
        terms, (estimates,) = _named_numbers(
            job, path, "term", ["estimate"], reading_with(Reading(), reading)
        )
        exact, known = set(parent.features), {_plain(name): name for name in parent.features}
        terms = [term if term in exact else known.get(_plain(term), term) for term in terms]
        if len(set(terms)) < len(terms):
            raise DataError(f"{path} lists a term in two spellings", "Keep one row for each.")
        given = dict(zip(terms, estimates.tolist(), strict=True))
        child = equation.attach(parent, given, absent_as_zero, link, offset)
        if job.archive:
            job.archive.add(parent)
        return publish_artifact(job, child, target, Made(parent=parent.id))


def _imported(
    name: str, features: list[str], center: Floats, scale: Floats, source: SourceFile, **scaling: Any
) -> Contents:
    if not features:
        raise DataError(f"{source.location} lists no features", "Give it a row for each.")
    usable = (scale >= SMALLEST_SPREAD) & (scale <= LARGEST_VALUE) & (np.abs(center) <= LARGEST_VALUE)
    if not usable.all():
        raise DataError(
            f"there is no usable center and scale for {listed(np.array(features)[~usable])}",
            "A scale is a positive number. A constant column has none: leave it out.",
        )
    config = Config(name=name, split={"method": "none"}, columns={"numeric": features}, scaling=scaling)
    columns = {"feature": features, "role": ["predictor"] * len(features), "column": features}
    manifest = Manifest(origin="imported", config=config, rows=None, training=None, sources=(source,))
    return Contents.sealed(table_of(columns | {"center": center + 0.0, "scale": scale}), manifest)


def import_constants(
    constants: PathText,
    *,
    output: PathText | None = None,
    name: str | None = None,
    missing: str = "error",
    store: PathText | None = None,
    run_id: str | None = None,
    note: str | None = None,
    **reading: Any,
) -> Result:
    """The command `import`: make an artifact from a table with the columns feature, center and scale."""
    with Job("import", Archive.given(store), run_id=run_id, note=note) as job:
        where, target, path = locate(constants), locate(output) if output else None, os.fspath(constants)
        check_destination(job, target, [where])
        settings = reading_with(Reading(), reading)
        features, (center, scale) = _named_numbers(job, path, "feature", ["center", "scale"], settings)
        source = SourceFile(role="constants", location=path, sha256=job.inputs[0].sha256)
        name = name or where.name.partition(".")[0].replace("@", "-")
        contents = _imported(name, features, center, scale, source, missing=missing)
        return publish_artifact(job, contents, target, Made())


def from_scaler(
    scaler: Any, features: Sequence[str] | None = None, *, name: str = "imported", missing: str = "error"
) -> Artifact:
    """An artifact with a fitted StandardScaler's constants. Name the features if it has no names."""
    if not all(hasattr(scaler, attribute) for attribute in ("mean_", "scale_", "var_", "with_mean")):
        raise ConfigError(
            f"{type(scaler).__name__} is not a fitted StandardScaler",
            "Pass one, or import a table of centers and scales.",
        )
    own = getattr(scaler, "feature_names_in_", None)
    names = list(
        map(str, own if features is None and own is not None else features if features is not None else ())
    )
    if len(names) != scaler.n_features_in_ or (own is not None and names != list(own)):
        raise ConfigError(
            f"the scaler has {scaler.n_features_in_} features, and the names given do not match them",
            "Pass features=[...], in the order of the array that it was fitted on.",
        )
    center = np.array(scaler.mean_, np.float64) if scaler.with_mean else np.zeros(len(names))
    scale = np.ones(len(names))
    if scaler.with_std:
        # scikit-learn puts 1 in place of a constant column's scale.
        scale = np.where((scaler.scale_ == 1) & ~np.isclose(scaler.var_, 1), 0, scaler.scale_).astype(
            np.float64
        )
    source = SourceFile(role="constants", location="a scikit-learn StandardScaler")
    return Artifact.of(_imported(name, names, center, scale, source, ddof=0, missing=missing))
