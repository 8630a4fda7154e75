"""The verb promote."""

import re

from scalebook.errors import ConfigError, IntegrityError
from scalebook.files.staging import Staging
from scalebook.reports.difference import contract_changes
from scalebook.results import PromoteResult
from scalebook.running.job import ArtifactLike, Job, reference_text
from scalebook.store.events import Promoted


def promote(job: Job, artifact: ArtifactLike, alias: str) -> PromoteResult:
    assert job.archive is not None
    loaded = job.load(artifact)
    name = loaded.config.name
    alias = alias.removeprefix(f"{name}@")
    if not re.fullmatch(r"[\w-]+", alias) or alias.lower() == "latest":
        raise ConfigError(
            f"{alias!r} cannot be an alias of {name}",
            "Use letters, digits, - and _, as in production. The alias latest follows the newest fit "
            "by itself.",
        )
    before = job.archive.ledger.aliases().targets.get(f"{name}@{alias}")
    changes = None
    try:
        changes = contract_changes(job.archive.load(before), loaded) if before else None
    except IntegrityError as error:  # A promotion must be able to replace a lost or damaged artifact.
        job.warn(f"the artifact that it replaces cannot be compared: {error.problem}")
    job.publish(Staging(), Promoted(reference=reference_text(artifact)), alias)
    return job.result(
        PromoteResult,
        {"alias": f"{name}@{alias}", "artifact": loaded.id, "previous": before, "changes": changes},
    )
