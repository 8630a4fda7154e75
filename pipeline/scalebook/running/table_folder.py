"""Write a model's look-up tables to a folder, which then has no table of any other model."""

import json
import re
from contextlib import suppress
from pathlib import Path

from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError, InputOutputError
from scalebook.files.locations import Location, is_there, read_bytes
from scalebook.files.staging import Staging
from scalebook.phrases import listed
from scalebook.reports.lookup_tables import INDEX, lookup_tables
from scalebook.running.job import Job
from scalebook.sinks import places


def stage_tables(job: Job, staging: Staging, folder: Location, artifact: Artifact) -> list[str]:
    """Gives the names of the files."""
    if is_there(folder, as_folder=False):
        raise ConfigError(f"--tables needs a folder, and {folder} is a file", "Name a new folder.")
    files, earlier = lookup_tables(artifact), _earlier_files(folder)
    present = {name for name in files if is_there(folder / name, as_folder=False)}
    if isinstance(folder, Path):
        present |= {path.name for path in folder.glob("*.csv")}
    if foreign := sorted(present - earlier):
        raise ConfigError(
            f"{folder} has {listed(foreign)}, which scalebook did not write as tables",
            "An engine would take any CSV file there for a table. Name a new folder.",
        )
    places.check_file(folder / INDEX)
    for name in sorted(earlier - files.keys()):
        staging.remove(folder / name)
    for name, content in files.items():
        staging.write(folder / name, content)
    levels = (level for category in artifact.design.categories for level in category.levels)
    if like_formulas := [level for level in levels if re.match(r"[-+=@](?![0-9.]+$)", level)]:
        job.warn(
            f"the tables have each level as it is, and a spreadsheet would take {listed(like_formulas)} "
            "for a formula. To review them, use a report in .xlsx."
        )
    return sorted(files)


def _earlier_files(folder: Location) -> set[str]:
    """Those that the folder's index lists. Anyone can edit it, so only names like those of tables count."""
    with suppress(InputOutputError, ValueError, KeyError, TypeError):
        names = json.loads(read_bytes(folder / INDEX))["files"]
        return {INDEX, *(name for name in names if re.fullmatch(r"(missing/)?[\w-]+\.csv", name))}
    return set()
