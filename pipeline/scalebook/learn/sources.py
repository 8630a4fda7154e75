"""Open the sources that a config names, and settle what must be known before their rows are labelled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from scalebook.config import SIDES, Config, Reading, Side, Split
from scalebook.design.checks import checked
from scalebook.design.derived import batch_formulas
from scalebook.design.design import Response, target_use
from scalebook.design.float32 import configured_readings
from scalebook.design.levels import Coded, LevelInput, named_level, read_levels
from scalebook.errors import ConfigError, DataError
from scalebook.learn.formulas import condition_of, derived_columns
from scalebook.learn.reuse import is_answered_by_part
from scalebook.parallel.threads import Execution
from scalebook.phrases import listed, quoted
from scalebook.sources import frames
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import Input
from scalebook.sources.names import folded
from scalebook.sources.passes import over_batches, over_tasks
from scalebook.sources.source import Part, unchanged
from scalebook.sources.table import Table
from scalebook.sources.tasks import Inputs, Task, batches, task_rows
from scalebook.split.clocks import has_wall_clock_boundary, may_have_offsets, on_one_clock
from scalebook.split.keys import refuse_mixed_spellings
from scalebook.split.labels import PRODUCTION, VALIDATION, Hashes, Splitter, TimeSpan, columns_used
from scalebook.split.tagged import TaggedHashes, shared_rows, strata_cuts


def _uses(config: Config) -> tuple[tuple[str, Use], ...]:
    columns = config.columns
    uses: list[tuple[str, Use]] = [(name, "number") for name in columns.numeric]
    uses += [(name, "category") for name in (*columns.categorical, *config.groups)]
    if columns.target is not None:
        uses.append(target_use(columns.target, has_classes=columns.positive is not None))
    others = columns.weight, columns.exposure, columns.offset
    uses += [(name, "number") for name in others if name is not None]
    return tuple(uses)


@dataclass(frozen=True)
class Sources:
    main_parts: Sequence[Part]  # A frame has none.
    apart: dict[Side, Inputs]  # rows that are already set apart
    splitter: Splitter
    contract: Contract
    reading: Reading
    _inputs: dict[Part | None, Input]  # those that are open so far. None stands for a frame.

    @classmethod
    def open(
        cls,
        config: Config,
        parts: Mapping[str, list[Part]],
        frame: Any = None,
        assume_raw: bool = False,
        execution: Execution | None = None,
        only_widens: bool = False,  # Earlier releases did not read a Float32 cell as the edge of a band.
    ) -> "Sources":
        """`parts` has those of each key of [data]."""
        data, columns, rule = config.data, config.columns, config.split
        folds: tuple[tuple[str, Use], ...] = ((config.fold_column, "category"),) if config.fold_column else ()
        derived = batch_formulas(derived_columns(config))
        ingredients = [name for formula in derived.values() for name in formula.ingredients]
        raw = frozenset(
            () if assume_raw else (*columns.numeric, *filter(None, [columns.target]), *ingredients)
        )
        contract = Contract(
            (*_uses(config), *folds, *columns_used(rule)), units=columns.units, raw=raw, derived=derived
        )
        if frame is not None:
            main = _opened_frame(frame, contract, config)
        elif data.source:
            # A part whose answers turn out to be in the cache is never opened.
            opens_later = is_answered_by_part(config, parts["source"])
            main = _opened([] if opens_later else parts["source"], contract, data)
        else:
            raise ConfigError("the config names no data", "Set data.source or, in Python, pass data=frame.")
        # Which features these rows must have is known only once constant columns are dropped.
        keys: tuple[tuple[str, Use], ...] = tuple((name, "key") for name in rule.key)
        later = Contract((), (*_uses(config), *keys), columns.units, raw=raw, derived=derived)
        apart = {role: _opened(parts[role], later, data) for role in SIDES[1:] if getattr(data, role)}
        validation = apart.get("validation", Inputs([]))
        main_parts = parts["source"] if frame is None else []
        _refuse_overlap(main_parts, validation)
        if has_wall_clock_boundary(rule) and not config.has_first_rules:
            first = main if main.inputs else _opened(main_parts[:1], contract, data)
            if any(may_have_offsets(rule, opened) for opened in first.inputs[:1]):
                main = main if main.inputs else _opened(main_parts, contract, data)
                with unchanged(main.parts):
                    rule = on_one_clock(rule, main, execution or Execution())
        splitter = Splitter(rule)
        with unchanged([*main.parts, *validation.parts]):
            _refuse_mixed_spellings(rule, [*main.inputs, *validation.inputs])
            if rule.stratify is not None:
                splitter = _stratified(rule, main, execution or Execution())
        readings = {} if only_widens else configured_readings(config)
        contract = replace(contract, trains=splitter.trains, float32_readings=readings)
        inputs = [opened.under(contract) for opened in main.inputs]
        owners: Sequence[Part | None] = main.parts if frame is None else [None]
        return cls(main_parts, apart, splitter, contract, data, dict(zip(owners, inputs, strict=True)))

    @cached_property
    def main(self) -> Inputs:
        return self.inputs_of(self.main_parts) if self.main_parts else Inputs([self._inputs[None]])

    def inputs_of(self, parts: Sequence[Part]) -> Inputs:
        """Some of the main parts. Each is opened and checked when it is first wanted."""
        if unopened := [part for part in parts if part not in self._inputs]:
            self._inputs.update(
                zip(unopened, _opened(unopened, self.contract, self.reading).inputs, strict=True)
            )
            in_order = [self._inputs[part] for part in self.main_parts if part in self._inputs]
            _refuse_mixed_spellings(self.splitter.rule, [*in_order, *self.validation.inputs])
        return Inputs([self._inputs[part] for part in parts], parts)

    @property
    def column_order(self) -> list[str]:
        first = self.inputs_of(self.main_parts[:1]) if self.main_parts else self.main
        return list(first.inputs[0].schema)

    @property
    def validation(self) -> Inputs:
        return self.apart.get("validation", Inputs([]))

    @cached_property
    def counts(self) -> dict[Side, int]:
        """Of the rows that are already set apart."""
        return {role: source.count() for role, source in self.apart.items()}

    @property
    def parts(self) -> list[Part]:
        return [*self.main_parts, *(part for source in self.apart.values() for part in source.parts)]

    def response(self, config: Config, execution: Execution) -> Response | None:
        columns = config.columns
        if columns.target is None:
            return None
        is_binary = bool(config.model and config.model.family == "binomial")
        classes = None
        if columns.positive is not None:
            classes = self._classes(columns.target, columns.positive, execution)
        is_scaled = config.scaling.response != "unchanged"
        return Response(
            columns.target, is_scaled=is_scaled, is_binary=is_binary, classes=classes, weight=columns.weight
        )

    def _classes(self, target: str, positive: str, execution: Execution) -> tuple[str, str]:
        """The first two levels in the training rows. The pass itself refuses any third."""
        names = [target, *_names(self.splitter.rule)]
        wanted = LevelInput(target, (named_level(positive),), "keep", "error", "keep")
        seen = set[str]()
        with over_batches(partial(_levels, self.splitter, target), self.main, names, execution) as by_batch:
            for levels in by_batch:
                seen |= levels
                others = sorted(level for level in seen if wanted.code_of(level) < 0)
                if others and len(others) < len(seen):
                    return others[0], wanted.levels[0]
        raise DataError(
            f"the training rows of {target} need the level {quoted(positive)} and one other, "
            f"and have {listed(map(quoted, sorted(seen))) or 'none'}",
            "Set columns.positive to one of the target's two levels.",
        )

    def shared_keys(
        self, execution: Execution, main_keys: Callable[[], Iterator[TaggedHashes]]
    ) -> int | None:
        """The validation rows whose key is in a training row too. None where that is not known."""
        rule, apart = self.splitter.rule, self.validation.inputs
        if not rule.key or not all(name in opened.schema for opened in apart for name in rule.key):
            return None
        if rule.method in ("key", "none") and not apart:
            return 0
        return shared_rows(chain(main_keys(), self._validation_keys(execution)))

    def main_keys(self, execution: Execution) -> Iterator[TaggedHashes]:
        of_task, names = partial(keys_and_sides, self.splitter), _names(self.splitter.rule)
        with over_tasks(of_task, self.main, names, task_rows(1), execution) as by_task:
            yield from (keys for keys, _ in by_task)

    def _validation_keys(self, execution: Execution) -> Iterator[TaggedHashes]:
        splitter, rule = self.splitter, self.splitter.rule
        if self.validation.inputs:
            with over_batches(splitter.hashes, self.validation, rule.key, execution) as by_batch:
                yield from ((hashes, np.full(len(hashes), VALIDATION)) for hashes in by_batch)


def _opened(parts: list[Part], contract: Contract, reading: Reading) -> Inputs:
    with unchanged(parts):
        return checked(Inputs.of_parts(parts, contract, reading))


def _opened_frame(frame: Any, contract: Contract, config: Config) -> Inputs:
    condition = condition_of(config)
    # The condition may spell a feature's name in another way, and one header cannot be bound to both.
    known = set(map(folded, contract.names))
    tested = [name for name in (condition.columns if condition else ()) if folded(name) not in known]
    table = frame if isinstance(frame, Table) else frames.as_table(frame, [*contract.names, *tested])
    return checked(Inputs([Input(table, contract, config.data).keep_only(condition)]))


def _names(rule: Split) -> list[str]:
    return [name for name, _ in columns_used(rule)]


def _refuse_mixed_spellings(rule: Split, inputs: Sequence[Input]) -> None:
    if rule.key_spelling == "canonical":
        refuse_mixed_spellings(inputs, rule.key)


def _refuse_overlap(main_parts: Sequence[Part], validation: Inputs) -> None:
    training = {part.origin for part in main_parts}
    for part in validation.parts:
        if part.origin in training:
            raise ConfigError(
                f"{part.label} is in both data.source and data.validation",
                "Validation rows must be apart from the training rows. Narrow one of the two.",
            )


def _stratified(rule: Split, source: Inputs, execution: Execution) -> Splitter:
    with over_batches(partial(_strata, Splitter(rule)), source, _names(rule), execution) as strata:
        return Splitter(rule, strata_cuts(rule, strata))


def _strata(splitter: Splitter, batch: Batch) -> tuple[Hashes, Coded]:
    hashes, levels = splitter.hashes(batch), read_levels(batch, str(splitter.rule.stratify))
    batch.raise_faults()
    return hashes, levels


def _levels(splitter: Splitter, column: str, batch: Batch) -> set[str]:
    training = batch.pick(np.flatnonzero(splitter.trains(batch)))
    return {level for level in read_levels(training, column).levels if level is not None}


def keys_and_sides(splitter: Splitter, task: Task) -> tuple[TaggedHashes, TimeSpan]:
    """Of the training and validation rows. The span is that of all of the task's rows."""
    hashes, sides, span = [], [], TimeSpan()
    for batch in batches(task):
        labels = splitter.label(batch)
        counts = labels.side != PRODUCTION
        hashes.append(splitter.hashes(batch)[counts])
        sides.append(labels.side[counts])
        span = span.merge(labels.span)
    return (np.concatenate(hashes), np.concatenate(sides)), span
