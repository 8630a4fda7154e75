"""What a store holds: artifacts by id, the ledger, and the references that name artifacts."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

from scalebook.artifact import file
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.file import not_an_artifact
from scalebook.artifact.identity import RESTORE
from scalebook.errors import ConfigError, IntegrityError, ScalebookError, file_access
from scalebook.files import digest
from scalebook.files.blobs import Blobs
from scalebook.files.locations import Location, PathText, is_table_address, locate
from scalebook.files.remote import Remote
from scalebook.phrases import counted, listed
from scalebook.sources.formats import DATA_SUFFIXES, IPC, PARQUET
from scalebook.store.aliases import Aliases
from scalebook.store.events import Entry, Published, Stopped, with_places
from scalebook.store.former_places import FormerPlaces
from scalebook.store.ledger import Ledger
from scalebook.store.timeline import Timeline, Vantage
from scalebook.store.times import TimeLike, moment

Resolved = TypeVar("Resolved")
_NAME_IT = "Give the store's folder or address with --store or SCALEBOOK_STORE."


class Archive:
    def __init__(self, folder: PathText, base: Location = Path()) -> None:
        self.folder = locate(folder, base)
        self.blobs = Blobs(self.folder)
        self.ledger = Ledger(self.blobs)
        self.anchor = self.ledger.anchor
        self.former_places = FormerPlaces(self.ledger)
        self._digests: dict[str, str] = {}  # of the artifacts' files that were opened and found whole
        self._retractions: dict[int, Stopped] = {}  # by the number of the entry that each retracts
        self._searched = range(0)  # the entries that have been searched for retractions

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

    def place(self, entry: Entry, recorded: str) -> str:
        """A place that the entry names, in full, in the copy of the project that this store is in."""
        return self.former_places.now(recorded) if entry.has_absolute_places else self.anchor.full(recorded)

    def shown(self, entry: Entry) -> dict[str, Any]:
        """The entry's JSON, with its places in full. Those that were recorded in full stay as they are."""
        return entry.stored if entry.has_absolute_places else with_places(entry.stored, self.anchor.full)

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
        self, *wanted: Collection[str], prefix: str = "", place: str = "", after: int | None = None
    ) -> Iterator[Entry]:
        """All entries, newest first; or those that `Ledger.mentioning` finds.

        If a job did not finish publishing, its entry is corrected: it is marked as unconfirmed or, if a later
        entry says which files it failed to publish, it is marked as failed and loses those files.
        """
        if wanted or prefix or place or after is not None:
            entries = self.ledger.mentioning(*wanted, prefix=prefix, place=place, after=after)
            retractions = self._retractions_after(after or 0)
        else:
            entries = self.ledger.newest_first()
            retractions = {}  # In this order, each retraction comes before the entry that it retracts.
        unconfirmed_jobs = set(self.blobs.list("publishing"))
        for entry in entries:
            retractions.update(_retractions_in([entry]))
            yield _corrected(entry, retractions, unconfirmed_jobs)

    def corrector(self) -> Callable[[Entry], Entry]:
        """It corrects an entry as `history` does."""
        retractions, unconfirmed_jobs = self._retractions_after(0), set(self.blobs.list("publishing"))
        return lambda entry: _corrected(entry, retractions, unconfirmed_jobs)

    def _retractions_after(self, number: int) -> dict[int, Stopped]:
        """No entry is searched twice. That would slow `trace` by 40% at 100,000 entries."""
        if number + 1 not in self._searched:
            self._searched = range(number + 1, number + 1)
        length = self.ledger.chain.length()
        new_entries = self.ledger.mentioning(["retracts"], after=self._searched.stop - 1)
        self._retractions.update(_retractions_in(new_entries))
        self._searched = range(self._searched.start, length + 1)
        return dict(self._retractions)

    def for_run(self, run: list[str], remember: bool, resolve: Callable[[Vantage], Resolved]) -> Resolved:
        """Resolve aliases as this run first did, even if that try left no ledger entry."""
        name = f"runs/{digest.of_value(run)}.txt"
        present = Vantage.present(self.ledger)
        text = self.blobs.get(name)
        if text is None:
            resolved = resolve(present)
            pin = f"{present.entries} {present.now.isoformat()}"
            if not remember or self.blobs.put_if_absent(name, pin.encode()):
                return resolved
            text = self.blobs.get(name) or b""
        # The file holds an entry's number and not an id, so it can only name what the ledger once did.
        first = _pinned(text)
        if first is None or first.entries > self.ledger.chain.length():
            problem = f"{self.folder / name} does not name a ledger entry"
            raise IntegrityError(problem, "Delete it, or use another run id.")
        return resolve(first)

    def _aliases_with(self, alias: str, vantage: Vantage) -> Aliases:
        aliases = self.ledger.aliases(vantage.entries)
        if alias not in aliases.targets:
            self.check_exists()
            raise ConfigError(
                f"there is no {alias} in the store at {self.folder}",
                f"It has {listed(sorted(aliases.targets)) or 'no names yet'}. "
                "`scalebook promote` sets an alias.",
            )
        return aliases

    def timeline(self, alias: str, vantage: Vantage | None = None) -> Timeline:
        vantage = vantage or Vantage.present(self.ledger)
        self._aliases_with(alias, vantage)
        return Timeline(self.ledger, alias, vantage)

    def resolve(self, reference: str, as_of: datetime | None = None, vantage: Vantage | None = None) -> str:
        """An artifact's id. An alias gives the one in force at `as_of`, or else now."""
        if "@" in reference:
            vantage = vantage or Vantage.present(self.ledger)
            aliases = self._aliases_with(reference, vantage)
            if as_of or reference in aliases.dated:
                return Timeline(self.ledger, reference, vantage).artifact_at(as_of)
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


