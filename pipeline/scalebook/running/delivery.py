"""Take a source's partitions to a sink: plan, read what the plan orders, and plan again with the results."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from scalebook.apply.batches import layout_of
from scalebook.apply.driver import (
    TRAIN,
    Destination,
    PartitionResult,
    Recipe,
    apply_and_judge,
    apply_separately,
)
from scalebook.apply.operations import Identify, Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.verdict import Policy, Verdict, full_report
from scalebook.config import Reading
from scalebook.errors import DriftError, ScalebookError
from scalebook.files.data_file import keys_in
from scalebook.monitor.drift import DriftReport
from scalebook.phrases import counted, listed, without_cells
from scalebook.running.job import Job, input_file
from scalebook.running.scaled_by import scaled_already
from scalebook.running.tally import Tally, for_ledger
from scalebook.sinks.changes import hashes_kept
from scalebook.sinks.facts import Facts, Intent
from scalebook.sinks.issued import Issued, Maker
from scalebook.sinks.plan import Plan, plan
from scalebook.sinks.sink import Sink
from scalebook.sinks.steps import OTHER_SETTINGS, ReadOrder
from scalebook.sources.filtered import FilteredSource, check_columns, skipped_partitions
from scalebook.sources.row_filter import RowFilter
from scalebook.sources.source import Part, Partition, Source, versions_of
from scalebook.sources.table import left_out, mentions
from scalebook.store.events import Acceptance, Hold, InputFile, Where

# A job's parts share room for this many hashes. Finer sketches than are stored find smaller copies.
_HASHES_IN_MEMORY, _MOST_HASHES = 2**22, 2**17
_NAMED = 8  # holds, or partitions with drift
# The exit status is that of the gravest reason: tampering, then a wrong request, bad data and the gate.
_GRAVITY = (4, 2, 3, 5, 6)
_KEEPS_ITS_ARTIFACT = "the rows were written by artifact {}, which issued that partition; see --backfill"
_HAS_OTHER_SETTINGS = "the output was issued with other settings, and stays so unless --backfill is given"


def _condition(text: str, reading: Reading) -> RowFilter:
    from scalebook.design.condition_text import parse_condition

    return parse_condition(text, reading)


def chosen_rows(job: Job, source: Source, reading: Reading) -> Source:
    """Those that pass the job's --where."""
    where = job.options.get("where")
    return source if where is None else FilteredSource(source, _condition(where, reading))


def _as_ordered(order: ReadOrder) -> Partition:
    """A partition keeps the condition that it was issued with, as it keeps its artifact."""
    where = order.maker.where
    if where == order.partition.where:
        return order.partition
    return order.partition.filtered(None if where is None else _condition(where, order.maker.reading))


