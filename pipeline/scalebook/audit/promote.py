"""Point an alias at an artifact, and say how its inputs differ from the previous one's."""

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
    full_alias = f"{name}@{alias}"
    previous_id = job.archive.ledger.aliases().targets.get(full_alias)
    changes = None
    if previous_id:
        try:
            changes = contract_changes(job.archive.load(previous_id), loaded)
        except IntegrityError as error:  # A promotion must be able to replace a lost or damaged artifact.
            job.warn(f"the artifact that it replaces cannot be compared: {error.problem}")
    job.publish(Staging(), Promoted(reference=reference_text(artifact)), alias)
    return job.result(
        PromoteResult,
        {"alias": full_alias, "artifact": loaded.id, "previous": previous_id, "changes": changes},
    )
