"""The verb init."""

import os
import re
from pathlib import Path
from typing import Annotated, Unpack, cast

from scalebook.drafting.decide import draft_for
from scalebook.drafting.text import config_text
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, is_table_address, local_path, locate
from scalebook.files.staging import write_file
from scalebook.options import ApplyOptions, Flag, JobInput, ReadingOptions, argument, output_flag, verb
from scalebook.results import InitResult
from scalebook.running.job import Job
from scalebook.sources.opening import stem_of
from scalebook.tables.addresses import table_at


@verb
def init(
    data: Annotated[JobInput, argument("DATA", "A file, folder, glob or table.")],
    *,
    target: Annotated[str | None, Flag("The column to predict.", "COL")] = None,
    output: Annotated[PathText | None, output_flag("FILE", "Write it to a new file.")] = None,
    **options: Unpack[ReadingOptions],
) -> InitResult:
    """Draft a commented config from a file, folder, glob, table or frame. The result's `config` has it."""
    with Job("init", options=cast(ApplyOptions, options), records=False) as job:
        path = local_path(output) if output else None
        if path and path.exists():
            raise ConfigError(
                f"{path} exists, and may hold your edits", "Delete it first, or name another file."
            )
        address = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        source = job.opener().frame(data) if address is None else job.opener().addresses([address])
        draft = draft_for(source.sound_parts(), source.label, target, job.reading(), job.execution)
        text = config_text(draft, _name(address, path), _as_source(address, path) if address else None)
        for warning in (*draft.warnings, *draft.cautions):
            job.warn(warning)
        if path:
            write_file(path, text.encode())
        return job.result(InitResult, {"config": text})


def _name(data: str | None, config: Path | None) -> str:
    """The config's file names the artifact, so that two drafts from the same data do not share an alias."""
    stem = config.stem if config else stem_of(data) if data else ""
    return re.sub(r"\W+", "-", stem).strip("-").lower() or "data"


def _as_source(data: str, config: Path | None) -> str:
    """A config's paths are relative to its own folder, which is not known when it is only printed."""
    if is_table_address(data):
        return table_at(data, Path()).address
    where = locate(data)
    if not isinstance(where, Path):
        return str(where)
    if config is None:
        return os.path.abspath(where)
    return Path(os.path.relpath(os.path.abspath(where), config.resolve().parent)).as_posix()
