"""What PostgreSQL and DuckDB share: the SQL that reads, fingerprints and replaces partitions."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import pyarrow as pa

from scalebook.errors import ConfigError, DataError
from scalebook.phrases import counted, listed
from scalebook.tables.casting import is_in_calendar
from scalebook.tables.column_types import TEXT, Field
from scalebook.tables.failures import raced
from scalebook.tables.partitions import by_partition, check_keys, keys_of, partition_names
from scalebook.tables.stored import RUN_ROWS, Prepared, Replacement, Rows, Schema, Snapshot, StoredTable

_INSERT_BYTES = 2**26


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class DatabaseColumn:
    field: Field  # as it is read
    declared: str  # its type in the database
    value: str  # SQL for its value, in a type that Arrow has too

    @property
    def exact(self) -> str:
        """SQL that compares and sorts texts byte by byte, whatever the column's collation is."""
        return f'{self.value} COLLATE "C"' if self.field.type == TEXT else self.value

    def constant(self, text: str) -> str:
        is_bare = self.field.type == TEXT
        return literal(text) if is_bare else f"CAST({literal(text)} AS {self.declared})"


class Transaction(ABC):
    """A transaction on one table. It is rolled back unless it is committed."""

    def __init__(self, table: "DatabaseTable") -> None:
        self.table = table
        self.quoted_schema = identifier(table.schema_name)

    @property
    def quoted_name(self) -> str:
        return f"{self.quoted_schema}.{identifier(self.table.name)}"

    @abstractmethod
    def execute(self, sql: str) -> None: ...

    @abstractmethod
    def query(self, sql: str, in_order: bool = False) -> Iterator[Rows]: ...

    @abstractmethod
    def columns(self) -> list[DatabaseColumn] | None:
        """None if there is no such table."""

    @abstractmethod
    def is_view(self) -> bool: ...

    @abstractmethod
    def row_hash(self, columns: Sequence[DatabaseColumn]) -> str:
        """SQL for a 64-bit hash that is not linear in the columns, so that a sum notices a swap."""

    @abstractmethod
    def create(self, schema: Schema) -> None: ...

    @abstractmethod
    def insert(self, rows: Rows, columns: Sequence[DatabaseColumn]) -> None: ...

    @abstractmethod
    def exclude_writers(self) -> None:
        """Keep other writers out from now on, if the database can."""

    @abstractmethod
    def commit(self, base: "DatabaseSnapshot | None", partitions: Collection[str]) -> None:
        """Fail if another writer has changed these partitions since `exclude_writers`."""


