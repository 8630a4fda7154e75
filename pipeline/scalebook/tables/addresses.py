"""Tell a table's address from a file's, and choose the library that reads it."""

from scalebook.files.locations import Location
from scalebook.tables.stored import StoredTable

_PREFIXES = ("delta:", "iceberg:", "postgresql://", "postgres://", "duckdb:")


def is_table(address: object) -> bool:
    return isinstance(address, str) and address.startswith(_PREFIXES)


def table_at(address: str, folder: Location) -> StoredTable:
    """A relative path starts at `folder`. Nothing is opened yet."""
    raise NotImplementedError
