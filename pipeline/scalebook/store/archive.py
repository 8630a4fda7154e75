"""What a store holds: artifacts by id, the ledger, and the references that name artifacts."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from scalebook.artifact import file
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.identity import RESTORE
from scalebook.errors import ConfigError, IntegrityError, ScalebookError, file_access
from scalebook.files import digest
from scalebook.files.blobs import Blobs
from scalebook.files.locations import Location, PathText, locate
from scalebook.files.remote import Remote
from scalebook.phrases import counted, listed
from scalebook.store.events import Entry, Published, Stopped
from scalebook.store.ledger import Ledger

_NAME_IT = "Give the store's folder or address with --store or SCALEBOOK_STORE."


class Archive:
    def __init__(self, folder: PathText, base: Location = Path()) -> None:
        self.folder = locate(folder, base)
        self.blobs = Blobs(self.folder)
        self.ledger = Ledger(self.blobs)
        self._digests: dict[str, str] = {}  # of the artifacts' files that were opened and found whole
        self._retractions: dict[int, Stopped] = {}  # by the number of the entry that each retracts
        self._searched_up_to = 0  # the last entry that has been searched for retractions

    @classmethod
    def given(cls, folder: PathText | None) -> "Archive | None":
        folder = folder or os.environ.get("SCALEBOOK_STORE")
        return cls(folder) if folder else None

    @classmethod
    def existing(cls, folder: PathText | None) -> "Archive":
        if (store := cls.given(folder)) is None:
            raise ConfigError("this needs a store, and none is given", _NAME_IT)
        store.check_exists()
        return store

    def check_exists(self) -> None:
        with file_access("read", self.folder):
            if not any((self.folder / part).is_dir() for part in ("ledger", "artifacts")):
                raise ConfigError(f"{self.folder} is not a store: it has no ledger", _NAME_IT)

    def path(self, artifact_id: str) -> Location:
        return self.folder / _name_of(artifact_id)

    def has(self, artifact_id: str) -> bool:
        return self.blobs.has(_name_of(artifact_id))

    def ids(self) -> list[str]:
        names = [name for name in self.blobs.list("artifacts") if re.fullmatch(r"[^./][^/]*\.parquet", name)]
        return [name.removesuffix(".parquet") for name in names]

    def add(self, artifact: Artifact) -> str:
        """Keep the artifact, unless it is here already. Gives the SHA-256 of the stored file."""
        if artifact.id not in self._digests:
            content = artifact.to_bytes()
            name = _name_of(artifact.id)
            stored = self.blobs.get(name)
            if stored == content or (stored is None and self.blobs.put_if_absent(name, content)):
                return digest.of_bytes(content)
            try:
                # Another version of scalebook may have written the same artifact as different bytes.
                self.load(artifact.id)
            except IntegrityError as error:
                remedy = "Restore that file from a backup. Or delete it, and this job will write it again."
                raise IntegrityError(error.problem, remedy) from None
        return self._digests[artifact.id]

    def load(self, artifact_id: str) -> Artifact:
        path = self.path(artifact_id)
        content = self.blobs.get(_name_of(artifact_id))
        if content is None:
            raise IntegrityError(f"the ledger names an artifact that is missing: {path}", RESTORE)
        artifact = file.from_bytes(content, str(path), Artifact)
        if artifact.id != artifact_id:
            raise IntegrityError(f"{path} has been replaced: it holds artifact {artifact.id[:12]}", RESTORE)
        self._digests[artifact_id] = digest.of_bytes(content)
        return artifact

    def begin_publishing(self, job: str) -> None:
        """An entry is written before its outputs appear. Until they have, this marks it as unconfirmed."""
        self.blobs.put(f"publishing/{job}", b"publishing\n")

    def end_publishing(self, job: str) -> None:
        with suppress(ScalebookError):  # If this fails, the entry merely stays unconfirmed.
            self.blobs.delete(f"publishing/{job}")

    def history(
        self, *wanted: Collection[str], prefix: str = "", after: int | None = None
    ) -> Iterator[Entry]:
        """All entries, newest first; or those that `Ledger.mentioning` finds.

        If a job did not finish publishing, its entry is corrected: it is marked as unconfirmed or, if a later
        entry says which files it failed to publish, it is marked as failed and loses those files.
        """
        if wanted or prefix:
            entries = self.ledger.mentioning(*wanted, prefix=prefix, after=after)
            retractions = self._all_retractions()
        else:
            entries = self.ledger.newest_first()
            retractions = {}  # In this order, each retraction comes before the entry that it retracts.
        unconfirmed_jobs = set(self.blobs.list("publishing"))
        for entry in entries:
            retractions.update(_retractions_in([entry]))
            if entry.number in retractions:
                yield _retracted(entry, retractions[entry.number])
            elif entry.job in unconfirmed_jobs:
                outcome = {"outcome": "unconfirmed"}
                yield entry.model_copy(update=outcome | {"stored": entry.stored | outcome})
            else:
                yield entry

    def _all_retractions(self) -> dict[int, Stopped]:
        """Only new entries are searched. Searching them all each time slows `trace` by 40% at 100,000."""
        length = self.ledger.chain.length()
        new_entries = self.ledger.mentioning(["retracts"], after=self._searched_up_to)
        self._retractions.update(_retractions_in(new_entries))
        self._searched_up_to = length
        return dict(self._retractions)

    def resolve_for_run(self, alias: str, run: list[str], remember: bool) -> str:
        """The id that the alias named when this run first asked, even if that try left no ledger entry."""
        name = f"runs/{digest.of_value(run)}.txt"
        length = self.ledger.chain.length()
        text = self.blobs.get(name)
        if text is None:
            artifact_id = self.resolve(alias, length)
            if not remember or self.blobs.put_if_absent(name, str(length).encode()):
                return artifact_id
            text = self.blobs.get(name) or b""
        # The file holds an entry's number and not an id, so it can only name what the ledger once did.
        if not text.isdigit() or int(text) > self.ledger.chain.length():
            problem = f"{self.folder / name} does not name a ledger entry"
            raise IntegrityError(problem, "Delete it, or use another run id.")
        return self.resolve(alias, int(text))

    def resolve(self, reference: str, number: int | None = None) -> str:
        """An artifact's id. An alias is taken as it stood after the entry `number`, or else as it is now."""
        if "@" in reference:
            aliases = self.ledger.aliases(number)
            if reference not in aliases.targets:
                self.check_exists()
                raise ConfigError(
                    f"there is no {reference} in the store at {self.folder}",
                    f"It has {listed(sorted(aliases.targets)) or 'no names yet'}. "
                    "`scalebook promote` sets an alias.",
                )
            self.ledger.check_trusted(aliases, reference)
            return aliases.targets[reference]
        if len(reference) == 64 and self.has(reference.lower()):
            return reference.lower()
        self.check_exists()
        matches = [artifact_id for artifact_id in self.ids() if artifact_id.startswith(reference.lower())]
        if len(matches) != 1:
            raise ConfigError(
                f"the store at {self.folder} has {counted(len(matches), 'artifact')} whose id starts with "
                f"{reference}",
                "Give more of the id. `scalebook log` lists them.",
            )
        return matches[0]


