"""The steps that a plan is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from scalebook.apply.verdict import Verdict
from scalebook.errors import ScalebookError
from scalebook.sinks.issued import Maker
from scalebook.sources.source import Part, Partition

UNCHANGED = "unchanged"
OTHER_ARTIFACT = "issued by another artifact"
OTHER_SETTINGS = "issued with other settings"
GONE = "its input has gone"
# Rows to issue are judged and written. Rows to restore were judged before. Rows to identify are sketched.
Purpose = Literal["issue", "restore", "identify"]


@dataclass(frozen=True)
class ReadOrder:
    """Parts of one partition that must be read."""

    partition: Partition
    maker: Maker
    purpose: Purpose

    @classmethod
    def of(cls, partition: Partition, parts: list[Part], maker: Maker, purpose: Purpose) -> "ReadOrder":
        return cls(replace(partition, parts=tuple(parts)), maker, purpose)


@dataclass(frozen=True)
class Step:
    """What happens to one partition. Issued files are known by their names in the data set."""

    partition: str
    action: Literal["write", "restore", "keep", "prune", "hold"]
    reason: str
    delivered: Partition | None = None
    kept: Mapping[str, Part] = field(default_factory=dict)  # issued files whose input is as it was
    new: tuple[Part, ...] = ()  # the other parts
    order: ReadOrder | None = None  # for the rows that are to be judged
    rereads: tuple[ReadOrder, ...] = ()  # for rows that were issued before
    writes: Mapping[str, Part] = field(default_factory=dict)
    removes: Mapping[str, str] = field(default_factory=dict)  # with the reason
    verdicts: tuple[Verdict, ...] = ()
    accepted: tuple[ScalebookError, ...] = ()  # what it would have been held for
    warnings: tuple[str, ...] = ()
    error: ScalebookError | None = None  # why it is held
    lasts: bool = True  # Does the hold outlast its input?
    is_still_held: bool = False  # for an earlier job's reason

    @property
    def orders(self) -> tuple[ReadOrder, ...]:
        return () if self.error else (*filter(None, [self.order]), *self.rereads)

    def order_of(self, part: Part) -> ReadOrder:
        """Of a part that it writes."""
        restores = (order for order in self.rereads if order.purpose == "restore")
        order = next((order for order in restores if order.partition.parts == (part,)), self.order)
        assert order is not None
        return order

    def held(self, error: ScalebookError, lasts: bool = True) -> "Step":
        """The first reason stands."""
        if self.error:
            return self
        nothing: dict[str, Any] = {"writes": {}, "removes": {}, "accepted": (), "warnings": ()}
        return replace(self, action="hold", reason=error.problem, error=error, lasts=lasts, **nothing)

    def objected(self, error: ScalebookError, accept: bool, lasts: bool = True) -> "Step":
        if accept and not self.error:
            return replace(self, accepted=(*self.accepted, error))
        return self.held(error, lasts)

    def warned(self, warning: str) -> "Step":
        return replace(self, warnings=(*self.warnings, warning))

    def as_json(self) -> dict[str, Any]:
        inputs = [part.label for part in self.delivered.parts] if self.delivered else []
        return {"partition": self.partition, "action": self.action, "reason": self.reason, "inputs": inputs}
