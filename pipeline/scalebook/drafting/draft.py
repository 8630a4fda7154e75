"""Decide what a config for an unknown file should say."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.config import FamilyName, Reading, Split
from scalebook.design.checks import checked
from scalebook.drafting import advice, census, survey
from scalebook.drafting.survey import SurveyedColumn
from scalebook.errors import DataError
from scalebook.phrases import listed, number_text
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import joined
from scalebook.sources.source import Part
from scalebook.sources.spelling import USUAL_MARKERS
from scalebook.sources.tasks import Inputs, task_rows
from scalebook.split.labels import columns_used

_USES: dict[str, Use] = {"number": "number", "category": "category"}


@dataclass
class Draft:
    columns: list[SurveyedColumn]
    target: SurveyedColumn | None
    rule: Split
    by_time: list[Split]  # the splits that the file's dates allow
    reading: Reading
    rows: list[int]  # in each partition
    markers: Counter[str] = field(default_factory=Counter)
    family: FamilyName = "gaussian"
    family_evidence: str = ""
    exposure: SurveyedColumn | None = None
    weight: SurveyedColumn | None = None
    warnings: list[str] = field(default_factory=list)

    def features(self, *kinds: str) -> list[SurveyedColumn]:
        """The columns of these kinds that have no other role. The default is numbers and categories."""
        taken = {column.name for column in (self.target, self.exposure, self.weight) if column}
        return [
            column for column in self.columns if column.kind in (kinds or _USES) and column.name not in taken
        ]


def varies(column: SurveyedColumn) -> bool:
    return column.training_range[0] < column.training_range[1] or len(column.training_levels) > 1


def draft_for(parts: list[Part], name: str, target: str | None, reading: Reading) -> Draft:
    draft = _surveyed(parts, target, reading)
    markers = _markers(draft)
    if markers:  # They change what is missing, so the file is counted again with them declared.
        declared = [float(text) if text[-1].isdigit() else text for text in markers]
        reading = reading.overridden(missing_values=[*reading.missing_values, *declared])
        draft = _surveyed(parts, target, reading)
        draft.markers = markers
    _leave_out_unusable(draft, name)
    if draft.target and draft.target.kind != "number" and len(set(draft.target.levels) - {None}) != 2:
        draft.target.kind, draft.target.why = "other", "it is the target, and is not a number"
        draft.target = None
    if target is not None and draft.target is None:
        draft.warnings.append(
            f"{target} is neither a number nor yes or no, so the config only scales, and passes it through."
        )
    if draft.target and varies(draft.target):
        candidates = draft.features()
        draft.weight = advice.weight_among(draft.features("number"), draft.target)
        _choose_family(draft, draft.target)
        _leave_out_leaks(draft, advice.leaks(candidates, draft.target))
    if not any(map(varies, draft.features())):
        reasons = [
            f"{column.name}: {column.why or 'it is constant, or the target'}" for column in draft.columns[:8]
        ]
        raise DataError(f"{name} has no column that could be a feature", "\n".join(reasons))
    return draft


def _leave_out_unusable(draft: Draft, name: str) -> None:
    for column in draft.columns:
        if column.problem and column is draft.target:
            raise DataError(f"in {name}, {column.problem}", column.remedy)
        if column.problem:
            column.kind, column.why = "other", f"{column.problem}. {column.remedy}"
            draft.warnings.append(f"left out of the features: {column.why}")
        elif len(column.levels) > survey.MOST_LEVELS:
            column.kind, column.why = "other", f"it has more than {survey.MOST_LEVELS} levels"


def _choose_family(draft: Draft, target: SurveyedColumn) -> None:
    exposure = advice.exposure_among(draft.features("number"))
    draft.family, draft.family_evidence = advice.family_for(target, exposure is not None)
    if exposure is None or draft.family not in ("poisson", "tweedie"):
        return
    draft.exposure = exposure
    if exposure.missing:
        draft.warnings.append(f"some rows have no {exposure.name}, so the fit will name them and stop.")
    if ((exposure.sample == 0) & (target.sample > 0)).any():
        draft.warnings.append(
            f"some rows have a {target.name} above 0 and no {exposure.name}. No rate explains that, so the "
            "fit will name them and stop. Correct or remove them."
        )


def _leave_out_leaks(draft: Draft, reasons: Mapping[str, str]) -> None:
    leaking = [column for column in draft.features() if column.name in reasons]
    for column in leaking:
        column.kind, column.why = "other", f"it gives the target away: {reasons[column.name]}"
    if leaking:
        names = listed(column.name for column in leaking)
        draft.warnings.append(f"left out of the features, for giving the target away: {names}")


def _classified(source: Inputs, target: str | None) -> list[SurveyedColumn]:
    schema = source.inputs[0].schema
    shared = [name for name in schema if all(name in table.schema for table in source.inputs)]
    shared = [name for name in shared if schema[name] != pl.Object]
    if len(shared) > limits.FEATURES + 100:
        problem = f"{len(shared):,} columns are past the limit of {limits.FEATURES:,} features"
        raise DataError(problem, "Use fewer.")
    first_task = next(source.tasks(shared, task_rows(len(shared)), keep_text=True), [])
    piece = max(first_task, key=lambda piece: len(piece.chunk.places), default=None)
    if piece is None or not len(piece.chunk.places):
        problem = f"{source.parts[0].label} has a header but no rows"
        raise DataError(problem, "Check the export that should have filled it.")
    batch = joined([piece])
    return [survey.classify(batch, name, name in piece.input.cells, name == target) for name in shared]


def _surveyed(parts: list[Part], target: str | None, reading: Reading) -> Draft:
    # A category may be of any type, so this only asks that the target exists.
    needed = Contract(() if target is None else ((target, "category"),))
    source = checked(Inputs.of_parts(parts, needed, reading))
    columns = _classified(source, target)
    dates = [column.name for column in columns if column.is_readable_date][:2]
    by_time = [rule for name in dates for rule in _by_time(name, census.rows_by_day(source, name))]
    used = [column for column in columns if column.kind in _USES]
    uses = tuple((column.name, _USES[column.kind]) for column in used)
    units = {column.name: column.unit for column in used if column.unit}
    for rule in _rules(columns, by_time):
        fresh = {column.name: deepcopy(column) for column in used}  # Each split is counted from nothing.
        target_column = fresh.get(target or "")
        try:
            contract = Contract(uses + columns_used(rule), units=units)
            source = checked(Inputs.of_parts(parts, contract, reading))
            rows = census.count(source, list(fresh.values()), rule, target_column)
        except DataError:
            if rule.method in ("random", "none"):
                raise
            continue  # The split's column has a bad value beyond the first rows, so try the next split.
        fewest = 4 if rule.method == "column" else max(4, sum(rows) / 2)
        training_rows, validation_rows, _ = rows
        if training_rows >= fewest and validation_rows:
            break
    return Draft(
        [fresh.get(column.name, column) for column in columns], target_column, rule, by_time, reading, rows
    )


def _markers(draft: Draft) -> Counter[str]:
    """The texts and numbers that seem to mean missing and are not yet declared, with their counts."""
    numeric = [column for column in draft.columns if column.kind == "number"]
    in_numbers = sum((column.markers for column in numeric), Counter[str]())
    levels = sum((column.levels for column in draft.columns), Counter[str | None]())
    # Among numbers, a usual marker such as NA is missing without being declared. It is declared only if a
    # category has it too, where it would otherwise be read as a level.
    wanted = {text for text in in_numbers if text.lower() not in USUAL_MARKERS or text in levels}
    wanted -= set(draft.reading.missing_values)
    markers = Counter({text: in_numbers[text] + levels[text] for text in sorted(wanted)})
    for value in census.sentinels(numeric):
        markers[number_text(value)] = sum(column.sentinels[value] for column in numeric)
    return markers


def _rules(columns: Sequence[SurveyedColumn], by_time: Sequence[Split]) -> Iterator[Split]:
    """Splits to try, best first."""
    yield from (
        Split(method="column", column=column.name) for column in columns if column.kind == "partition"
    )
    keys = [column for column in columns if column.key_worthy]
    # An id that repeats ties rows together, which a split by row or by any finer id would leak.
    keys.sort(key=lambda column: (bool(re.search(r"(?i)code|zip", column.name)), not column.repeats))
    yield from (Split(method="key", key=(column.name,)) for column in keys[:2])
    yield from by_time
    yield Split(method="random")
    yield Split(method="none")


def _by_time(name: str, rows_by_day: Counter[int]) -> Iterator[Split]:
    """Validate on about the last fifth of the rows, and train on at least the first day."""
    days = sorted(rows_by_day)
    if len(days) > 1:
        up_to = np.cumsum([rows_by_day[day] for day in days])
        first = max(int(np.searchsorted(up_to, 0.8 * up_to[-1])), 1)
        yield Split(method="time", column=name, validation_from=date(1970, 1, 1) + timedelta(days[first]))
