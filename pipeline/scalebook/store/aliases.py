"""What each alias names. An entry that moves one lists them all, and later entries point to that entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scalebook.errors import IntegrityError
from scalebook.store.chain import RESTORE, Chain, StoredEntry, broken_link
from scalebook.store.signatures import Trust


@dataclass(frozen=True)
class Aliases:
    targets: Mapping[str, str] = field(default_factory=dict)
    moved_at: Mapping[str, int] = field(default_factory=dict)  # the entry that last moved each
    holder: Mapping[str, Any] | None = None  # the number and the hash of an entry that lists just these

    @classmethod
    def after(cls, head: StoredEntry | None, chain: Chain, trust: Trust | None) -> "Aliases":
        """An entry that is not trusted counts for what it moved, but not for its list of the aliases."""
        untrusted: list[StoredEntry] = []
        try:
            while head and trust and trust.objection(head):
                untrusted.append({"number": head["number"], "moved": head.get("moved", {})})
                head = chain.read(head["number"] - 1) if head["number"] > 1 else None
            aliases = cls._listed(head, chain) if head else cls()
            for entry in reversed(untrusted):
                aliases = aliases.moved(
                    {alias: move["to"] for alias, move in entry["moved"].items()}, entry["number"]
                )
        except (LookupError, TypeError, ValueError, AttributeError):
            raise IntegrityError("the ledger's last entries were not written by scalebook", RESTORE) from None
        return aliases

    @classmethod
    def _listed(cls, head: StoredEntry, chain: Chain) -> "Aliases":
        holder = head
        if "aliases" not in head:
            if head["aliases_at"] is None:
                return cls()
            holder = chain.read(head["aliases_at"]["number"])
            if holder["hash"] != head["aliases_at"]["hash"]:
                raise broken_link(holder["number"], head["number"])
        place = {"number": holder["number"], "hash": holder["hash"]}
        return cls(dict(holder["aliases"]), dict(holder.get("moved_at", {})), place)

    def moved(self, moves: Mapping[str, str], number: int) -> "Aliases":
        if not moves:
            return self
        return Aliases({**self.targets, **moves}, {**self.moved_at, **dict.fromkeys(moves, number)})

    def fields(self, moves: Mapping[str, str], number: int) -> StoredEntry:
        """For the entry that follows."""
        after = self.moved(moves, number)
        if after.holder or not after.targets:
            return {"aliases_at": after.holder}
        changes = {alias: {"from": self.targets.get(alias), "to": to} for alias, to in moves.items()}
        return ({"moved": changes} if moves else {}) | {"aliases": after.targets, "moved_at": after.moved_at}

    def check_trusted(self, alias: str, chain: Chain, trust: Trust) -> None:
        number = self.moved_at.get(alias)
        cause = "the entry that last moved it is not signed"
        if number is not None:
            entry = chain.read(number)
            objection = trust.objection(entry)
            if objection is None and entry.get("moved", {}).get(alias, {}).get("to") == self.targets[alias]:
                return
            cause = f"ledger entry {number}, which last moved it, {objection or 'names another artifact'}"
        raise IntegrityError(
            f"{alias} has no trusted promotion: {cause}",
            "Find out who moved it, with `scalebook log`. Then promote an artifact, by its id, "
            "with a trusted key.",
        )
