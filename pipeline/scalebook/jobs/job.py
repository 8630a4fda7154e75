"""What every job does at its end, whether it succeeds or not."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from scalebook.artifact.contents import Contents
from scalebook.errors import InputOutputError, ScalebookError
from scalebook.locations import Location
from scalebook.parallel import Pace
from scalebook.staging import Staging, uninterrupted
from scalebook.store.store import Store, is_reference, load_artifact

_LOG = logging.getLogger("scalebook")


def file_record(location: Location, sha256: str | None, **more: object) -> dict[str, Any]:
    return {"path": str(location.resolve()), "sha256": sha256, **more}


@dataclass
class Job:
    action: str
    store: Store | None = None
    pace: Pace = field(default_factory=Pace)
    run_id: str | None = None
    note: str | None = None
    # Filled in as they become known, so that a refusal's entry has them too.
    artifact: Contents | None = None
    name: str | None = None
    inputs: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self.store is None:
            return
        if isinstance(error, ScalebookError):
            outcome = "failed" if isinstance(error, InputOutputError) else "refused"
            # The ledger is forever, so the cells that a message quotes stay out of it.
            problem = re.sub(r"""(?<!\w)('(\\.|[^'\\])*'|"(\\.|[^"\\])*")""", "'...'", error.problem)
            facts = {"outcome": outcome, "status": error.exit_status, "error": problem, **error.details}
        else:
            facts = {
                "outcome": "failed" if isinstance(error, Exception) else "interrupted",
                "error": type(error).__name__,
            }
        with suppress(ScalebookError):  # The first error is the one to report.
            self.store.ledger.append(self._event(outputs=[], **facts))

    def load(self, reference: str) -> Contents:
        if is_reference(reference) and "@" in reference:
            self.name = reference.partition("@")[0]
        self.artifact = load_artifact(reference, self.store.folder if self.store else None)
        return self.artifact

    def config_folders(self, folder: Path) -> list[str]:
        """Where a config's paths start: from the store, which holds if the two move together, and in full."""
        assert self.store is not None
        with suppress(ValueError):  # on another drive
            return [os.path.relpath(folder.resolve(), self.store.folder.resolve()), str(folder.resolve())]
        return [str(folder.resolve())]

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        _LOG.warning(text)

    def publish(self, staging: Staging, alias: str | None = None, **facts: Any) -> None:
        """Record the job, then let its outputs appear. `alias` is moved to the job's artifact."""
        assert self.artifact is not None
        staging.sync()
        with uninterrupted():
            if self.store:
                event = self._event(outcome="done", artifact_sha256=self.store.add(self.artifact), **facts)
                self.store.ledger.append(
                    event, {f"{self.artifact.config.name}@{alias}": self.artifact.id} if alias else None
                )
            staging.publish()

    def _event(self, **facts: Any) -> Mapping[str, Any]:
        return {
            "action": self.action,
            "name": self.artifact.config.name if self.artifact else self.name,
            "artifact": self.artifact.id if self.artifact else None,
            "run_id": self.run_id,
            "note": self.note,
            "inputs": self.inputs,
            "outputs": [],
            **facts,
        }