def _name_of(artifact_id: str) -> str:
    return f"artifacts/{artifact_id}.parquet"


def _retractions_in(entries: Iterable[Entry]) -> Iterator[tuple[int, Stopped]]:
    for entry in entries:
        if isinstance(entry.event, Stopped) and entry.event.retracts:
            yield entry.event.retracts, entry.event


def _retracted(entry: Entry, failure: Stopped) -> Entry:
    assert isinstance(entry.event, Published)
    unpublished = set(failure.unpublished)
    done = {
        "outputs": tuple(output for output in entry.event.outputs if output.path not in unpublished),
        "removed": tuple(removal for removal in entry.event.removed if removal.path not in unpublished),
    }
    stored = entry.stored | {key: [file.as_json() for file in files] for key, files in done.items()}
    stored |= {"outcome": "failed", "error": failure.error}
    event = entry.event.model_copy(update=done)
    return entry.model_copy(update={"outcome": "failed", "event": event, "stored": stored})


def is_reference(text: PathText) -> bool:
    """An id prefix or name@alias, and not the name of a file."""
    has_the_form = isinstance(text, str) and re.fullmatch(r"[0-9a-fA-F]{4,64}|[^@/\\]+@[\w-]+", text)
    return bool(has_the_form) and not os.path.isfile(text)


def load(artifact: PathText, *, store: PathText | None = None) -> Artifact:
    """Open and verify a file, or an id prefix or `name@alias` in the store (default: SCALEBOOK_STORE)."""
    return load_from(Archive.given(store), artifact)


def load_from(archive: Archive | None, artifact: PathText) -> Artifact:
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
    if archive is None:
        raise ConfigError(f"{artifact} is not a file, and there is no store to look it up in", _NAME_IT)
    return archive.load(archive.resolve(str(artifact)))
