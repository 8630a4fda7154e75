"""Derive an artifact's constants again from its recorded sources."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.storing import config_as_fitted
from scalebook.design.float32 import configured_readings
from scalebook.errors import ConfigError, DataError, IntegrityError
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.parallel.threads import Execution
from scalebook.phrases import listed
from scalebook.results import Json
from scalebook.running.recorded import (
    Recorded,
    RetiredError,
    Site,
    config_folders,
    fitted_ancestor,
    recorded_parts,
    unrecorded_folders,
)
from scalebook.sources.passes import digests_of
from scalebook.store.archive import Archive
from scalebook.tariff.combining import Balance, combined, request_of

# BLAS rounds differently from one processor to the next, so the same bits are not demanded.
_CONSTANT_TOLERANCE, _COEFFICIENT_TOLERANCE = 1e-10, 1e-6


def recompute(archive: Archive | None, only: Artifact | None, execution: Execution) -> list[Json]:
    """For each artifact, the `result` in words and the sources that were `read`."""
    sites = config_folders(archive)
    checks = []
    for artifact in _chosen(archive, only):
        if artifact.manifest.tariff:
            checks.append({"artifact": artifact.id, "result": _recombined(archive, artifact), "read": []})
            continue
        fitted = fitted_ancestor(archive, artifact)
        recorded = [site for site in sites.get(fitted.id, ()) if site.moved(fitted.config) is not None]
        result, read = _outcome(artifact, fitted, recorded or unrecorded_folders(fitted), execution)
        checks.append({"artifact": artifact.id, "result": result, "read": read})
    if not any(check["read"] for check in checks):
        reasons = listed(f"{check['artifact'][:12]} is {check['result']}" for check in checks)
        raise ConfigError(
            "nothing could be derived again, so nothing was checked: "
            f"{reasons or 'the store has no artifacts'}",
            "Put the sources back, give the store that it was fitted in, or run this in its config's folder.",
        )
    return checks


def _chosen(archive: Archive | None, only: Artifact | None) -> Iterable[Artifact]:
    """A tariff brings its models."""
    if only is None:
        assert archive is not None
        return map(archive.load, archive.ids())
    return [only, *_models_of(archive, only)]


def _models_of(archive: Archive | None, artifact: Artifact) -> list[Artifact]:
    models = artifact.manifest.tariff.models if artifact.manifest.tariff else ()
    return [archive.load(model.id) for model in models if archive and archive.has(model.id)]


def _recombined(archive: Archive | None, tariff: Artifact) -> str:
    record, models = tariff.manifest.tariff, _models_of(archive, tariff)
    assert record is not None
    if len(models) < len(record.models):
        return "unavailable: its models are not in the store"
    derived = combined(tariff.config.name, request_of(tariff), models, Balance(record.balance))
    mine, theirs = (np.append(side.design.model.slopes, side.model.intercept) for side in (tariff, derived))
    has_same_design = tariff.design.features == derived.design.features and not _moved_steps(
        tariff, derived, 0
    )
    if not (has_same_design and np.allclose(mine, theirs, _CONSTANT_TOLERANCE, _CONSTANT_TOLERANCE)):
        raise IntegrityError(
            f"tariff {tariff.id[:12]} does not follow from its models and its recorded terms",
            "Do not use it. Combine it again, and compare the two with `scalebook diff`.",
        )
    return "the same from its models and its recorded terms"


def _outcome(
    artifact: Artifact, fitted: Artifact, sites: list[Site], execution: Execution
) -> tuple[str, list[str]]:
    if artifact.manifest.origin == "imported":
        return "unavailable: its constants were imported, without training rows", []
    if not all(source.sha256 for source in fitted.manifest.sources):
        return "unavailable: it was fitted on a frame", []
    if not sites:
        return "unavailable: no ledger entry says where its sources are, and they are not here", []
    with ExitStack() as stack:
        try:
            parts = recorded_parts(fitted, sites, stack)
        except RetiredError as error:
            return f"retired: {error.problem}", []
        read = [part.origin for of_role in parts.values() for part in of_role]
        return _checked(artifact, fitted, parts, execution), read


def _checked(artifact: Artifact, fitted: Artifact, parts: Recorded, execution: Execution) -> str:
    try:
        return _compare(artifact, _derived(fitted, parts, execution, only_widens=False))
    except (DataError, IntegrityError):
        if not any(configured_readings(fitted.config).values()):
            raise
        # An earlier release may have fitted it, with Float32 cells in the band below their edge.
        return _compare(artifact, _derived(fitted, parts, execution, only_widens=True))


def _derived(fitted: Artifact, parts: Recorded, execution: Execution, only_widens: bool) -> Artifact:
    with ExitStack() as stack:
        config = config_as_fitted(fitted.manifest)
        sources = Sources.open(config, parts, None, True, execution, only_widens)
        digests = stack.enter_context(digests_of(sources.parts, execution))
        return train(config, sources, execution, digests).artifact


def _moved_steps(stored: Artifact, derived: Artifact, tolerance: float) -> list[str]:
    """The features whose fills, bounds, edges, knots or levels are not the same."""

    def same(a: Any, b: Any, room: float) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return abs(a - b) <= tolerance * max(room, abs(b))
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(same(a[key], b[key], room) for key in a)
        if isinstance(a, tuple) and isinstance(b, tuple):
            return len(a) == len(b) and all(same(*pair, room) for pair in zip(a, b, strict=True))
        return bool(a == b)

    pairs = zip(stored.design.features, derived.design.features, strict=False)
    moved = [a.name for a, b in pairs if not same(asdict(a.value), asdict(b.value), b.scale)]
    meanings = [
        {
            category.column: (category.levels, category.aliases, category.missing, category.unseen)
            for category in side.design.categories
        }
        for side in (stored, derived)
    ]
    return moved + [column for column in meanings[0] if meanings[0][column] != meanings[1].get(column)]


def _same_coefficients(stored: Artifact, derived: Artifact) -> bool:
    mine, theirs = (np.append(side.design.model.slopes, side.model.intercept) for side in (stored, derived))
    room = _COEFFICIENT_TOLERANCE * (np.abs(theirs) + np.abs(theirs[:-1]).max())
    # Where every slope is 0, a coefficient may be all rounding. It is then judged by its effect.
    training, unit = derived.manifest.training, 1.0
    if derived.design.model.link == "identity" and training and training.target_deviation:
        unit = training.target_deviation / derived.design.response_constants[1]
    features = derived.constants.filter(role="predictor")
    ranges = ((features["maximum"] - features["minimum"]) / features["scale"]).to_numpy()
    room += _CONSTANT_TOLERANCE * unit / np.append(ranges, 1)
    return bool((np.abs(mine - theirs) <= room).all())


def _compare(stored: Artifact, derived: Artifact) -> str:
    mine, theirs = stored.constants, derived.constants
    # An older format's id differs from today's, though its numbers may not.
    same_rows = stored.manifest.rows == derived.manifest.rows
    if (
        mine.equals(theirs)
        and same_rows
        and stored.design.equation == derived.design.equation
        and not _moved_steps(stored, derived, 0)
    ):
        return "the same to the bit"
    wrong = ["the features or the row counts"]
    if mine["feature"].equals(theirs["feature"]) and same_rows:
        room = _CONSTANT_TOLERANCE * theirs["scale"] + 1e-15 * theirs["center"].abs()
        off = ((mine["center"] - theirs["center"]).abs() > room) | (
            (mine["scale"] - theirs["scale"]).abs() > room
        )
        wrong = mine["feature"].filter(off).to_list() + _moved_steps(stored, derived, _CONSTANT_TOLERANCE)
        is_solved = stored.manifest.model and stored.model.origin == "solved"
        if is_solved and not _same_coefficients(stored, derived):
            wrong.append("the coefficients")
    if wrong:
        raise IntegrityError(
            f"artifact {stored.id[:12]} does not follow from its sources: they give other values for "
            f"{listed(wrong)}",
            "Do not use it. Fit it again, and compare the two with `scalebook diff`.",
        )
    attached = stored.manifest.model and stored.model.origin == "attached"
    return (
        "the same constants; attached coefficients cannot be derived here"
        if attached
        else "the same to rounding"
    )
