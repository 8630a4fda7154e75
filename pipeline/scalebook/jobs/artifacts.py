"""Publish a new artifact to the store, to a file, or to both."""

from collections.abc import Iterable
from typing import Any

from scalebook import digest
from scalebook.artifact import file
from scalebook.artifact.contents import Contents
from scalebook.errors import ConfigError
from scalebook.jobs.job import Job, file_record
from scalebook.locations import Location
from scalebook.report import facts
from scalebook.staging import Staging


def check_destination(job: Job, output: Location | None, inputs: Iterable[Location]) -> None:
    if output is None and job.store is None:
        raise ConfigError("the new artifact has nowhere to go", "Give -o FILE, or a store with --store.")
    if output is not None:
        if output.suffix.lower() in (".csv", ".xlsx", ".html", ".md", ".json", ".toml"):
            raise ConfigError(f"an artifact is a Parquet file, not {output}", "End its name in .parquet.")
        Staging(inputs).check(output)


def publish_artifact(job: Job, contents: Contents, output: Location | None, **more: Any) -> dict[str, Any]:
    job.artifact, outputs = contents, []
    described = facts.as_json(contents)
    with Staging() as staging:
        if output is not None:
            staging.write(output, content := file.to_bytes(contents))
            outputs.append(file_record(output, digest.of_bytes(content)))
        job.publish(staging, alias="latest", outputs=outputs, rows=described["rows"], **more)
    for caution in facts.cautions(contents):
        job.warn(caution)
    return described | {"store": job.store and str(job.store.folder), "output": output and str(output)}
