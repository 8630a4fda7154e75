"""The verbs that learn from data: fit, run and demo."""

from typing import Annotated, Any, Unpack

from scalebook.artifact.artifact import Artifact
from scalebook.config import Config
from scalebook.drafting.demo import write_demo
from scalebook.files.locations import locate
from scalebook.options import ConfigOverrides, FitOptions, PathText, RunOptions, argument, verb
from scalebook.reports.cautions import cautions
from scalebook.results import ArtifactResult, RunResult
from scalebook.running.fitting import (
    as_config,
    find_sources,
    fit_and_publish,
    open_sources,
    train_in_job,
    use_configs_store,
)
from scalebook.running.job import Job
from scalebook.running.new_artifact import ArtifactCopy

ConfigArgument = Annotated[Config | PathText, argument("CONFIG", "A TOML file.")]


@verb
def fit(
    config: ConfigArgument,
    data: Any = None,
    *,
    output: ArtifactCopy = None,
    set: ConfigOverrides = None,
    **options: Unpack[FitOptions],
) -> Artifact:
    """Split, then learn from the training rows. `data` is a frame to use in place of `data.source`.

    With `store`, the artifact is published there as name@latest, and recorded. With `output`, it is saved.
    """
    job = Job.of("fit", options)
    if not options.get("store"):  # An experiment in a notebook must not move name@latest.
        job.archive = None
    with job:
        config = as_config(job, config, set, data)
        if job.archive or output:
            fit_and_publish(job, config, data, output)
        else:
            opened = open_sources(job, config, find_sources(job, config, data, []), data)
            for caution in cautions(train_in_job(job, config, opened).artifact):
                job.warn(caution)
    assert job.artifact is not None
    return job.artifact


@verb
def fit_into_store(
    config: ConfigArgument,
    *,
    output: ArtifactCopy = None,
    set: ConfigOverrides = None,
    **options: Unpack[FitOptions],
) -> ArtifactResult:
    """The command. It has no caller to hand the artifact to, so without a store it uses the config's."""
    with Job.of("fit", options) as job:
        config = as_config(job, config, set)
        use_configs_store(job, config, [locate(output)] if output else [])
        return fit_and_publish(job, config, None, output)


@verb
def run(
    config: ConfigArgument, data: Any = None, *, set: ConfigOverrides = None, **options: Unpack[RunOptions]
) -> RunResult:
    """Split, fit, transform the training, validation and production rows, and report.

    `data` is a frame to use in place of `data.source`.
    """
    from scalebook.running.whole_run import run_config  # A fit is spared the import of the sinks.

    with Job.of("run", options) as job:
        return run_config(job, as_config(job, config, set, data), data)


@verb
def demo(
    folder: Annotated[PathText, argument("[DIR]")] = "scalebook-demo", **options: Unpack[FitOptions]
) -> RunResult:
    """Write a synthetic portfolio and its config into a folder, then run it."""
    return run(str(write_demo(locate(folder))), **options)
