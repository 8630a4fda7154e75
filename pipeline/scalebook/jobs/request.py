"""A request to apply an artifact to files, resolved once, and what such a job reports."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalebook.apply.inverse import Inverse
from scalebook.apply.operations import PREDICTION, Measure, Operation, Predict, Transform
from scalebook.apply.outcome import Outcome
from scalebook.artifact.artifact import Artifact
from scalebook.config import Reading
from scalebook.jobs.verdict import Policy, Review, for_ledger
from scalebook.monitor.drift import DriftReport
from scalebook.running.job import ArtifactLike, Result, artifact_files, reference_text
from scalebook.sinks import places
from scalebook.storage.files import DataFile
from scalebook.storage.locations import Location
from scalebook.storage.staging import Staging
from scalebook.store.events import Applied, OutputFile


def operation_for(action: str, artifact: Artifact, unguarded: bool, column: str = PREDICTION) -> Operation:
    if action == "inverse":
        return Inverse(artifact.preparation, unguarded)
    if action == "predict":
        return Predict(artifact.preparation, unguarded, measure=True, column=column)
    return (Transform if action == "transform" else Measure)(artifact.preparation, unguarded, measure=True)


def partition_of(path: str) -> str:
    """A partition is the deepest key=value folder above a file, or else the file itself."""
    found = re.match(r"(?s)(.*=[^/]*)/", path)
    return found[1] if found else path


def batch_of(file: DataFile) -> str:
    """The file's partition, as the user would write it."""
    if file.inner is None:
        return file.location
    return file.location.removesuffix(file.inner) + partition_of(file.inner)


@dataclass(frozen=True)
class Request:
    reference: ArtifactLike  # as the artifact was named
    artifact: Artifact
    source: str
    operation: Operation
    reading: Reading
    policy: Policy
    unguarded: bool = False  # --assume-raw, or --assume-scaled for the inverse
    accept: bool = False
    rejects: Location | None = None

    @property
    def column(self) -> str | None:
        """The prediction's name, if it is not the usual one."""
        return (
            self.operation.column
            if isinstance(self.operation, Predict) and self.operation.column != PREDICTION
            else None
        )

    @property
    def reading_json(self) -> dict[str, Any]:
        return self.reading.model_dump(mode="json", exclude_defaults=True)

    def staging(self, files: Sequence[DataFile], drafts_in: Path | None = None) -> Staging:
        return Staging([*artifact_files(self.reference), *files], drafts_in)

    def check_file(self, target: Location, staging: Staging) -> None:
        staging.check(target)
        places.check_outside_input(target, self.source)
        places.check_file(target, self.artifact)

    def event(
        self, outcome: Outcome, drift: DriftReport | None, review: Review, outputs: Sequence[OutputFile]
    ) -> Applied:
        settings: dict[str, Any] = {"reading": self.reading_json, "unguarded": self.unguarded}
        if self.column:
            settings["column"] = self.column
        if self.policy.drift.gate:
            settings["gate"] = self.policy.drift.model_dump()
        guard = "assume_scaled" if self.operation.action == "inverse" else "assume_raw"
        return Applied(
            reference=reference_text(self.reference),
            settings=settings,
            outputs=tuple(outputs),
            rows={
                "input": outcome.rows + outcome.rejected,
                "output": outcome.rows,
                "rejected": outcome.rejected,
            },
            missing=dict(outcome.missing),
            unseen=dict(outcome.unseen),
            drift=for_ledger(drift.as_json() if drift else None),
            drifted=review.drifted,
            accepted=tuple(review.accepted),
            loosened=self.policy.loosened(self.artifact.config.drift, **{guard: self.unguarded}),
        )

    def summary(self, event: Applied, drift: DriftReport | None) -> Result:
        lists: Mapping[str, Sequence[Any]] = {"outputs": event.outputs, "accepted": event.accepted}
        return {
            "artifact": self.artifact.id,
            "rows": event.rows,
            "missing": event.missing,
            "unseen": event.unseen,
            "drift": drift.as_json() if drift else None,
            "drifted": event.drifted,
            **{key: [one.as_json() for one in records] for key, records in lists.items()},
        }
