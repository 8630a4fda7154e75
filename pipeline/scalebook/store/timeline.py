"""Which artifact an alias names at each time. A promotion is in force from its effective time."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from scalebook.errors import ConfigError, IntegrityError
from scalebook.store.aliases import untrusted_alias
from scalebook.store.chain import RESTORE
from scalebook.store.events import Entry, Promoted
from scalebook.store.ledger import Ledger
from scalebook.store.times import spoken


class Vantage(NamedTuple):
    """The point that a job looks from: how long the ledger is, and what the time is."""

    entries: int
    now: datetime

    @classmethod
    def present(cls, ledger: Ledger) -> "Vantage":
        return cls(ledger.chain.length(), datetime.now(UTC))


class Move(NamedTuple):
    entry: Entry
    artifact: str
    recorded: datetime
    effective: datetime

    @property
    def withdrawn(self) -> str | None:
        return self.entry.event.withdrawn if isinstance(self.entry.event, Promoted) else None


class Timeline:
    def __init__(self, ledger: Ledger, alias: str, vantage: Vantage) -> None:
        self.alias, self._trust = alias, ledger.trust
        self.moves: list[Move] = []  # in the order in which they take effect
        recorded = datetime.min.replace(tzinfo=UTC)
        for entry in reversed(list(_entries_that_moved(ledger, alias, vantage.entries))):
            # Machines' clocks differ. One that is behind must not put a promotion before an earlier one.
            recorded = max(recorded, datetime.fromisoformat(entry.time))
            given = entry.event.effective if isinstance(entry.event, Promoted) else None
            effective = datetime.fromisoformat(given) if given else recorded
            self.moves.append(Move(entry, str(entry.moved[alias]["to"]), recorded, effective))
        self.moves.sort(key=lambda move: (move.effective, move.entry.number))
        self.now = max(vantage.now, recorded)

    def latest(self, when: datetime | None = None) -> Move | None:
        """The move that is in force at that time, or else now. Its signature is not checked."""
        return next((move for move in reversed(self.moves) if move.effective <= (when or self.now)), None)

    @property
    def scheduled(self) -> list[Move]:
        return [move for move in self._ever_in_force() if move.effective > self.now]

    def artifact_at(self, when: datetime | None = None) -> str:
        in_force = self.latest(when)
        if in_force is None:
            raise ConfigError(
                f"{self.alias} named no artifact at {spoken(when or self.now)}: "
                f"it is first in force from {spoken(self.moves[0].effective)}",
                "A date without a time is the start of that day, in UTC. Give a later time, or date a "
                "promotion back with `scalebook promote --effective TIME`.",
            )
        # A later entry that is not trusted may have been altered so that it does not apply.
        for move in self.moves:
            if move.entry.number >= in_force.entry.number:
                self.check_trusted(move)
        return in_force.artifact

    def check_trusted(self, move: Move) -> None:
        if self._trust and (objection := self._trust.objection(move.entry.stored)):
            raise untrusted_alias(
                self.alias, f"ledger entry {move.entry.number}, which moved it, {objection}"
            )

    def before_the_present(self) -> Move | None:
        """What a rollback returns to. It passes over whatever earlier rollbacks withdrew."""
        stack: list[Move] = []
        for move in self._ever_in_force():
            if move.effective > self.now:
                break
            if move.withdrawn:
                stack = [earlier for earlier in stack if earlier.artifact != move.withdrawn]
            stack.append(move)
        return next((move for move in reversed(stack) if move.artifact != stack[-1].artifact), None)

    def was_withdrawn(self, artifact: str) -> bool:
        """Did a rollback take it out of force, with no promotion of it since?"""
        about_it = [move for move in self.moves if artifact in (move.artifact, move.withdrawn)]
        return max(about_it, key=lambda move: move.entry.number).withdrawn == artifact

    def _ever_in_force(self) -> Iterator[Move]:
        """A scheduled promotion is cancelled by another that is made for the same time, before that time."""
        for move, following in zip(self.moves, [*self.moves[1:], None], strict=False):
            if not (following and following.recorded < following.effective == move.effective):
                yield move


def _entries_that_moved(ledger: Ledger, alias: str, length: int) -> Iterator[Entry]:
    """Newest first. Each list of aliases says which entry last moved this one, so few entries are read."""
    while alias in (aliases := ledger.aliases(length)).targets:
        number = aliases.moved_at.get(alias)
        if number is None:  # Format 1 did not say.
            entries = ledger.mentioning([alias], ["moved"])
            yield from (entry for entry in entries if alias in entry.moved and entry.number <= length)
            return
        entry = ledger.entry(min(number, length))
        if entry.moved.get(alias, {}).get("to") != aliases.targets[alias]:
            raise IntegrityError(f"ledger entry {number} did not move {alias}, as a later one says", RESTORE)
        yield entry
        length = entry.number - 1
