"""What a store holds: artifacts by id, the ledger, and the references that name artifacts."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.identity import RESTORE
from scalebook.errors import ConfigError, IntegrityError, file_access
from scalebook.phrases import counted, listed
from scalebook.storage import digest
from scalebook.storage.locations import PathText, Remote, local_path, locate
from scalebook.store.events import Entry, Published, Stopped
from scalebook.store.ledger import Ledger, create_once

_NAME_IT = "Give the store's folder with --store or SCALEBOOK_STORE."


class Archive:
    def __init__(self, folder: PathText, base: Path = Path()) -> None:
        if "://" in os.fspath(folder):
            raise ConfigError(
                "the store must be a folder, not a URL",
                "Use a local or mounted folder. Sources, outputs and artifact files may be in S3.",
            )
        self.folder = local_path(folder, base)
        self.ledger = Ledger(self.folder)

    @classmethod
    def given(cls, folder: PathText | None) -> "Archive | None":
        folder = folder or os.environ.get("SCALEBOOK_STORE")
        return cls(folder) if folder else None

    @classmethod
    def existing(cls, folder: PathText | None) -> "Archive":
        if (store := cls.given(folder)) is None:
            raise ConfigError("this needs a store, and none is given", _NAME_IT)
        if not any((store.folder / part).is_dir() for part in ("ledger", "artifacts")):
            raise ConfigError(f"{store.folder} is not a store: it has no ledger", _NAME_IT)
        return store

    def path(self, artifact_id: str) -> Path:
        return self.folder / "artifacts" / f"{artifact_id}.parquet"

    def ids(self) -> list[str]:
        with file_access("read", self.folder):
            return sorted(path.stem for path in (self.folder / "artifacts").glob("[!.]*.parquet"))

    def add(self, artifact: Artifact) -> str:
        """Keep the artifact, unless it is here already. Gives the SHA-256 of the stored file."""
        path = self.path(artifact.id)
        if path.exists() or not create_once(path, artifact.to_bytes(), self.folder / "drafts"):
            self.load(artifact.id)
        return digest.of_file(path)

    def load(self, artifact_id: str) -> Artifact:
        path = self.path(artifact_id)
        if not path.exists():
            raise IntegrityError(f"the ledger names an artifact that is missing: {path}", RESTORE)
        artifact = Artifact.read(path)
        if artifact.id != artifact_id:
            raise IntegrityError(f"{path} has been replaced: it holds artifact {artifact.id[:12]}", RESTORE)
        return artifact

    def begin_publishing(self, job: str) -> None:
        """An entry is written before its outputs appear. Until they have, this marks it as unconfirmed."""
        create_once(self.folder / "publishing" / job, b"", self.folder / "drafts")

    def end_publishing(self, job: str) -> None:
        with suppress(OSError):  # The entry then claims less than happened, which harms nothing.
            (self.folder / "publishing" / job).unlink()

    def history(self) -> Iterator[Entry]:
        """The entries, newest first. One whose job did not finish publishing claims only what is known."""
        with file_access("read", self.folder):
            unconfirmed = {path.name for path in (self.folder / "publishing").glob("*")}
        failures: dict[int, Stopped] = {}
        for entry in self.ledger.newest_first():
            if isinstance(entry.event, Stopped) and entry.event.retracts:
                failures[entry.event.retracts] = entry.event
            if entry.number in failures:
                yield _retracted(entry, failures[entry.number])
            elif entry.job in unconfirmed:
                outcome = {"outcome": "unconfirmed"}
                yield entry.model_copy(update=outcome | {"stored": entry.stored | outcome})
            else:
                yield entry

    def resolve_for_run(self, alias: str, action: str, run_id: str, remember: bool) -> str:
        """What the alias named when this run first asked, even if that try was killed before any entry."""
        path = self.folder / "runs" / digest.of_value([action, alias, run_id])
        if not path.exists():
            number = self.ledger.length()
            found = self.resolve(alias, number)
            if not remember or create_once(path, str(number).encode(), self.folder / "drafts"):
                return found
        # The file holds an entry's number and not an id, so it can only name what the ledger once did.
        with file_access("read", path):
            text = path.read_bytes()
        if not text.isdigit() or int(text) > self.ledger.length():
            raise IntegrityError(f"{path} does not name a ledger entry", "Delete it, or use another run id.")
        return self.resolve(alias, int(text))

    def resolve(self, reference: str, number: int | None = None) -> str:
        """An artifact's id. An alias is taken as it stood after the entry `number`, or else as it is now."""
        if "@" in reference:
            aliases = self.ledger.aliases(number)
            if reference not in aliases:
                raise ConfigError(
                    f"there is no {reference} in the store at {self.folder}",
                    f"It has {listed(sorted(aliases)) or 'no names yet'}. `scalebook promote` sets an alias.",
                )
            return aliases[reference]
        matches = [found for found in self.ids() if found.startswith(reference.lower())]
        if len(matches) != 1:
            raise ConfigError(
                f"the store at {self.folder} has {counted(len(matches), 'artifact')} whose id starts with "
                f"{reference}",
                "Give more of the id. `scalebook log` lists them.",
            )
        return matches[0]


def _retracted(entry: Entry, failure: Stopped) -> Entry:
    assert isinstance(entry.event, Published)
    unpublished = set(failure.unpublished)
    done = {
        "outputs": tuple(one for one in entry.event.outputs if one.path not in unpublished),
        "removed": tuple(one for one in entry.event.removed if one.path not in unpublished),
    }
    stored = entry.stored | {key: [one.as_json() for one in files] for key, files in done.items()}
    stored |= {"outcome": "failed", "error": failure.error}
    event = entry.event.model_copy(update=done)
    return entry.model_copy(update={"outcome": "failed", "event": event, "stored": stored})


def is_reference(text: PathText) -> bool:
    """An id prefix or name@alias, and not the name of a file."""
    shaped = isinstance(text, str) and re.fullmatch(r"[0-9a-fA-F]{4,64}|[^@/\\]+@[\w-]+", text)
    return bool(shaped) and not os.path.isfile(text)


def load(artifact: PathText, *, store: PathText | None = None) -> Artifact:
    """Open and verify a file, or an id prefix or `name@alias` in the store (default: SCALEBOOK_STORE)."""
    if not is_reference(artifact):
        where = locate(artifact)
        if not isinstance(where, Remote) and not where.suffix and not where.exists():
            raise ConfigError(
                f"{artifact} is neither a file nor a reference to an artifact",
                f"Name a file, an id prefix of 4 or more digits, or an alias such as {where.name}@latest.",
            )
        if where.suffix.lower() in (".toml", ".csv", ".tsv", ".xlsx", ".json"):
            raise ConfigError(
                f"{artifact} is not an artifact, which is a Parquet file",
                "Name the artifact first, such as out/artifact.parquet or name@latest. "
                "To find the artifact that made an output, use `scalebook trace`.",
            )
        return Artifact.read(where)
    if Archive.given(store) is None:
        raise ConfigError(f"{artifact} is not a file, and there is no store to look it up in", _NAME_IT)
    found = Archive.existing(store)
    return found.load(found.resolve(str(artifact)))
