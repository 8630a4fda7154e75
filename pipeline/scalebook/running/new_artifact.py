"""Publish a new artifact to the store, to a file, or to both."""

from collections.abc import Iterable
from typing import Annotated

from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError
from scalebook.files import digest
from scalebook.files.locations import Location
from scalebook.files.staging import Staging
from scalebook.options import PathText, output_flag
from scalebook.reports import facts
from scalebook.reports.cautions import cautions
from scalebook.results import ArtifactResult
from scalebook.running.job import Job, full_path
from scalebook.sinks import places
from scalebook.store.events import Made, OutputFile

ArtifactCopy = Annotated[PathText | None, output_flag("FILE", "Write the artifact here too.")]


def check_destination(job: Job, output: Location | None, inputs: Iterable[Location | str]) -> None:
    if output is None and job.archive is None:
        raise ConfigError("the new artifact has nowhere to go", "Give -o FILE, or a store with --store.")
    if output is not None:
        if output.suffix.lower() in (".csv", ".xlsx", ".html", ".md", ".json", ".toml"):
            raise ConfigError(f"an artifact is a Parquet file, not {output}", "End its name in .parquet.")
        Staging(inputs).check(output)
        places.check_file(output, job.artifact)


def publish_artifact(job: Job, artifact: Artifact, output: Location | None, event: Made) -> ArtifactResult:
    job.artifact, outputs = artifact, []
    described = facts.as_json(artifact)
    with Staging() as staging:
        if output is not None:
            content = artifact.to_bytes()
            staging.write(output, content)
            outputs.append(OutputFile(path=full_path(output), sha256=digest.of_bytes(content)))
        job.publish(
            staging, event.model_copy(update={"outputs": tuple(outputs), "rows": described["rows"]}), "latest"
        )
    for caution in cautions(artifact):
        job.warn(caution)
    return job.result(
        ArtifactResult,
        described | {"store": job.archive and str(job.archive.folder), "output": output and str(output)},
    )
