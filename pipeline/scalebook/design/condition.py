"""A `where` condition: predicates under AND and OR. Each NOT has been moved into the predicates beneath it.

A row is kept where it is true. A cell that cannot be read is an error only if it could decide that.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from scalebook.config import Reading
from scalebook.design.predicates import Predicate, as_written
from scalebook.numerics.arrays import Mask
from scalebook.sources.batch import Batch, Fault
from scalebook.sources.columnar import FrameTable
from scalebook.sources.names import bind
from scalebook.sources.spelling import Spelling


@dataclass(frozen=True)
class Junction:
    is_and: bool
    parts: tuple["Tree", ...]

    @property
    def text(self) -> str:
        texts = (f"({part.text})" if isinstance(part, Junction) else part.text for part in self.parts)
        return (" AND " if self.is_and else " OR ").join(texts) or str(self.is_and).upper()


Tree = Junction | Predicate
ALWAYS, NEVER = Junction(True, ()), Junction(False, ())


def junction(is_and: bool, parts: list[Tree]) -> Tree:
    """In its simplest form, so that conditions which leave the same to test have the same text."""
    decisive = NEVER if is_and else ALWAYS
    if decisive in parts:
        return decisive
    flat: list[Tree] = []
    for part in parts:
        flat += part.parts if isinstance(part, Junction) and part.is_and == is_and else [part]
    return flat[0] if len(flat) == 1 else Junction(is_and, tuple(flat))


@dataclass(frozen=True)
class Condition:
    tree: Tree
    reading: Reading  # Its markers for missing hold for keys too.

    @property
    def text(self) -> str:
        return self.tree.text

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return _columns_of(list(_predicates(self.tree)))

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        return _columns_of(
            [predicate for predicate in _predicates(self.tree) if predicate.kind in ("number", None)]
        )

    def given(self, keys: Mapping[str, str | None]) -> "Condition | bool":
        rest = self.settled(keys)
        return rest.tree == ALWAYS if rest.tree in (ALWAYS, NEVER) else rest

    def settled(self, keys: Mapping[str, str | None]) -> "Condition":
        return replace(self, tree=_settled(self.tree, self._row_of(keys)))

    def keeps(self, batch: Batch, untyped: Collection[str]) -> Mask:
        batch, faults = self._prepared(batch), list[Fault]()
        surely, maybe = _outcomes(self.tree, batch, untyped, faults)
        undecided = maybe & ~surely
        for fault in faults:
            batch.flag(fault.column, undecided & _rows_of([fault], batch), fault.problem, fault.remedy)
        batch.raise_faults()
        return surely

    def _prepared(self, batch: Batch) -> Batch:
        columns = (column for predicate in _predicates(self.tree) for column in predicate.columns)
        formulas = {column.name: column.formula for column in columns if column.formula}
        return replace(as_written(batch), derived=formulas)

    def _row_of(self, keys: Mapping[str, str | None]) -> Batch:
        """Programs write the keys of folders, so the marks and the date format of files are not theirs."""
        names = bind(list(keys), self.columns, "a partition's keys")
        row = {name: [value] for name, value in zip(names, keys.values(), strict=True)}
        frame = pl.DataFrame(row, dict.fromkeys(row, pl.String))
        reading = Reading(missing_values=self.reading.missing_values, decimal=".")
        spelling = Spelling(reading, {}, lambda cells: iter(()), True, {})
        return self._prepared(Batch(frame, FrameTable(frame), spelling, lambda column: None, range(1, 2), 0))


def _predicates(tree: Tree) -> Iterator[Predicate]:
    if isinstance(tree, Predicate):
        yield tree
    else:
        for part in tree.parts:
            yield from _predicates(part)


def _columns_of(predicates: list[Predicate]) -> tuple[str, ...]:
    columns = (column for predicate in predicates for column in predicate.columns)
    return tuple(dict.fromkeys(name for column in columns for name in column.ingredients))


def _settled(tree: Tree, keys: Batch) -> Tree:
    """With the predicates that the keys decide as ALWAYS or NEVER."""
    if isinstance(tree, Junction):
        return junction(tree.is_and, [_settled(part, keys) for part in tree.parts])
    if not all(column.name in keys for column in tree.columns):
        return tree
    # One key cannot show whether its column is of numbers, so a key such as market=NA is not missing.
    untyped = [] if tree.test == "is null" else keys.frame.columns
    surely, maybe = _outcomes(tree, keys, untyped, [])
    if surely[0] != maybe[0]:
        return tree  # A key cannot be read. Reading the rows will say why.
    return ALWAYS if surely[0] else NEVER


def _outcomes(tree: Tree, batch: Batch, untyped: Collection[str], faults: list[Fault]) -> tuple[Mask, Mask]:
    """Where it is surely true, and where it may be. They differ for the cells that are added to `faults`."""
    if isinstance(tree, Predicate):
        look = batch.without_faults()
        is_true = tree.truth(look, untyped).fill_null(False).to_numpy()
        faults += look.faults
        is_unread = _rows_of(look.faults, batch)
        return is_true & ~is_unread, is_true | is_unread
    combine = np.logical_and if tree.is_and else np.logical_or
    surely = maybe = np.full(len(batch), tree.is_and)
    for part in tree.parts:
        part_surely, part_maybe = _outcomes(part, batch, untyped, faults)
        surely, maybe = combine(surely, part_surely), combine(maybe, part_maybe)
    return surely, maybe


def _rows_of(faults: list[Fault], batch: Batch) -> Mask:
    rows = np.zeros(len(batch), bool)
    for fault in faults:
        rows[fault.rows] = True
    return rows
