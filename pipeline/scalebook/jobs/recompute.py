"""Derive an artifact's constants again from its recorded sources."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from scalebook import digest
from scalebook.artifact.contents import Contents
from scalebook.errors import ConfigError, DataError, InputOutputError, IntegrityError
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.locations import locate
from scalebook.parallel import Execution
from scalebook.phrases import listed
from scalebook.read.files import DataFile, find_files
from scalebook.store.archive import Archive
from scalebook.store.events import Made

# BLAS rounds differently from one processor to the next, so the same bits are not demanded.
_CONSTANT_TOLERANCE, _COEFFICIENT_TOLERANCE = 1e-10, 1e-6


def recompute(archive: Archive | None, only: Contents | None, execution: Execution) -> list[dict[str, Any]]:
    folders: dict[str | None, list[Path]] = {}
    for entry in archive.ledger.entries() if archive else ():
        if archive and isinstance(entry.event, Made) and entry.event.config_folders:
            found = [(archive.folder / one).resolve() for one in entry.event.config_folders]
            folders.setdefault(entry.artifact, []).extend(found)
    results = {}
    for contents in [only] if only or not archive else map(archive.load, archive.ids()):
        assert contents is not None
        fitted = _fitted_ancestor(archive, contents)
        places = folders.get(fitted.id) or _unrecorded_folder(fitted)
        if contents.manifest.origin == "imported":
            results[contents.id] = "unavailable: its constants were imported, without training rows"
        elif not all(source.sha256 for source in fitted.manifest.sources):
            results[contents.id] = "unavailable: it was fitted on a frame"
        elif not places:
            results[contents.id] = (
                "unavailable: no ledger entry says where its sources are, and they are not here"
            )
        else:
            results[contents.id] = _compare(contents, _refit_anywhere(fitted, places, execution))
    if all(result.startswith("unavailable") for result in results.values()):
        reasons = listed(f"{artifact_id[:12]} is {result}" for artifact_id, result in results.items())
        raise ConfigError(
            "nothing could be derived again, so nothing was checked: "
            f"{reasons or 'the store has no artifacts'}",
            "Give the store that it was fitted in, or run this in the folder of its config.",
        )
    return [{"artifact": artifact_id, "result": result} for artifact_id, result in results.items()]


def _fitted_ancestor(archive: Archive | None, contents: Contents) -> Contents:
    while archive and contents.manifest.parent and archive.path(contents.manifest.parent).exists():
        contents = archive.load(contents.manifest.parent)
    return contents


def _unrecorded_folder(contents: Contents) -> list[Path]:
    """The working folder will do if every source has a full address, or is found from here."""
    sources = [locate(source.location) for source in contents.manifest.sources]
    relative = [one for one in sources if isinstance(one, Path) and not one.is_absolute()]
    return [Path()] if all(one.is_file() for one in relative) else []


def _refit_anywhere(contents: Contents, folders: list[Path], execution: Execution) -> Contents:
    """Each fit that gave this id had the same sources, so any of their folders will do."""
    first, *others = dict.fromkeys(folders)
    for folder in others:
        with suppress(IntegrityError):
            return _refit(contents, folder, execution)
    return _refit(contents, first, execution)


def _refit(contents: Contents, folder: Path, execution: Execution) -> Contents:
    config = contents.config.relative_to(folder)
    found: dict[str, list[DataFile]] = {}
    searched: dict[tuple[str, int | None], dict[str, DataFile]] = {}
    remedy = (
        "Put the original back. To check one artifact alone, name it: scalebook verify ARTIFACT --recompute."
    )
    for source in contents.manifest.sources:
        where = f"the source {source.location} of artifact {contents.id[:12]}"
        if (key := (source.role, source.delta_version)) not in searched:
            try:
                files = find_files(getattr(config.data, source.role), folder, source.delta_version)
            except (InputOutputError, DataError) as error:
                raise IntegrityError(f"{where} is gone: {error.problem}", remedy) from None
            searched[key] = {file.location: file for file in files}
        # Files that have joined the folder since are left out.
        if (file := searched[key].get(source.location)) is None:
            raise IntegrityError(f"{where} is gone from {folder}", remedy)
        if digest.of_file(file.path) != source.sha256:
            raise IntegrityError(f"{where} has changed since the fit: {file.path}", remedy)
        found.setdefault(source.role, []).append(file)
    return train(config, Sources.open(config, assume_raw=True, found=found), execution)


def _compare(stored: Contents, derived: Contents) -> str:
    mine, theirs = stored.constants, derived.constants
    # An older format's id differs from today's, though its numbers may not.
    if mine.equals(theirs) and (stored.manifest.rows, stored.manifest.model) == (
        derived.manifest.rows,
        derived.manifest.model,
    ):
        return "the same to the bit"
    wrong = ["the features or the row counts"]
    if mine["feature"].equals(theirs["feature"]) and stored.manifest.rows == derived.manifest.rows:
        room = _CONSTANT_TOLERANCE * theirs["scale"] + 1e-15 * theirs["center"].abs()
        off = ((mine["center"] - theirs["center"]).abs() > room) | (
            (mine["scale"] - theirs["scale"]).abs() > room
        )
        wrong = mine["feature"].filter(off).to_list()
        if stored.manifest.model and stored.model.origin == "solved":
            a, b = (
                np.append(one.per_feature("coefficient"), one.model.intercept) for one in (stored, derived)
            )
            if not np.allclose(
                a, b, rtol=_COEFFICIENT_TOLERANCE, atol=_COEFFICIENT_TOLERANCE * np.abs(b[:-1]).max()
            ):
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
