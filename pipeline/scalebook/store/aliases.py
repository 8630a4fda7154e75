"""What each alias names. An entry that moves one lists them all, and later entries point to that entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scalebook.errors import IntegrityError
from scalebook.store.chain import RESTORE, Chain, StoredEntry, broken_link
from scalebook.store.signatures import Trust


@dataclass(frozen=True)
class Aliases:
    targets: Mapping[str, str] = field(default_factory=dict)
    moved_at: Mapping[str, int] = field(default_factory=dict)  # the number of the entry that last moved each
    listed_in: Mapping[str, int | str] | None = None  # the number and hash of an entry that lists just these
    # Those that have had a promotion with an effective time. Their last move need not be the one in force.
    dated: frozenset[str] = frozenset()

    @classmethod
    def after(cls, head: StoredEntry | None, chain: Chain, trust: Trust | None) -> "Aliases":
        """The aliases as they stood after the entry `head`.

        An untrusted entry's list of all aliases is not believed. The list comes from the last trusted entry,
        and the moves of later entries are applied to it.
        """
        untrusted: list[StoredEntry] = []
        try:
            while head and trust and trust.objection(head):
                untrusted.append({key: head.get(key) for key in ("number", "moved", "effective")})
                head = chain.before(head["number"])
            aliases = cls._listed(head, chain) if head else cls()
            for entry in reversed(untrusted):
                moves = {alias: move["to"] for alias, move in (entry["moved"] or {}).items()}
                aliases = aliases.moved(moves, entry["number"], bool(entry["effective"]))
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
        dated = frozenset(holder.get("dated", ()))
        return cls(dict(holder["aliases"]), dict(holder.get("moved_at", {})), place, dated)

    def moved(self, moves: Mapping[str, str], number: int, is_dated: bool) -> "Aliases":
        if not moves:
            return self
        dated = self.dated.union(moves) if is_dated else self.dated
        return Aliases(
            {**self.targets, **moves}, {**self.moved_at, **dict.fromkeys(moves, number)}, None, dated
        )

    def entry_fields(self, moves: Mapping[str, str], number: int, is_dated: bool) -> StoredEntry:
        """What the new entry `number` says of aliases: all of them, or which entry lists them."""
        after = self.moved(moves, number, is_dated)
        if after.listed_in or not after.targets:
            return {"aliases_at": after.listed_in}
        listing: StoredEntry = {"aliases": after.targets, "moved_at": after.moved_at}
        if after.dated:
            listing["dated"] = sorted(after.dated)
        if not moves:
            return listing
        changes = {alias: {"from": self.targets.get(alias), "to": target} for alias, target in moves.items()}
        return {"moved": changes} | listing

    def check_trusted(self, alias: str, chain: Chain, trust: Trust) -> None:
        number = self.moved_at.get(alias)
        cause = "the entry that last moved it is not signed"
        if number is not None:
            entry = chain.read(number)
            objection = trust.objection(entry)
            if objection is None and entry.get("moved", {}).get(alias, {}).get("to") == self.targets[alias]:
                return
            cause = f"ledger entry {number}, which last moved it, {objection or 'names another artifact'}"
        raise untrusted_alias(alias, cause)


def untrusted_alias(alias: str, cause: str) -> IntegrityError:
    return IntegrityError(
        f"{alias} has no trusted promotion: {cause}",
        "Find out who moved it, with `scalebook log`. Then promote an artifact, by its id, with a "
        "trusted key.",
    )
