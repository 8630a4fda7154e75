"""Places where no output may go, since it would destroy data or be read as part of something else."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError
from scalebook.files import digest
from scalebook.files.data_file import is_hidden
from scalebook.files.locations import Location, ancestors, is_table_address, is_there, is_within, locate
from scalebook.sources.source import Source
from scalebook.tables.stored import StoredTable


def marker_of(folder: Location) -> Location:
    """A data set's list of files stands beside it. Within it, it would break other programs' scans."""
    return folder.with_name(f"{folder.name}.run.json")


def enclosing_data_set(place: Location) -> Location | None:
    """The folder above this place that a job has filled with partitions, if there is one."""
    for folder in ancestors(place.resolve()):
        if folder.name and is_there(marker_of(folder), as_folder=False) and is_there(folder, as_folder=True):
            return folder
    return None


def data_set_around(folder: Location) -> tuple[Location, str]:
    """The data set that a folder is, or is a part of; and the folder's path within it."""
    real = top = folder.resolve()
    while "=" in top.name and top.parent != top:
        top = top.parent
    top = enclosing_data_set(top) or top
    return top, str(real).removeprefix(str(top)).strip("/")


def check_folder(
    folder: Location,
    source: Source,
    rejects: Location | None,
    artifact: Artifact,
) -> None:
    """For a folder of partitions."""
    real = folder.resolve()
    if not real.name:
        raise ConfigError(
            f"the output {folder} has no room beside it for its list of files", "Name a folder in it."
        )
    if isinstance(real, Path) and real.is_file():
        problem = f"the output {folder} is a file, not a folder"
        raise ConfigError(problem, "End a file's name in .parquet, .csv or .arrow.")
    if _overlap(real, source):
        raise ConfigError(
            f"the output folder {folder} and the input overlap", "Write to a folder apart from the input."
        )
    check_place(folder)
    top = data_set_around(folder)[0]
    for location, _ in _sources(artifact):
        if is_within(locate(location), top) and is_there(locate(location), as_folder=False):
            raise _trained_on(locate(location), artifact)
    if all(is_there(top / name, as_folder=False) for name in ("run.json", "artifact.parquet")):
        problem = f"{top} holds the files of `scalebook run`, which would be read as partitions"
        raise ConfigError(problem, "Write to a folder of its own.")
    if rejects and is_within(rejects, top) and not is_hidden(rejects.name):
        problem = f"{rejects} is inside the output {top}, so it would be read as a partition"
        raise ConfigError(problem, "Write the rejects beside that folder.")


def _overlap(output: Location, source: Source) -> bool:
    if source.place and (is_within(source.place, output) or is_within(output, source.place)):
        return True
    return any(str(file.real).startswith(f"{output}/") for file in source.files)


def check_table(table: StoredTable, source: Source) -> None:
    # Two tables may share a database's file, but a folder is one table's alone.
    shares_a_folder = table.has_own_partitions and table.place and _overlap(table.place, source)
    if shares_a_folder or table.identity == source.address:
        raise ConfigError(f"the output {table.address} and the input overlap", "Write to another table.")
    if table.place and not source.address:
        check_outside_input(table.place, source.place)


def check_file(target: Location, artifact: Artifact | None = None) -> None:
    check_place(target)
    data_set = enclosing_data_set(target)
    if data_set is not None and not is_hidden(target.name):
        raise ConfigError(
            f"{target} is inside {data_set}, which holds a job's partitions, so it would be read as one",
            "Write it elsewhere. To write one partition, give a key=value folder as the input and as -o.",
        )
    if artifact is not None:
        check_not_trained_on(target, artifact)


def check_place(target: Location) -> None:
    """For a file or a folder."""
    real = target.resolve()
    for folder in (real, *ancestors(real)):
        if is_there(folder / "_delta_log", as_folder=True):
            raise ConfigError(
                f"the output {target} is in the Delta table {folder}, whose log would not list it",
                f"To add to that table, name it as delta:{folder}.",
            )


def check_not_trained_on(target: Location, artifact: Artifact) -> None:
    """A source is known by its path from here, or else by its name and digest."""
    real = target.resolve()
    for location, sha256 in _sources(artifact):
        if PurePosixPath(location).name not in (target.name, real.name) or not is_there(
            real, as_folder=False
        ):
            continue
        if locate(location).resolve() == real or digest.of_file(real) == sha256:
            raise _trained_on(target, artifact)


def _sources(artifact: Artifact) -> Iterator[tuple[str, str]]:
    for source in artifact.manifest.sources:
        if source.sha256 and not is_table_address(source.location):
            yield source.location, source.sha256


def _trained_on(target: Location, artifact: Artifact) -> ConfigError:
    return ConfigError(
        f"the output would go over {target}, a source that artifact {artifact.id[:12]} was made from",
        "Write elsewhere. Without its sources, an artifact cannot be derived again.",
    )


def check_outside_input(target: Location, source: Location | None) -> None:
    if source and is_within(target, source):
        raise ConfigError(
            f"{target} is inside the input {source}, so the next job would read it as data",
            "Write it outside that folder.",
        )
