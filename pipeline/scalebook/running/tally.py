"""What a job found in all of the partitions that it judged, taken together."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.verdict import Policy, Verdict, judge
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.sinks.steps import ReadOrder

_RECORDED_COLUMNS = 20


@dataclass
class Tally:
    """Of one route."""

    operation: Operation
    policy: Policy
    route: str
    outcome: Outcome = field(default_factory=Outcome)
    _orders: list[ReadOrder] = field(default_factory=list)
    _is_quiet: bool = True
    # The partitions that were not judged by themselves, or were too small for the gate.
    _unjudged_orders: list[ReadOrder] = field(default_factory=list)
    _unjudged: Outcome = field(default_factory=Outcome)

    def add(self, order: ReadOrder, outcome: Outcome, verdicts: Iterable[Verdict]) -> None:
        self.outcome = self.outcome.merge(Outcome(outcome.rows, measures=outcome.measures))
        self._orders.append(order)
        own = [verdict for verdict in verdicts if verdict.route == self.route]
        self._is_quiet &= all(verdict.is_quiet for verdict in own)
        if not own or (0 < outcome.rows < FEWEST_ROWS and not any(verdict.objection for verdict in own)):
            self._unjudged_orders.append(order)
            self._unjudged = self._unjudged.merge(outcome)

    def verdicts(self, label: str) -> Iterator[tuple[Verdict, list[ReadOrder]]]:
        """What shows only in the partitions together, with the orders that it is about."""
        keys = {
            key for order in self._orders for key in (*order.partition.keys, *order.partition.parts[0].keys)
        }
        pools = [(self._unjudged, self._unjudged_orders)]
        if self._is_quiet and len(self._orders) > max(len(self._unjudged_orders), 1):
            pools.append((self.outcome, self._orders))
        for outcome, orders in pools:
            verdict = judge(self.operation, outcome, self.policy, label, self.route, keys)
            if not verdict.is_quiet:
                yield verdict, orders


def for_ledger(drift: DriftReport | None) -> dict[str, Any] | None:
    """The severe columns, then those that moved most. An entry stays small however wide the data is."""
    if drift is None:
        return None
    ranked = sorted(drift.columns, key=lambda column: (not column.severe, -(column.psi or 0)))
    brief = replace(drift, columns=tuple(ranked[:_RECORDED_COLUMNS]))
    return brief.as_json() | {"omitted": len(ranked[_RECORDED_COLUMNS:])}
