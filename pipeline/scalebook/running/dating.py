"""--as-of-key: each partition gets the artifact that was in force at its key's date."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from scalebook.errors import ConfigError
from scalebook.phrases import listed
from scalebook.running.job import Job
from scalebook.running.lineage import DataSet
from scalebook.sinks.issued import Maker
from scalebook.sources.names import folded
from scalebook.sources.source import Partition
from scalebook.store.timeline import Vantage
from scalebook.store.times import moment


def dated_makers(
    job: Job, alias: str, output: DataSet, is_retry: bool, maker: Maker, partitions: Sequence[Partition]
) -> dict[str, Maker]:
    """By partition. `maker` is the job's own."""
    archive, key = job.archive, str(job.options.get("as_of_key"))
    assert archive is not None

    def resolve(vantage: Vantage) -> dict[str, str]:
        timeline = archive.timeline(alias, vantage)
        artifacts = {name: timeline.artifact_at(date) for name, date in dates.items()}
        for artifact in filter(timeline.was_withdrawn, set(artifacts.values())):
            names = listed([name for name in artifacts if artifacts[name] == artifact], 3)
            job.warn(
                f"artifact {artifact[:12]} was rolled back, but it was in force at the date of {names}. "
                "To replace it there, promote another with --effective"
            )
        return artifacts

    with job.unrecorded():
        dates = {partition.name: _date_of(partition, key) for partition in partitions if partition.parts}
        artifact_of = job.as_first_tried(alias, output, is_retry, resolve)
    makers = {
        artifact: replace(
            maker, artifact=artifact, reading=job.reading(archive.load(artifact).design.reading)
        )
        for artifact in set(artifact_of.values())
    }
    return {name: makers[artifact] for name, artifact in artifact_of.items()}


def _date_of(partition: Partition, key: str) -> datetime:
    keys = {**partition.parts[0].keys, **partition.keys}
    texts = [text for name, text in keys.items() if folded(name) == folded(key)]
    if not texts:
        own = f"the keys {listed(keys)}" if keys else "no key"
        raise ConfigError(
            f"--as-of-key names {key}, and {partition.label} has {own}",
            f"Name a key whose values are dates. If {key} is a column, also pass --partition-by {key}.",
        )
    return moment(texts[-1] or "", f"in {partition.label}, the {key}")
