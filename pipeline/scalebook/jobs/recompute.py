"""Derive an artifact's constants again from its recorded sources."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from scalebook import digest
from scalebook.artifact.contents import Contents
from scalebook.errors import DataError, InputOutputError, IntegrityError
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.parallel import Pace
from scalebook.phrases import listed
from scalebook.read.files import DataFile, find_files
from scalebook.store.store import Store

# BLAS rounds differently from one processor to the next, so the same bits are not demanded.
_CONSTANT_TOLERANCE, _COEFFICIENT_TOLERANCE = 1e-10, 1e-6


def recompute(store: Store, only: str | None, pace: Pace) -> list[dict[str, Any]]:
    folders: dict[str, list[Path]] = {}
    for entry in store.ledger.entries():
        if "config_folders" in entry:
            found = [(store.folder / one).resolve() for one in entry["config_folders"]]
            folders.setdefault(entry["artifact"], []).extend(found)
    results = []
    for artifact_id in [only] if only else store.ids():
        contents = ancestor = store.load(artifact_id)
        while ancestor.manifest.parent and store.path(ancestor.manifest.parent).exists():
            ancestor = store.load(ancestor.manifest.parent)
        if contents.manifest.origin == "imported":
            result = "unavailable: its constants were imported, without training rows"
        elif ancestor.id not in folders:
            result = (
                "unavailable: it was not fitted in this store, so the place of its sources is not recorded"
            )
        else:
            result = _compare(contents, _refit_anywhere(ancestor, folders[ancestor.id], pace))
        results.append({"artifact": artifact_id, "result": result})
    return results


def _refit_anywhere(contents: Contents, folders: list[Path], pace: Pace) -> Contents:
    """Each fit that gave this id had the same sources, so any of their folders will do."""
    first, *others = dict.fromkeys(folders)
    for folder in others:
        with suppress(IntegrityError):
            return _refit(contents, folder, pace)
    return _refit(contents, first, pace)


def _refit(contents: Contents, folder: Path, pace: Pace) -> Contents:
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
    return train(config, Sources.open(config, assume_raw=True, found=found), pace)


def _compare(stored: Contents, derived: Contents) -> str:
    if stored.id == derived.id:
        return "the same to the bit"
    mine, theirs = stored.constants, derived.constants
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
