"""Find how the data is to be read, and profile all of it under that reading."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.design.levels import MISSING_LEVEL
from scalebook.drafting.cells import CellFormat, format_of_text, format_of_type, is_marker
from scalebook.drafting.column import Column
from scalebook.drafting.scan import Scan, scan
from scalebook.errors import DataError
from scalebook.learn.markers import markers_among
from scalebook.numerics.arrays import Integers
from scalebook.parallel.threads import Execution
from scalebook.phrases import number_text
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import joined
from scalebook.sources.source import Part
from scalebook.sources.spelling import USUAL_MARKERS
from scalebook.sources.tasks import Inputs

_FIRST_ROWS = 512
# A pass may correct a format. Then one marker, such as -999, may hide the next, such as -99.
_MOST_PASSES = 5
_USES: dict[str, Use] = {"number": "number", "text": "category"}


@dataclass(frozen=True)
class Profile:
    rows: int
    columns: list[Column]
    row_numbers: Integers  # of the sample's rows
    reading: Reading
    markers: Counter[str]  # those that it has added to the reading, each with the cells that have it
    dropped_rows: tuple[str, ...] = ()  # why it has made the reading drop a row of units, or of totals

    @property
    def is_complete(self) -> bool:
        """Is the sample all of the rows?"""
        return len(self.row_numbers) == self.rows


def profile_of(parts: Sequence[Part], target: str | None, reading: Reading, execution: Execution) -> Profile:
    """A row of units or of totals stops a job that has no word on it. A draft gives that word."""
    try:
        return _profile(parts, target, reading, execution)
    except DataError as error:
        if error.dropped_by is None:
            raise
        profile = profile_of(parts, target, reading.overridden(**{error.dropped_by: "drop"}), execution)
        return replace(profile, dropped_rows=(error.problem, *profile.dropped_rows))


def _profile(parts: Sequence[Part], target: str | None, reading: Reading, execution: Execution) -> Profile:
    """The first rows give a guess at each format. The data is read again until the sample confirms it all."""
    formats, markers = _guessed_formats(parts, target, reading), Counter[str]()
    for passes in range(1, _MOST_PASSES + 1):
        uses = [(name, _USES[own.kind]) for name, own in formats.items() if own.kind in _USES]
        uses = [(name, use) for name, use in uses if name == target or not formats[name].is_bytes]
        uses += [(target, "category")] if target is not None and formats[target].kind not in _USES else []
        units = {name: own.unit for name, own in formats.items() if own.unit}
        source = checked(Inputs.of_parts(parts, Contract(tuple(uses), units=units), reading))
        scanned = scan(source, formats, execution)
        confirmed = _confirmed_formats(scanned, source, target)
        with_markers, counts = _with_markers(scanned, reading, target)
        if passes == _MOST_PASSES or (confirmed == formats and with_markers == reading):
            break
        if confirmed == formats:
            reading, markers = with_markers, markers + counts
        formats = confirmed
    return Profile(scanned.rows, scanned.columns, scanned.row_numbers, reading, markers)


def _guessed_formats(parts: Sequence[Part], target: str | None, reading: Reading) -> dict[str, CellFormat]:
    # A category may be of any type, so this only asks that the target exists.
    needed = Contract(() if target is None else ((target, "category"),))
    source = checked(Inputs.of_parts(parts, needed, reading))
    schema = source.inputs[0].schema
    shared = [name for name in schema if all(name in opened.schema for opened in source.inputs)]
    if len(shared) > limits.FEATURES + 100:
        problem = f"{len(shared):,} columns are past the limit of {limits.FEATURES:,} features"
        raise DataError(problem, "Use fewer.")
    as_text = [name for name in shared if schema[name] == pl.String]
    pieces = (piece for task in source.tasks(as_text, _FIRST_ROWS, keep_text=True) for piece in task)
    piece = next((piece for piece in pieces if len(piece.chunk.places)), None)
    if piece is None:
        problem = f"{parts[0].label} has a header but no rows"
        raise DataError(problem, "Check the export that should have filled it.")
    batch = joined([piece])
    formats = {name: format_of_type(schema[name]) for name in shared}
    for name in as_text:
        cells = batch.column(name).cast(pl.String)
        formats[name] = format_of_text(cells, name in source.inputs[0].cells, name == target)
    return formats


def _confirmed_formats(scanned: Scan, source: Inputs, target: str | None) -> dict[str, CellFormat]:
    formats = {}
    for column in scanned.columns:
        name, size = column.name, max(-column.tally.lowest, column.tally.highest)
        if name in scanned.written:
            formats[name] = format_of_text(
                scanned.written[name], name in source.inputs[0].cells, name == target
            )
        elif source.inputs[0].schema[name].is_integer() and size >= limits.EXACT_INTEGERS:
            formats[name] = CellFormat("text")
        else:
            formats[name] = column.format
    return formats


def _with_markers(scanned: Scan, reading: Reading, target: str | None) -> tuple[Reading, Counter[str]]:
    """The reading with what seems to mean missing declared, and how many cells have each new marker."""
    levels = {level for column in scanned.columns for level in column.tally.levels or ()}
    counts = _word_markers(scanned.columns, levels, target)
    counts = Counter({word: counts[word] for word in sorted(counts.keys() - set(reading.missing_values))})
    everywhere: list[str | float] = [*reading.missing_values, *counts]
    missing_in = dict(reading.missing_in)
    suspects = {column: _suspects(column) for column in scanned.columns if column.is_number}
    for marker in sorted({marker for own in suspects.values() for marker in own}):
        owners = [column for column in suspects if marker in suspects[column]]
        counts[number_text(marker)] = sum(suspects[column][marker] for column in owners)
        others = [column for column in suspects if column not in owners]
        if number_text(marker) in levels or any(_may_hold(column, marker, scanned) for column in others):
            missing_in |= {column.name: (*missing_in.get(column.name, ()), marker) for column in owners}
        else:
            everywhere.append(marker)
    return reading.overridden(missing_values=everywhere, missing_in=missing_in), counts


def _word_markers(columns: Sequence[Column], levels: set[str], target: str | None) -> Counter[str]:
    """Among numbers, a usual marker such as NA needs declaring only if text has it too, as a level."""
    words = sum((column.tally.words for column in columns if column.is_number), Counter[str]())
    markers = Counter(
        {word: words[word] for word in words if word.lower() not in USUAL_MARKERS or word in levels}
    )
    for column in (column for column in columns if column.format.kind == "text"):
        cells = column.cells.drop_nulls()
        markers.update(cells.filter(cells == MISSING_LEVEL))
        if column.name == target and cells.filter(~is_marker(cells)).n_unique() == 2:
            markers.update(cells.filter(is_marker(cells)))
    return markers


def _suspects(column: Column) -> Mapping[float, int]:
    """The extremes that look like markers, each with its rows. They join the sample if it lacks them."""
    tally, observed = column.tally, column.observed
    for end, rows in tally.extremes.items():
        observed = np.append(observed, [end] * max(min(rows, 3) - int(np.count_nonzero(observed == end)), 0))
    markers = markers_among(observed, tally.lowest, tally.highest) if tally.extremes else []
    # A fit gives the benefit of the doubt to a lone negative value that is small beside the others.
    if tally.lowest <= -9 and tally.extremes[tally.lowest] >= 3 and column.distinct > 20:
        markers += [tally.lowest] if np.all((observed == tally.lowest) | (observed >= 0)) else []
    return {
        marker: tally.extremes[tally.highest if marker > np.mean(observed) else tally.lowest]
        for marker in markers
    }


def _may_hold(column: Column, number: float, scanned: Scan) -> bool:
    if len(scanned.row_numbers) < scanned.rows:
        return column.tally.lowest <= number <= column.tally.highest
    return number in column.observed