class Delivery:
    def __init__(
        self,
        job: Job,
        source: Source,
        sink: Sink,
        recipe: Recipe,
        intent: Intent,
        operation_of: Callable[[Maker], Operation] | None = None,
        dated: Callable[[Sequence[Partition]], Mapping[str, Maker]] | None = None,
    ) -> None:
        """`operation_of` is for partitions that keep another artifact, or another name for the prediction.

        `dated` gives each partition a maker of its own.
        """
        source = chosen_rows(job, source, recipe.reading)
        self._job, self._source, self._sink, self._recipe = job, source, sink, recipe
        self._partitions = source.partitions(sink.rename)
        if dated:
            intent = replace(intent, dated=dated(self._partitions))
        self._intent, self._operation_of = intent, operation_of and cache(operation_of)
        self._parts = [part for partition in self._partitions for part in partition.parts]
        if "where" in job.options:
            check_columns(self._parts, recipe.operation.contract, recipe.reading)
        self.tallies = {
            route: Tally(operation, recipe.policy or Policy(), route)
            for route, operation in recipe.routes.items()
        }
        for warning in source.warnings:
            job.warn(warning)

        def has_artifact(artifact: str) -> bool:
            return artifact == intent.maker.artifact or bool(job.archive and job.archive.has(artifact))

        # Versions are found beside the pass. A job that stops early abandons them.
        thread = job.resources.enter_context(ThreadPoolExecutor(1))
        job.resources.callback(sink.digests.stop.set)
        sink.digests.workers = job.execution.workers if sink.data_set else 1
        versions = thread.submit(versions_of, self._parts if sink.needs_versions else (), sink.digests)
        self.facts = Facts(
            intent, source, sink, Issued(files={}), self._partitions, versions.result, cache(has_artifact)
        )
        self._issued: Issued | None = None
        self.plan = Plan([], ())

    @property
    def has_parts(self) -> bool:
        return bool(self._parts or skipped_partitions(self._source))

    def settle(self) -> Plan:
        """Carry out the plan as far as the drafts. Call it again if what is issued may have changed."""
        issued = self._sink.issued()
        if issued == self._issued:
            return self.plan
        self._issued = issued
        self.facts = replace(self.facts, issued=issued)
        if any(file.sketch is None for file in issued.files.values()):
            self.facts = replace(self.facts, issued=self._with_sketches(issued))
        while True:
            self.plan = plan(self.facts)
            orders = [
                order for step in self.plan.steps for order in step.orders if order not in self.facts.results
            ]
            if not self.plan.steps and skipped_partitions(self._source):
                raise self._source.emptiness()
            if not orders:
                return self.plan
            self._job.inputs = self._inputs(orders, {})
            self._read(orders)

    def _with_sketches(self, issued: Issued) -> Issued:
        """For files that version 0.2 issued, or that were recovered from the ledger. Nothing is written."""
        orders, files_of = {}, self.facts.files_of
        for name, file in issued.files.items():
            part, keys = self.facts.kept.get(name), keys_in(name)
            if part is None and file.action == "predict":
                # This output has the columns of its input. Like a key, the prediction is no part of a row.
                part, keys = self._sink.as_part(name), keys | {file.column: None}
            if part and file.sketch is None:
                partition = Partition(name, part.label, part.origin, (part,), keys)
                orders[name] = ReadOrder(partition, file.maker(self._intent.maker), "identify")
        self._read(list(orders.values()))
        files = {
            name: file.model_copy(update={"sketch": file.sketch or ""}) for name, file in issued.files.items()
        }
        for name, order in orders.items():
            if sketches := self.facts.sketches.get(order.partition.parts[0]):
                size = hashes_kept(len(files_of[issued.partition_of(name)]))
                files[name] = files[name].model_copy(update={"sketch": sketches[0].cut(size).to_text()})
        return issued.model_copy(update={"files": files})

    def _read(self, orders: Sequence[ReadOrder]) -> None:
        for order in orders:
            for part in order.partition.parts:
                part.expect()
        pooled = False
        with closing(self._results(orders)) as results:
            for order, result in results:
                if self._is_as_asked(order) and not result.fault:
                    pooled = True
                    for route, outcome in result.outcomes.items():
                        self.tallies[route].add(order, outcome, result.verdicts)
                self.facts.note(order, replace(result, outcomes={}))
        self._refuse_scaled(orders)
        if pooled and self._recipe.policy:
            self._judge_together()

    def _refuse_scaled(self, orders: Sequence[ReadOrder]) -> None:
        """Text has no footer to show that it is scaled, and its values may be too few or too small to."""
        results, operation = self.facts.results, self._recipe.operation
        order_of = {
            part: order
            for order in orders
            if order.purpose == "issue" and self.facts.was_read(order)
            for part, result in zip(order.partition.parts, results[order].parts, strict=True)
            if any(outcome.rows for outcome in result.outcomes.values())
            and not any(verdict.is_plainly_raw for verdict in results[order].verdicts)
        }
        if operation.action != "inverse":
            for part, error in scaled_already(list(order_of), operation.contract, self._job.archive):
                results[order_of[part]] = PartitionResult(fault=error)

    def _judge_together(self) -> None:
        """Some faults show only in the partitions together, as when each has a handful of rows."""
        judged = {route: tally for route, tally in self.tallies.items() if route != TRAIN}
        for route, tally in judged.items():
            for verdict, orders in tally.verdicts(self._label(route)):
                for order in orders:
                    result = self.facts.results[order]
                    self.facts.results[order] = replace(result, verdicts=[*result.verdicts, verdict])

    def _label(self, route: str) -> str:
        return f"the {route} rows" if route else self._source.label

    def _results(
        self, orders: Sequence[ReadOrder]
    ) -> Generator[tuple[ReadOrder, PartitionResult], None, None]:
        sink, execution = self._sink, self._job.execution
        layouts = {layout_of(order.partition.keys) for order in orders}
        layouts |= {layout_of(keys_in(name)) for name in self.facts.issued.files}
        parts = sum(len(order.partition.parts) for order in orders)
        size = min(max(_HASHES_IN_MEMORY // max(parts, 1), hashes_kept(1)), _MOST_HASHES)
        is_compared = bool(sink.data_set or (len(self._parts) > 1 and self._recipe.policy))
        recipe = replace(self._recipe, layouts=frozenset(layouts), sketch_size=size if is_compared else 0)
        if sink.data_set is None:
            order_of = {order.partition.name: order for order in orders}
            partitions = [order.partition for order in orders]
            for partition, result in apply_and_judge(partitions, recipe, sink.stage(orders[0]), execution):
                yield order_of[partition.name], result
            return
        jobs = [
            (
                _as_ordered(order),
                self._recipe_for(order, recipe),
                Destination() if order.purpose == "identify" else sink.stage(order),
            )
            for order in orders
        ]
        with apply_separately(jobs, execution, sink.is_shared) as results:
            for done, pair in enumerate(zip(orders, results, strict=True), 1):
                execution.progress(self._job.action.capitalize(), done, len(orders))
                yield pair

    def _is_as_asked(self, order: ReadOrder) -> bool:
        """Are these new rows for the job's own artifact and settings, whatever condition chose them?"""
        return order.purpose == "issue" and replace(order.maker, where=None) == self._intent.maker

    def _recipe_for(self, order: ReadOrder, recipe: Recipe) -> Recipe:
        if self._is_as_asked(order):
            return recipe
        assert self._operation_of is not None
        operation = (
            Identify(recipe.operation) if order.purpose == "identify" else self._operation_of(order.maker)
        )
        policy = recipe.policy if order.purpose == "issue" else None
        return replace(recipe, routes={"": operation}, reading=order.maker.reading, policy=policy)

    def _inputs(self, orders: Sequence[ReadOrder], versions: Mapping[Part, str]) -> list[InputFile]:
        parts = (part for order in orders if order.purpose != "identify" for part in order.partition.parts)
        return [input_file(part, versions.get(part)) for part in parts]

    def planned(self) -> list[dict[str, Any]]:
        return [step.as_json() for step in self.plan.steps]

    def inputs(self) -> list[InputFile]:
        """For the ledger: the parts that are published, or all that were read if none can be."""
        orders = [order for step in self.plan.steps for order in step.orders]
        orders += [step.order for step in self.plan.held if step.order and not self._sink.data_set]
        return self._inputs(orders, self.facts.versions())

    def verdicts_of(self, route: str) -> list[Verdict]:
        """One that is about several partitions comes once."""
        verdicts = (
            verdict for step in self.plan.steps for verdict in step.verdicts if verdict.route == route
        )
        return list(dict.fromkeys(verdicts))

    def counts(self, route: str = "") -> Outcome:
        """Of the rows that are published."""
        orders = (order for step in self.plan.steps for order in step.orders if order.purpose != "identify")
        parts = (part for order in orders for part in self.facts.results[order].parts)
        return reduce(
            Outcome.merge, (part.outcomes[route] for part in parts if route in part.outcomes), Outcome()
        )

    def where(self) -> Where | None:
        """For the ledger: the job's --where, and what it left out of the rows that are published."""
        condition = self._job.options.get("where")
        if condition is None:
            return None
        rows, skipped = left_out(self.counts().passed), skipped_partitions(self._source)
        return Where(condition=condition, left_out=rows, skipped_partitions=skipped)

    def drift(self, route: str = "") -> DriftReport | None:
        tally = self.tallies[route]
        if tally.outcome.measures is None:
            return None
        return full_report(tally.operation, tally.outcome, tally.policy, self.verdicts_of(route))

    def drifted(self) -> dict[str, str]:
        """The reasons, for each partition or file that drifted and was not stopped."""
        verdicts = (verdict for step in self.plan.steps if not step.error for verdict in step.verdicts)
        return {
            verdict.label: verdict.drift.reasons()
            for verdict in verdicts
            if verdict.drift.severe and not verdict.objection
        }

    def accepted(self) -> list[Acceptance]:
        return [
            Acceptance(
                batch=step.delivered.label if step.delivered else step.partition,
                inputs=self.facts.versions_in(step),
                objection=without_cells(objection.problem),
            )
            for step in self.plan.steps
            for objection in step.accepted
        ]

    def held(self) -> list[Hold]:
        steps = self.plan.held
        return [
            Hold(partition=step.partition, status=step.error.exit_status, reason=step.reason)
            for step in steps
            if step.error
        ]

    def warn(self, of_drift: bool = True) -> None:
        job, notices = self._job, dict[str, list[str]]()
        for step in self.plan.steps:
            for objection in step.accepted:
                job.warn(
                    f"accepted{'' if self._intent.accept else ' by an earlier job'}: {objection.problem}"
                )
            for warning in step.warnings:
                notices.setdefault(warning, []).append(step.partition)
            asked_for = self._intent.maker_in(step.delivered).artifact
            if step.order and step.writes and step.order.maker.artifact != asked_for:
                notice = _KEEPS_ITS_ARTIFACT.format(step.order.maker.artifact[:12])
                notices.setdefault(notice, []).append(step.partition)
            keeps_its_condition = step.order and step.order.maker.where != step.order.partition.where
            if step.reason == OTHER_SETTINGS or keeps_its_condition:
                notices.setdefault(_HAS_OTHER_SETTINGS, []).append(step.partition)
        for warning, partitions in notices.items():
            job.warn(f"in {listed(partitions)}, {warning}")
        for route, operation in self._recipe.routes.items():
            counts = self.counts(route)
            for warning in mentions(counts.passed):
                job.warn(warning)
            for warning in counts.warnings(operation.design):
                job.warn(f"in {self._label(route)}, {warning}")
        drifted = self.drifted() if of_drift else {}
        for label in list(drifted)[:_NAMED]:
            job.warn(f"severe drift in {label}: {drifted[label]}")
        if len(drifted) > _NAMED:
            job.warn(f"severe drift also in {listed(list(drifted)[_NAMED:], 20)}")

    def error(self, published: int | None = None) -> ScalebookError:
        """What to raise for the holds. `published` is None if they stop the whole job."""
        errors = {step.partition: step.error for step in self.plan.held if step.error}
        gravest = min(errors.values(), key=lambda error: _GRAVITY.index(error.exit_status))
        problems = list(dict.fromkeys(error.problem for error in errors.values()))
        remedies = list(dict.fromkeys(error.remedy for error in errors.values()))
        if published is not None or len(problems) > 1:
            outcome = "so nothing was done" if published is None else f"{published:,} published"
            heading = f"{counted(len(errors), 'partition')} held, {outcome}. Held: {listed(errors, 20)}"
            problems = [heading, *(problem.replace("\n", "\n  ") for problem in problems[:_NAMED])]
        error = type(gravest)("\n  ".join(problems), "\n".join(remedies[:3]))
        error.details["held"] = [hold.as_json() for hold in self.held()]
        for route in self.tallies:
            if isinstance(gravest, DriftError) and any(
                verdict.objection for verdict in self.verdicts_of(route)
            ):
                error.details["drift"] = for_ledger(self.drift(route))
        return error

    def settle_all(self, passes: type[ScalebookError] | tuple[()] = ()) -> None:
        """For a sink that takes all of the rows or none. A hold stops the job, unless its kind `passes`."""
        self.settle()
        if not self._parts and not self.plan.held:
            raise self._source.emptiness()
        self._job.inputs = self.inputs()
        if not self._sink.is_dry and any(not isinstance(step.error, passes) for step in self.plan.held):
            raise self.error()
        self.warn(of_drift=not passes)
