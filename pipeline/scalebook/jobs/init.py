"""The verb init."""

import os
import re
from pathlib import Path
from typing import Annotated, Unpack, cast

from scalebook.drafting.draft import draft_for
from scalebook.drafting.text import config_text
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, local_path, locate
from scalebook.files.staging import write_file
from scalebook.options import ApplyOptions, Flag, ReadingOptions, argument, output_flag, verb
from scalebook.results import InitResult
from scalebook.running.job import Job
from scalebook.sources.file_source import FileSource


@verb
def init(
    data: Annotated[PathText, argument("DATA", "A file, folder or glob.")],
    *,
    target: Annotated[str | None, Flag("The column to predict.", "COL")] = None,
    output: Annotated[PathText | None, output_flag("FILE", "Write it to a new file.")] = None,
    **options: Unpack[ReadingOptions],
) -> InitResult:
    """Draft a commented config from a file, a folder or a glob. Its text is the result's `config`."""
    with Job("init", options=cast(ApplyOptions, options), records=False) as job:
        where = locate(data)
        path = local_path(output) if output else None
        if path and path.exists():
            raise ConfigError(
                f"{path} exists, and may hold your edits", "Delete it first, or name another file."
            )
        source = str(where)
        if isinstance(where, Path):
            # A config's paths are relative to its own folder, which is not known when it is only printed.
            source = os.path.abspath(where)
            if path:
                source = Path(os.path.relpath(source, path.resolve().parent)).as_posix()
        parts = FileSource([os.fspath(data)]).sound_parts()
        draft = draft_for(parts, os.fspath(data), target, job.reading())
        name = re.sub(r"\W+", "-", where.name.partition(".")[0]).strip("-").lower() or "data"
        text = config_text(draft, name, source)
        for warning in draft.warnings:
            job.warn(warning)
        if path:
            write_file(path, text.encode())
        return job.result(InitResult, {"config": text})