class DatabaseSnapshot(Snapshot):
    def __init__(
        self, transaction: Transaction, columns: Sequence[DatabaseColumn], keys: Sequence[str]
    ) -> None:
        self.transaction = transaction
        self.columns = {column.field.name: column for column in columns}
        self.schema = pa.schema([column.field for column in columns])
        self.keys = tuple(keys)
        self._address = transaction.table.address
        self._name = transaction.quoted_name
        self._totals: dict[str, tuple[int, str]] | None = None
        self._queries = 0
        check_keys(keys, self.schema, self._address)

    def partitions(self) -> Collection[str]:
        if self.keys:
            return super().partitions()
        # A job that keeps no digests is spared the scan for a fingerprint.
        return [""] if sum(map(len, self._query(f"SELECT 1 FROM {self._name} LIMIT 1"))) else []

    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint for name, (_, fingerprint) in self.totals(None).items()}

    def totals(self, partitions: Collection[str] | None) -> dict[str, tuple[int, str]]:
        """Each partition's number of rows and its fingerprint."""
        if partitions is None and self._totals is None:
            self._totals = self._aggregate(None)
        totals = self._aggregate(partitions) if self._totals is None else self._totals
        return totals if partitions is None else {name: totals[name] for name in partitions if name in totals}

    def _aggregate(self, partitions: Collection[str] | None) -> dict[str, tuple[int, str]]:
        columns = list(self.columns.values())
        keys = [self.columns[key].exact for key in self.keys]
        selected = [*keys, "count(*)", f"CAST(sum({self.transaction.row_hash(columns)}) AS TEXT)"]
        sql = f"SELECT {_numbered(selected)} FROM {self._name} AS t WHERE {self._roughly_in(partitions)}"
        if keys:
            sql += f" GROUP BY {', '.join(keys)}"
        layout = [(name, column.declared) for name, column in self.columns.items()]
        layout_hash = hashlib.sha256(repr(layout).encode()).hexdigest()[:16]
        key_schema = pa.schema([self.schema.field(key) for key in self.keys])
        totals = {}
        for groups in self._query(sql):
            *key_columns, counts, sums = groups.columns
            names = partition_names(self._typed(key_columns, key_schema)) if keys else [""]
            for name, count, hash_sum in zip(names, counts.to_pylist(), sums.to_pylist(), strict=True):
                if count:
                    totals[name] = count, f"{layout_hash}:{count}:{hash_sum}"
        return totals

    def read(
        self, partitions: Collection[str] | None, order_by: Sequence[str] = ()
    ) -> Iterator[tuple[str, Rows]]:
        if unknown := [name for name in order_by if name not in self.columns]:
            raise ConfigError(
                f"{self._address} has no column {listed(unknown)}",
                f"Choose among: {listed(self.columns, 20)}",
            )
        wanted = None if partitions is None else set(partitions)
        if wanted is not None and self._totals is not None:
            # Where every partition is wanted, the server is spared a long condition.
            wanted = None if wanted >= self._totals.keys() else wanted & self._totals.keys()
        selected = _numbered(column.value for column in self.columns.values())
        sql = f"SELECT {selected} FROM {self._name} AS t WHERE {self._roughly_in(wanted)}"
        if order_by:
            # The keys come first, which changes no partition's order and makes the runs long.
            names = dict.fromkeys([*self.keys, *order_by])
            sql += " ORDER BY " + ", ".join(f"{self.columns[name].exact} ASC NULLS LAST" for name in names)
        for batch in self._query(sql, in_order=True):
            rows = self._typed(batch.columns, self.schema)
            for name, run in by_partition(rows, self.keys):
                if wanted is None or name in wanted:
                    yield from ((name, run.slice(at, RUN_ROWS)) for at in range(0, len(run), RUN_ROWS))

    def _query(self, sql: str, in_order: bool = False) -> Iterator[Rows]:
        self._queries += 1
        number = self._queries
        for batch in self.transaction.query(sql, in_order):
            yield batch
            if number != self._queries:  # The connection has dropped the rest of the rows.
                raise RuntimeError("a read was resumed after another query of its snapshot")

    def _typed(self, columns: Sequence[Rows], schema: Schema) -> Rows:
        typed = []
        for column, field in zip(columns, schema, strict=True):
            try:
                typed.append(column.cast(field.type))
            except pa.ArrowInvalid:
                raise self._not_finite(field) from None
            if not is_in_calendar(typed[-1]):
                raise self._not_finite(field)
        return pa.Table.from_arrays(typed, schema=schema)

    def _not_finite(self, field: Field) -> DataError:
        return DataError(
            f"the column {field.name} of {self._address} has a value that is NaN, infinite or out of range, "
            f"which {field.type} cannot hold",
            "Read a view that replaces such values, or that casts the column to a float or to text.",
        )

    def _roughly_in(self, partitions: Collection[str] | None) -> str:
        """A condition that an index can serve. With several keys, it may let other partitions through."""
        if partitions is None:
            return "TRUE"
        values = self._key_values(partitions)
        conditions = []
        for key, texts in zip(self.keys, zip(*values, strict=True), strict=False):
            column = self.columns[key]
            constants = sorted({column.constant(text) for text in texts if text is not None})
            choices = [f"{column.value} IN ({', '.join(constants)})"] if constants else []
            choices += [f"{column.value} IS NULL"] if None in texts else []
            conditions.append(f"({' OR '.join(choices)})")
        return " AND ".join(conditions) or ("TRUE" if values else "FALSE")

    def _key_values(self, partitions: Collection[str]) -> list[tuple[str | None, ...]]:
        return [tuple(keys.values()) for keys in map(keys_of, partitions) if tuple(keys) == self.keys]

    def delete(self, partitions: Collection[str]) -> None:
        """Null equals nothing in SQL, so there is a statement for each pattern of null keys."""
        by_nulls = defaultdict(list)
        for partition in partitions:
            nulls = tuple(key for key, text in keys_of(partition).items() if text is None)
            by_nulls[nulls].append(partition)
        for nulls, names in by_nulls.items():
            condition = self._roughly_in(names)
            columns = {key: self.columns[key] for key in self.keys if key not in nulls}
            if columns:
                rows = [
                    ", ".join(column.constant(str(keys[key])) for key, column in columns.items())
                    for keys in map(keys_of, names)
                ]
                compared = ", ".join(column.exact for column in columns.values())
                condition += f" AND ({compared}) IN (SELECT * FROM (VALUES ({'), ('.join(rows)})) AS chosen)"
            self.transaction.execute(f"DELETE FROM {self._name} AS t WHERE {condition}")

    def check_unchanged(self, later: Transaction, partitions: Collection[str]) -> None:
        columns = later.columns()
        if columns != list(self.columns.values()):
            raise raced(self._address)
        if DatabaseSnapshot(later, columns, self.keys).totals(partitions) != self.totals(partitions):
            raise raced(self._address)