def _pinned(text: bytes) -> Vantage | None:
    """Before format 3, the file had no time."""
    with suppress(ValueError, TypeError):
        number, _, time = text.decode().partition(" ")
        now = datetime.now(UTC)
        if number.isdecimal():
            return Vantage(int(number), min(datetime.fromisoformat(time), now) if time else now)
    return None


def _name_of(artifact_id: str) -> str:
    return f"artifacts/{artifact_id}.parquet"


def _retractions_in(entries: Iterable[Entry]) -> Iterator[tuple[int, Stopped]]:
    for entry in entries:
        if isinstance(entry.event, Stopped) and entry.event.retracts:
            yield entry.event.retracts, entry.event


def _corrected(entry: Entry, retractions: Mapping[int, Stopped], unconfirmed_jobs: Collection[str]) -> Entry:
    if entry.number in retractions:
        return _retracted(entry, retractions[entry.number])
    if entry.job in unconfirmed_jobs:
        outcome = {"outcome": "unconfirmed"}
        return entry.model_copy(update=outcome | {"stored": entry.stored | outcome})
    return entry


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


def is_alias(artifact: object) -> TypeGuard[str]:
    return isinstance(artifact, str) and "@" in artifact and is_reference(artifact)


def needs_alias(option: str) -> ConfigError:
    return ConfigError(
        f"{option} chooses among an alias's promotions, and the artifact is not named by an alias",
        "Name it as name@alias, such as motor@production, or leave the option out.",
    )


def load(artifact: PathText, *, store: PathText | None = None, as_of: TimeLike | None = None) -> Artifact:
    """Open and verify a file, or an id prefix or `name@alias` in the store (default: SCALEBOOK_STORE).

    With `as_of`, an alias gives the artifact that was in force at that time.
    """
    if as_of is not None and not is_alias(artifact):
        raise needs_alias("as_of")
    return load_from(Archive.given(store), artifact, None if as_of is None else moment(as_of, "as_of"))


def load_from(archive: Archive | None, artifact: PathText, as_of: datetime | None = None) -> Artifact:
    if not is_reference(artifact):
        return Artifact.read(_artifact_file(artifact))
    if archive is None:
        raise ConfigError(f"{artifact} is not a file, and there is no store to look it up in", _NAME_IT)
    return archive.load(archive.resolve(str(artifact), as_of))


def _artifact_file(artifact: PathText) -> Location:
    """Refuses what is plainly data or a config, since that is a wrong call and no damaged artifact."""
    if not isinstance(artifact, str | os.PathLike | Remote):
        raise not_an_artifact(f"a {type(artifact).__name__}")
    if is_table_address(artifact):
        raise not_an_artifact("a table")  # The address is not repeated, since it may hold a password.
    where = locate(artifact)
    if isinstance(where, Path) and not where.suffix and not where.exists():
        raise ConfigError(
            f"{artifact} is neither a file nor a reference to an artifact",
            f"Name a file, an id prefix of 4 or more digits, or an alias such as {where.name}@latest.",
        )
    suffix = where.suffix.lower()
    has_other_format = suffix in (*DATA_SUFFIXES, ".gz", ".toml", ".json") and suffix not in PARQUET + IPC
    is_several_files = (
        isinstance(where, Path) and not where.is_file() and (where.is_dir() or "*" in str(where))
    )
    if has_other_format or is_several_files:
        raise not_an_artifact(str(artifact))
    return where
