"""The output folder of `run`, which holds one run's whole set of files."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from scalebook.artifact.artifact import Artifact
from scalebook.config import SIDES
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError, ScalebookError, file_access
from scalebook.files import digest
from scalebook.files.locations import Location, files_under, is_there, open_input, read_bytes
from scalebook.files.staging import Staging
from scalebook.sinks import places
from scalebook.sources.columnar import ParquetTable
from scalebook.store.events import Removal

# How each file of a run starts, or what it has near its start.
_SIGNS = {
    "coefficients.csv": b"term,standardized,original",
    "rating_table.csv": b"factor,level,is_base",
    "report.html": b"scalebook report</title>",
    "run.json": b'"complete": true,\n "artifact":',
}
_NAMES = (*(f"{name}.parquet" for name in SIDES), "artifact.parquet", *_SIGNS)


class RunFolder:
    def __init__(self, folder: Location, staging: Staging) -> None:
        self.folder, self._staging = folder, staging
        for name in _NAMES:
            staging.check(folder / name)
        places.check_file(folder / "train.parquet")
        for name in files_under(folder):
            if "/" in name and "=" in name.partition("/")[0]:
                raise ConfigError(
                    f"{folder} holds partitions, such as {name}, and this run's files would be read as more",
                    "Give the run an output folder of its own.",
                )
        self.check_replaceable(["train.parquet", "artifact.parquet", "report.html", "run.json"])

    def check_replaceable(self, names: Collection[str]) -> None:
        for name in names:
            if is_there(self.folder / name, as_folder=False) and not self._is_a_runs(name):
                raise ConfigError(
                    f"{self.folder / name} is not as a run wrote it, so it may be yours and is left alone",
                    "Move it away, or give the config another output folder.",
                )

    def _is_a_runs(self, name: str) -> bool:
        """A killed run leaves no run.json, so each file must show it by itself too."""
        path, recorded = self.folder / name, self._recorded_files().get(name)
        with suppress(ScalebookError), file_access("read", path):
            if name.removesuffix(".parquet") in SIDES:
                table = ParquetTable(path, name)
                return bool(stamp_of(table)) and (recorded is None or recorded.get("rows") == table.height)
            if recorded:
                return bool(recorded.get("sha256") == digest.of_file(path))
            if name == "artifact.parquet":
                return bool(Artifact.read(path))
            with open_input(path) as start:
                return _SIGNS[name] in start.read(2000)
        return False

    def _recorded_files(self) -> dict[str, dict[str, Any]]:
        with suppress(ScalebookError, ValueError, LookupError, TypeError, AttributeError):
            return {
                name: dict(file)
                for name, file in json.loads(read_bytes(self.folder / "run.json"))["files"].items()
            }
        return {}

    def replace_earlier_run(
        self, names: Collection[str], artifact: Artifact, warn: Callable[[str], None]
    ) -> list[Removal]:
        """Make way for files with these names. Gives the earlier run's others, which are removed."""
        self.check_replaceable(names)
        with suppress(ScalebookError):
            earlier = Artifact.read(self.folder / "artifact.parquet")
            if earlier.manifest.settings != artifact.manifest.settings:
                warn(
                    f"{self.folder} held the run of another config "
                    f"({earlier.config.name} {earlier.id[:12]}), which this replaces"
                )
        stale = [self.folder / name for name in _NAMES if name not in names and self._is_a_runs(name)]
        # run.json goes first and comes last: while it is there, the files beside it are one whole set.
        self._staging.remove(self.folder / "run.json")
        return [
            Removal(path=str(path.resolve()), sha256=digest.of_file(path), reason="stale")
            for path in stale
            if self._staging.remove(path)
        ]
