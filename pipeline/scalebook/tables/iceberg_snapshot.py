"""One snapshot of an Iceberg table.

PyIceberg's scans hold whole files in memory. So this calls the steps beneath them, some of which are private.
The extra pins PyIceberg's minor version for that reason.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.manifest import FileFormat
from pyiceberg.transforms import IdentityTransform, VoidTransform

from scalebook.errors import ConfigError, DataError, InputOutputError, ScalebookError, is_system_error
from scalebook.phrases import natural_order
from scalebook.tables.column_types import (
    TEXT,
    plain,
    plain_schema,
    text_field,
)
from scalebook.tables.failures import raced, reason
from scalebook.tables.lakes import (
    LakeFile,
    LakeSnapshot,
    open_parquet,
    runs_of,
)
from scalebook.tables.partitions import key_texts, partition_name
from scalebook.tables.stored import Rows


class IcebergSnapshot(LakeSnapshot):
    def __init__(self, table: Any, version: int | None, address: str) -> None:
        self.metadata, self._io, self._address = table.metadata, table.io, address
        if version is not None and table.snapshot_by_id(version) is None:
            raise ConfigError(f"{address} has no snapshot {version}", "It may have expired. Choose another.")
        scan = table.scan(snapshot_id=version)
        self._columns = scan.projection()
        stored_schema = arrow_io.schema_to_pyarrow(self._columns, include_field_ids=False)
        self.schema = plain_schema(stored_schema)
        for number, field in enumerate(stored_schema):
            if field.type == pa.uuid():
                text = text_field(field.name, "uuid", None).with_nullable(field.nullable)
                self.schema = self.schema.set(number, text)
        self.columns_identity = str(self._columns)
        snapshot = scan.snapshot()
        self.version = snapshot.snapshot_id if snapshot else None
        tasks = self._oldest_first(list(scan.plan_files()), snapshot) if snapshot else []
        self._key_fields = self._shared_fields({task.file.spec_id for task in tasks})
        self.keys = tuple(self._key_fields)
        self.is_on_local_files = self.metadata.location.startswith(("file:", "/"))
        self.files = [
            LakeFile(name, _identity(task), task)
            for name, task in zip(self._partition_names(tasks), tasks, strict=True)
        ]

    def _oldest_first(self, tasks: list[Any], snapshot: Any) -> list[Any]:
        ages = {
            entry.data_file.file_path: entry.sequence_number or 0
            for manifest in snapshot.manifests(self._io)
            for entry in manifest.fetch_manifest_entry(self._io)
        }
        by_path = {task.file.file_path: task for task in tasks if task.file.record_count}
        return [by_path[path] for path in sorted(natural_order(by_path), key=ages.__getitem__)]

    def _shared_fields(self, spec_ids: set[int]) -> dict[str, Any]:
        """The partition fields that every file has, by key. The partitioning may have changed over time."""
        specs = [self.metadata.specs()[spec_id] for spec_id in sorted(spec_ids)] or [self.metadata.spec()]
        fields = {}
        for field in specs[-1].fields:
            column = self._columns.find_column_name(field.source_id)
            is_shared = all(_position(field, spec) is not None for spec in specs)
            if is_shared and column and not isinstance(field.transform, VoidTransform):
                fields[column if isinstance(field.transform, IdentityTransform) else field.name] = field
        return fields

    def _partition_names(self, tasks: list[Any]) -> list[str]:
        specs = self.metadata.specs()
        texts: dict[str, Sequence[str | None]] = {}
        for key, field in self._key_fields.items():
            values = [task.file.partition[_position(field, specs[task.file.spec_id])] for task in tasks]
            source_type = self._columns.find_type(field.source_id)
            arrow_type = arrow_io.schema_to_pyarrow(source_type)
            if isinstance(field.transform, IdentityTransform) and not _is_bytes(arrow_type):
                texts[key] = key_texts(pa.array(values, arrow_type))
            else:
                spell = field.transform.to_human_string
                texts[key] = [None if value is None else spell(source_type, value) for value in values]
        return [partition_name({key: texts[key][number] for key in texts}) for number in range(len(tasks))]

    def rows_of(self, file: LakeFile) -> Iterator[Rows]:
        data_file = file.entry.file
        path = data_file.file_path
        if data_file.file_format != FileFormat.PARQUET:
            raise DataError(f"{path}, a file of {self._address}, is not Parquet", "Rewrite it as Parquet.")
        with (
            iceberg_errors("read", f"{path}, a file of {self._address}"),
            self._io.new_input(path).open() as source,
        ):
            parquet = open_parquet(source)
            stored = arrow_io.pyarrow_to_schema(
                parquet.schema_arrow,
                self.metadata.name_mapping(),
                format_version=self.metadata.format_version,
            )
            spec = self.metadata.specs()[data_file.spec_id]
            constants = arrow_io._get_column_projection_values(
                data_file, self._columns, self._columns, spec, stored.field_ids
            )
            kept = self._kept_rows(file.entry, parquet.metadata.num_rows)
            start = 0
            for batch in runs_of(parquet):
                projected = arrow_io._to_requested_schema(
                    self._columns,
                    stored,
                    batch,
                    projected_missing_fields=constants,
                    allow_timestamp_tz_mismatch=True,
                )
                columns = list(map(_as_read, projected.columns, self.schema))
                rows = pa.Table.from_arrays(columns, schema=self.schema)
                yield rows if kept is None else rows.filter(kept[start : start + len(rows)])
                start += len(rows)

    def _kept_rows(self, task: Any, row_count: int) -> Any:
        if not task.delete_files:
            return None
        kept = np.ones(row_count, bool)
        for delete_file in task.delete_files:
            positions = arrow_io._read_deletes(self._io, delete_file).get(task.file.file_path)
            if positions is not None:
                kept[positions.to_numpy()] = False
        return kept

    def check_writable(self) -> None:
        fields = self.metadata.spec().fields
        if not all(isinstance(field.transform, IdentityTransform) for field in fields):
            fault = "is partitioned by a function of a column"
        elif [field.source_id for field in fields] != [key.source_id for key in self._key_fields.values()]:
            fault = "has files from before its partitioning changed"
        elif self.metadata.format_version > 2:
            fault = f"is in version {self.metadata.format_version} of the format"
        else:
            return
        raise ConfigError(
            f"{self._address} {fault}, so scalebook cannot replace its partitions",
            "Write to a new table, or to one that is partitioned by the columns themselves.",
        )


def _identity(task: Any) -> str:
    return repr([task.file.file_path, *sorted(file.file_path for file in task.delete_files)])


def _position(field: Any, spec: Any) -> int | None:
    rules = [(other.source_id, other.transform) for other in spec.fields]
    rule = field.source_id, field.transform
    return rules.index(rule) if rule in rules else None


def _is_bytes(arrow_type: Any) -> bool:
    return bool(plain(arrow_type) == pa.large_binary())


def _as_read(column: Any, field: Any) -> Any:
    if field.type == TEXT and _is_bytes(column.type):  # a UUID
        digits = pl.Series(column.cast(pa.binary(16)).cast(pa.large_binary())).bin.encode("hex")
        column = digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
    return column.cast(field.type)


@contextmanager
def iceberg_errors(verb: str, address: str) -> Iterator[None]:
    try:
        yield
    except ScalebookError:
        raise
    except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
        raise raced(address) from None
    except Exception as error:  # Each kind of catalog and of storage has errors of its own.
        # This message of PyIceberg's lists the catalog's settings.
        text = re.sub("with the following properties.*", "", reason(error))
        problem = f"cannot {verb} {address}: {text}"
        refused = exceptions.ForbiddenError, exceptions.UnauthorizedError, exceptions.OAuthError
        is_misconfigured = verb == "open" and isinstance(
            error, ValueError | exceptions.NoSuchPropertyException
        )
        if is_misconfigured or isinstance(error, (*refused, exceptions.NotInstalledError)):
            raise ConfigError(problem, "Check the catalog's settings, and the user's rights.") from None
        if isinstance(error, ValueError | exceptions.ResolveError) and not is_system_error(error):
            raise DataError(problem, "Rewrite or compact the table with the engine that made it.") from None
        remedy = "Check that the catalog and the table's files can be reached, then try again."
        raise InputOutputError(problem, remedy) from None
