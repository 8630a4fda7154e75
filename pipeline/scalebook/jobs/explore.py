"""The verb that looks at the training rows before any model."""

import os
from typing import Annotated, Any, Unpack

from scalebook.errors import ConfigError
from scalebook.files.locations import locate
from scalebook.files.staging import Staging, write_file
from scalebook.jobs.fit import ConfigArgument
from scalebook.learn.exploration import exploration, for_exploring
from scalebook.options import ConfigOverrides, ExploreOptions, PathText, output_flag, verb
from scalebook.reports.exploration_page import exploration_page
from scalebook.results import ExploreResult
from scalebook.running.fitting import as_config, find_sources, open_sources, source_places
from scalebook.running.job import Job
from scalebook.sinks import places


@verb
def explore(
    config: ConfigArgument,
    output: Annotated[PathText, output_flag("FILE", "An .html file.")],
    *,
    data: Any = None,
    set: ConfigOverrides = None,
    **options: Unpack[ExploreOptions],
) -> ExploreResult:
    """Draw each column's distribution and the target by it, from the training rows. Nothing is recorded.

    `data` is a frame to use in place of `data.source`.
    """
    job = Job.of("explore", options, records=False)
    job.archive = None
    with job:
        config, target = as_config(job, config, set, data), locate(output)
        if not target.name.lower().endswith(".html"):
            raise ConfigError(
                f"explore writes a page, and {target} does not end in .html", "Name it page.html."
            )
        places.check_file(target)
        for source in source_places(config):
            places.check_outside_input(target, source)
        plain = for_exploring(config)
        sources = open_sources(job, plain, find_sources(job, plain, data, []), data).sources
        Staging(part.origin for part in sources.parts).check(target)
        findings = exploration(config, sources, job.execution)
        write_file(target, exploration_page(config, findings).encode())
        return job.result(ExploreResult, {"output": os.fspath(output), **findings})