class DatabaseTable(StoredTable):
    has_own_partitions = False

    def __init__(self, address: str, schema_name: str, name: str) -> None:
        self.address, self.schema_name, self.name = address, schema_name, name

    @abstractmethod
    def transaction(self, writes: bool) -> AbstractContextManager[Transaction]:
        """On a connection of its own. One that only reads sees the database at one moment."""

    @contextmanager
    def snapshot(
        self, partition_by: Sequence[str] = (), version: int | None = None
    ) -> Iterator[Snapshot | None]:
        if version is not None:
            raise ConfigError(f"{self.address} keeps no earlier versions", "Leave the version out.")
        if self.place is not None and not self.place.is_file():
            yield None
            return
        with self.transaction(writes=False) as transaction:
            columns = transaction.columns()
            yield None if columns is None else DatabaseSnapshot(transaction, columns, partition_by)

    @contextmanager
    def prepare(self, base: Snapshot | None, change: Replacement) -> Iterator[Prepared]:
        assert base is None or isinstance(base, DatabaseSnapshot)
        check_keys(change.keys, change.schema, self.address)
        if base and base.transaction.is_view():
            raise ConfigError(f"{self.address} is a view, which can only be read", "Write to a table.")
        if base and base.keys != change.keys:
            base = DatabaseSnapshot(base.transaction, list(base.columns.values()), change.keys)
        touched = {*change.deleted, *change.added_to}
        before = base.totals(touched) if base else {}
        with self.transaction(writes=True) as transaction:
            if base:
                transaction.exclude_writers()
                base.check_unchanged(transaction, touched)
                columns = list(base.columns.values())
            elif transaction.columns() is None:
                transaction.create(change.schema)
                columns = transaction.columns() or []
            else:
                raise raced(self.address)
            changed = DatabaseSnapshot(transaction, columns, change.keys)
            deleted = before.keys() & set(change.deleted)
            changed.delete(deleted)
            expected = sum(count for name, (count, _) in before.items() if name not in deleted)
            for rows in _joined(change.rows):
                # ADBC does not convert: it would store the bits of 1.5 as a bigint.
                if not rows.schema.equals(changed.schema):
                    raise TypeError("the rows were not conformed to the table's schema")
                transaction.insert(rows, columns)
                expected += len(rows)
            after = changed.totals(touched)
            self._check_count(sum(count for count, _ in after.values()), expected)

            def commit() -> dict[str, str]:
                transaction.commit(base, touched)
                return {name: after[name][1] for name in change.added_to if name in after}

            yield Prepared(None, commit)

    def _check_count(self, stored: int, expected: int) -> None:
        if stored != expected:
            raise DataError(
                f"{self.address} would have {counted(stored, 'row')} in the partitions that were written, "
                f"not {expected:,}, so nothing was written",
                "Look for a trigger, a rule or a policy that changes what the table is given.",
            )


def _numbered(expressions: Iterable[str]) -> str:
    return ", ".join(f"{expression} AS c{number}" for number, expression in enumerate(expressions))


def _joined(runs: Iterable[Rows]) -> Iterator[Rows]:
    """Each insert has a fixed cost, so short runs go in together."""
    held, held_bytes = [], 0
    for rows in runs:
        held.append(rows)
        held_bytes += rows.nbytes
        if held_bytes >= _INSERT_BYTES:
            yield pa.concat_tables(held)
            held, held_bytes = [], 0
    if held:
        yield pa.concat_tables(held)
