"""Choose the reader for a file."""

import os
import re

from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, file_access
from scalebook.files.data_file import DataFile
from scalebook.files.locations import open_input
from scalebook.sources.columnar import IpcTable, ParquetTable
from scalebook.sources.contract import Contract
from scalebook.sources.table import Table

PARQUET = (".parquet", ".pq")
IPC = (".arrow", ".ipc", ".feather")
JSON_LINES = (".jsonl", ".ndjson")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", "")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Engines write Parquet under names such as 000000_0 and part-0.c000. In a folder, a.parquet.bak is no data.
_ENGINES_SUFFIX = re.compile(r"(\.(c[0-9]+|parq|pqt|snappy|gzip|zstd?|lz4))?")


DATA_SUFFIXES = tuple(filter(None, (*PARQUET, *IPC, ".arrows", *JSON_LINES, *_TEXT, *_WORKBOOK)))


def _suffix(name: str) -> str:
    return os.path.splitext(name.lower().removesuffix(".gz"))[1]


def may_be_data(name: str) -> bool:
    """Of a file in a folder, by its name alone."""
    return _suffix(name) in DATA_SUFFIXES or bool(_ENGINES_SUFFIX.fullmatch(_suffix(name)))


def unknown_format(location: str) -> ConfigError:
    return ConfigError(
        f"{location} does not have the extension of a format that scalebook reads",
        "Use .parquet, .arrow, .xlsx, or .csv, .tsv, .txt or .jsonl, these four also with .gz. "
        "In a mixed folder, move the file away, or pick the data with a glob such as 'folder/*.csv'.",
    )


def open_table(file: DataFile, contract: Contract, reading: Reading) -> Table:
    suffix = _suffix(file.path.name)
    if not file.state[0]:
        problem = f"{file.location} is empty, or is a pipe"
        raise DataError(problem, "Check the export that should have filled it.")
    is_odd_and_alone = file.inner is None and suffix not in PARQUET + IPC + JSON_LINES + _TEXT + _WORKBOOK
    if is_odd_and_alone or _ENGINES_SUFFIX.fullmatch(file.path.suffix.lower()):
        with file_access("read", file.location), open_input(file.path) as start:
            suffix = {b"PAR1": ".parquet", b"ARRO": ".arrow"}.get(start.read(4), suffix)
    if suffix in PARQUET:
        return ParquetTable(file.path, file.location, contract.names)
    if suffix in (*IPC, ".arrows"):
        return IpcTable(file.path, file.location, contract.names)
    if suffix in JSON_LINES:
        from scalebook.sources.json_lines import JsonLinesTable

        return JsonLinesTable(file.path, file.location, [*contract.numeric, *contract.compared], reading)
    if suffix in _TEXT:
        from scalebook.sources.delimited import DelimitedTable

        return DelimitedTable(file.path, file.location, contract.names, reading)
    if suffix in _WORKBOOK:
        from scalebook.sources.workbook import WorkbookTable

        return WorkbookTable(file.path, file.location, contract, reading)
    raise unknown_format(file.location)
