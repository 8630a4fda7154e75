"""One table under a job's names for its columns, and without the rows that are not records."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
import pyarrow as pa

from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError
from scalebook.files.data_file import DataFile, Keys
from scalebook.numerics.arrays import Mask
from scalebook.parallel.threads import in_order
from scalebook.phrases import listed, quoted
from scalebook.sources.batch import Batch
from scalebook.sources.columnar import from_arrow
from scalebook.sources.contract import Contract
from scalebook.sources.dates import is_day_first
from scalebook.sources.handmade import extent
from scalebook.sources.handmade.footer import first_note
from scalebook.sources.handmade.totals import Totals, find_totals, may_have_totals
from scalebook.sources.names import bind, folded
from scalebook.sources.row_filter import RowFilter
from scalebook.sources.spelling import Spelling
from scalebook.sources.table import LEFT_OUT, Chunk, PassedOver, Selection, Table, loaded
from scalebook.sources.words import cell_words


def _keys_and_implied_columns(file: DataFile, contract: Contract) -> tuple[Keys, dict[str, pl.Series]]:
    """A key above the folder that the user named becomes a column only if the job needs it."""
    needed = set(map(folded, contract.names)) if file.outer_keys else set()
    columns = {key: value for key, value in file.outer_keys.items() if folded(key) in needed} | file.keys
    untyped = {key: value for key, value in columns.items() if key not in file.table_columns}
    texts = {key: pl.Series(key, [value], pl.String) for key, value in untyped.items()}
    return file.outer_keys | file.keys, file.table_columns | texts


class Input:
    where: RowFilter | None = None

    def __init__(
        self, table: Table, contract: Contract, reading: Reading, file: DataFile | None = None
    ) -> None:
        self.table, self.file, self.contract, self.reading = table, file, contract, reading
        self.label = file.location if file else table.name
        keys, implied = _keys_and_implied_columns(file, contract) if file else ({}, {})
        implied = {header: value for header, value in implied.items() if header not in table.schema}
        # A column that a file's folder names too. A file that was named by itself is taken as it is.
        folded_keys = {folded(key): key for key in keys if file and file.inner is not None}
        self.repeated_keys = {
            header: keys[folded_keys[folded(header)]]
            for header in (table.schema if folded_keys else ())
            if folded(header) in folded_keys
        }
        headers = {**table.schema, **{header: value.dtype for header, value in implied.items()}}
        self.name_of = dict(zip(headers, bind(list(headers), contract.names, table.name), strict=True))
        self.schema = dict(zip(self.name_of.values(), headers.values(), strict=True))
        self.constants = {self.name_of[header]: value for header, value in implied.items()}
        self.from_path = [self.name_of[header] for header in implied if header in keys]
        self.from_path += [self.name_of[header] for header in table.keys]
        # Text that may be parsed as numbers. In a typed format, text where a number belongs is a mistake.
        self.cells = {
            name
            for name in (self.schema if table.cells or table.quotes_numbers else self.from_path)
            if self.schema[name] == pl.String
        }
        # Inputs with equal layouts may share a batch. One whose text is parsed is equal only to itself.
        is_parsed = table.cells or self.cells & set(contract.numeric)
        self.layout = self if is_parsed else (headers, table.offsets, list(implied))
        self._first_row, self._day_first = 0, dict[str, bool | None]()
        self._any_rows = Spelling(
            reading,
            contract.units,
            partial(self._evidence, False),
            table.point_is_decimal,
            contract.float32_readings,
        )
        self.spelling = self._any_rows
        if contract.trains:
            self.spelling = replace(self._any_rows, evidence=partial(self._evidence, True))

    def under(self, contract: Contract) -> "Input":
        """The same rows, for a contract with the same columns."""
        return Input(self.table, contract, self.reading, self.file).keep_only(self.where)

    def keep_only(self, where: RowFilter | None) -> "Input":
        """From now on it gives only the rows that meet the condition."""
        if where is None:
            return self
        names = bind(list(self.schema), where.columns, self.table.name)
        if absent := [name for name in where.columns if name not in names]:
            raise ConfigError(
                f"the condition {where.text} names {listed(absent)}, which {self.table.name} lacks",
                f"A text needs single quotes. The columns there are: {listed(self.schema, 20)}.",
            )
        self.where, self.layout = where, self
        self._tested = {
            name: own for name, own in zip(names, self.schema, strict=True) if name in where.columns
        }
        self._where_spelling = replace(self._any_rows, evidence=partial(self._where_evidence, where))
        return self

    def some_rows(self, table: Table, label: str) -> "Input":
        """`table` has some of these records. Their cells are read as they are among all of the rows."""
        some = Input(table, self.contract, self.reading)
        some.label, some.cells, some.spelling, some.layout = label, self.cells, self.spelling, some
        some._any_rows = self._any_rows
        some.is_day_first = self.is_day_first  # type: ignore[method-assign]
        return some

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name in self.contract.numeric if name in self.schema]

    def chunks(self, selection: Selection, first_row: int = 0, keep_text: bool = False) -> Iterator[Chunk]:
        self._first_row = first_row
        if not keep_text:
            numbers = set(self._numeric) & set(selection.columns) - self.contract.kept_as_text
            headers = [header for header in self.table.schema if self.name_of[header] in numbers]
            selection = replace(selection, numbers=headers, spelling=self.spelling)
        return self._chosen(selection)

    def _chosen(self, selection: Selection) -> Iterator[Chunk]:
        if self.where is None:
            yield from self._records(selection)
            return
        tested = self._tested.values()
        columns = list(dict.fromkeys([*selection.columns, *tested]))
        numbers = [header for header in selection.numbers if self.name_of[header] not in tested]
        chunks = self._records(replace(selection, columns=columns, numbers=numbers))
        with in_order(partial(self._filtered, self.where), chunks, selection.workers) as filtered:
            yield from filtered

    def _filtered(self, where: RowFilter, chunk: Chunk) -> Chunk:
        frame = from_arrow(chunk.load()).hstack([load().alias(name) for name, load in chunk.later.items()])
        chunk = replace(chunk, load=lambda: frame, later={})
        return self._without(chunk, ~self._keeps(where, joined([Piece(self, chunk, 0)])), LEFT_OUT)

    def _leaves_out(self, batch: Batch, row: int) -> bool:
        """False too if the condition cannot read the row."""
        with suppress(DataError):
            if self.where:
                only_row = replace(batch, frame=batch.frame.slice(row, 1), places=range(1))
                return not self._keeps(self.where, only_row)[0]
        return False

    def _keeps(self, where: RowFilter, batch: Batch) -> Mask:
        tested = replace(
            batch,
            frame=pl.DataFrame({name: batch.stored(own) for name, own in self._tested.items()}),
            spelling=self._where_spelling,
            is_day_first=lambda name: self.is_day_first(self._tested[name]),
        )
        untyped = [name for name, own in self._tested.items() if own in self.cells]
        return where.keeps(tested, untyped)

    def _where_evidence(self, where: RowFilter, cells: int) -> Iterator[dict[str, pl.Series]]:
        """The columns that the condition reads as numbers show how those are spelled, or else the job's."""
        names = [self._tested[name] for name in where.numeric]
        for batch in self._batches(self._stored(Selection(names, cells))) if names else ():
            yield {name: batch.column(name) for name in names}
        yield from self._any_rows.evidence(cells)

    def check_keys(self, batch: Batch) -> None:
        """Readers disagree on whether the file or its folder wins, so the two must agree."""
        for header, key in self.repeated_keys.items():
            cells = batch.column(self.name_of[header]).unique(maintain_order=True)
            words = cell_words(cells)
            differing = cells.filter((words != cell_words(pl.Series([key], dtype=pl.String))) & (words != 0))
            if len(differing):
                raise DataError(
                    f"{self.table.name} is in a folder that says {header} is {quoted(key)}, "
                    f"but its own column {header} has {quoted(differing[0])}",
                    "Move its rows to the right folder, or correct or remove the column.",
                )

    def is_day_first(self, column: str) -> bool | None:
        if column not in self._day_first:
            runs = self._batches(self._stored(Selection([column], 2**12)))
            self._day_first[column] = is_day_first(batch.column(column) for batch in runs)
        return self._day_first[column]

    def _stored(self, selection: Selection) -> Iterator[Chunk]:
        wanted = set(selection.columns)
        wanted.update(self.name_of[header] for header in self.repeated_keys)
        headers = [header for header in self.table.schema if self.name_of[header] in wanted]
        return self.table.chunks(replace(selection, columns=headers or self.table.schema.names()[:1]))

    def _batches(self, chunks: Iterator[Chunk]) -> Iterator[Batch]:
        """For a look at the table's shape, in which every row may show how numbers are spelled."""
        first_row = self._first_row
        for chunk in chunks:
            yield replace(joined([Piece(self, chunk, first_row)]), spelling=self._any_rows)
            first_row += len(chunk.places)

    def _evidence(self, training_only: bool, cells: int) -> Iterator[dict[str, pl.Series]]:
        selection = Selection(self.contract.names, max(cells // max(len(self._numeric), 1), 16))
        for batch in self._batches(self._chosen(selection) if training_only else self._stored(selection)):
            if training_only and self.contract.trains:
                batch = batch.pick(np.flatnonzero(self.contract.trains(batch)))
            yield {name: batch.column(name) for name in self._numeric}

    def _records(self, selection: Selection) -> Iterator[Chunk]:
        if not self.table.cells:
            yield from self._stored(selection)
            return
        for number, chunk in enumerate(self._trimmed(selection)):
            batch = next(self._batches(iter([chunk])))
            if self.reading.totals_row != "keep" and may_have_totals(
                batch, self._numeric, not number, chunk.last
            ):
                totals = self._totals.among(batch, drop=self.reading.totals_row == "drop")
                chunk = self._without(chunk, totals, "totals row")
            yield chunk

    @cached_property
    def _totals(self) -> Totals:
        batches = self._batches(
            self._trimmed(Selection(list(self.schema), max(2**20 // len(self.schema), 256)))
        )
        return find_totals(batches, self._numeric, self.contract.used_as("category"))

    def _trimmed(self, selection: Selection) -> Iterator[Chunk]:
        # With no other column to tell a row by, its position is all that ties it to its output.
        keeps_empty = len(self.table.schema) == 1 or set(self.schema) <= {
            *self.contract.may_be_empty,
            *self.constants,
        }
        for number, chunk in enumerate(extent.with_last_record(self._stored(selection))):
            batch = next(self._batches(iter([chunk])))
            stored = (
                replace(batch, frame=batch.frame[:, : len(self.table.schema)]) if self.constants else batch
            )
            rows = np.arange(len(stored))
            empty, rules = extent.empty_rows_and_rules(stored.frame, self.spelling.markers)
            content = rows[~empty & ~rules]
            end = first_note(stored, content, self._numeric) if chunk.last else len(stored)
            notes, units = ((rows >= end) & ~empty) | rules, np.zeros(len(stored), bool)
            if keeps_empty:
                empty &= rows > content[content < end].max(initial=-1) if chunk.last else False
            if not number and len(content) and not self._leaves_out(batch, int(content[0])):
                is_ragged = stored.places[content[0]] in self.table.ragged
                units[content[0]] = not is_ragged and extent.is_units_row(
                    stored.pick(content[:16]), self._numeric, self.reading
                )
            ragged = np.intersect1d(list(self.table.ragged), np.asarray(stored.places)[~notes])
            if len(ragged):
                raise self.table.ragged[ragged[0]]
            if self.table.titles and not number:
                above = PassedOver(self.table.name, "title row", self.table.titles, "the top")
                chunk = replace(chunk, passed=(above,))
            if self.table.has_row_names and not number:  # A forgotten last header would look the same.
                unnamed = PassedOver(self.table.name, "column that the header lacks", 1, "the left")
                chunk = replace(chunk, passed=(*chunk.passed, unnamed))
            kept = np.ones(len(stored), bool)
            for kind, is_of_kind in {
                "units row": units,
                "repeated header": extent.header_rows(stored),
                "empty row": empty,
                "note": notes,
            }.items():
                chunk, kept = self._without(chunk, is_of_kind[kept], kind), kept & ~is_of_kind
            yield chunk

    def _without(self, chunk: Chunk, rows: Mask, kind: str) -> Chunk:
        if not rows.any():
            return chunk
        places = np.asarray(chunk.places)
        passed = PassedOver(self.table.name, kind, int(rows.sum()), f"{self.table.place} {places[rows][0]:,}")
        facts = {"whole": chunk.whole, "last": chunk.last, "passed": (*chunk.passed, passed)}
        return loaded(chunk.load().filter(pl.Series(~rows)), places[~rows], **facts)


@dataclass(frozen=True)
class Piece:
    """Rows that a worker will load."""

    input: Input
    chunk: Chunk
    first_row: int


def joined(pieces: Sequence[Piece]) -> Batch:
    """Load consecutive pieces of inputs that have one layout."""
    first, parts = pieces[0].input, [piece.chunk.load() for piece in pieces]
    sizes, places = [len(part) for part in parts], pieces[0].chunk.places
    are_alike = all(isinstance(part, pa.Table) and part.schema.equals(parts[0].schema) for part in parts)
    if len(parts) > 1 and are_alike:
        parts = [pa.concat_tables(parts).combine_chunks()]
    frame = pl.concat(map(from_arrow, parts))
    frame.columns = [first.name_of[header] for header in frame.columns]
    for name in first.constants:
        values = pl.concat([piece.input.constants[name] for piece in pieces]).alias("")
        frame = frame.hstack([values.gather(np.repeat(np.arange(len(sizes)), sizes)).alias(name)])
    if len(pieces) > 1:
        chunks = [piece.chunk for piece in pieces]
        places = np.concatenate([np.arange(len(chunk.places)) + chunk.places[0] for chunk in chunks])
    starts = [(piece.first_row - pieces[0].first_row, piece.input.table) for piece in pieces]
    batch = Batch(frame, first.table, first.spelling, first.is_day_first, places, pieces[0].first_row)
    later = {first.name_of[header]: load for header, load in pieces[0].chunk.later.items()}
    return replace(
        batch, parts=starts, passed=pieces[0].chunk.passed, later=later, derived=first.contract.derived
    )
