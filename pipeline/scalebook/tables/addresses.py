"""Tell a table's address from a file's, and choose the library that reads it."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlencode, urlsplit

from scalebook.errors import ConfigError, extra
from scalebook.files.locations import Location, locate
from scalebook.tables.stored import StoredTable

_POSTGRES = ("postgresql://", "postgres://")
_FORMS = {
    "delta": "delta:PATH",
    "iceberg": "iceberg:CATALOG/NAMESPACE.TABLE",
    "postgres": "postgresql://USER@HOST:PORT/DATABASE?table=SCHEMA.NAME",
    "duckdb": "duckdb:FILE?table=NAME",
}
_SECRET_PARAMETER = re.compile(r"(?i)[?&;\s]\s*\w*(password|secret|token|scram_\w+_key)\s*=")
# A password may hold any character, so this looks from the colon to any later @.
_USER_AND_PASSWORD = re.compile(r"(?s)://[^/:]*:(?!\d+/[^?@]*\?\w+=).*@")
_NAME = r'"(?:[^"\0]|"")+"|[^."\0][^.\0]*'


def refuse_credentials(address: str) -> None:
    """An address is recorded in artifacts and in the ledger, so it must hold no secret."""
    if _SECRET_PARAMETER.search(unquote(address)) or _USER_AND_PASSWORD.search(address):
        raise ConfigError(
            "a table's address holds a password, which would be recorded with it",
            "Take it out. PostgreSQL reads PGPASSWORD or ~/.pgpass, and other services their usual settings.",
        )


def table_at(address: str, folder: Location, only_reads: bool = False) -> StoredTable:
    """A relative path starts at `folder`. Nothing is opened yet.

    `only_reads` promises that the job writes no table in the same DuckDB file. Other processes can then
    read that file meanwhile.
    """
    refuse_credentials(address)
    if address.startswith(_POSTGRES):
        return _postgres(address)
    kind, _, rest = address.partition(":")
    if kind == "delta":
        return _delta(rest, folder)
    if kind == "iceberg":
        return _iceberg(rest)
    if kind == "duckdb":
        return _duckdb(rest, folder, only_reads)
    raise ConfigError("an address is not that of a table", f"Write one of: {', '.join(_FORMS.values())}")


def _delta(path: str, folder: Location) -> StoredTable:
    if not path:
        raise _malformed("delta", "has no path")
    with extra("delta", "a Delta table"):
        from scalebook.tables.delta import Delta
    return Delta(locate(path, folder).resolve())


def _iceberg(text: str) -> StoredTable:
    catalog, _, name = text.partition("/")
    identifier = tuple(name.split("."))
    if not re.fullmatch(r"[\w-]+", catalog) or len(identifier) < 2 or not all(identifier):
        raise _malformed("iceberg", "lacks a catalog, a namespace or a table")
    with extra("iceberg", "an Iceberg table"):
        from scalebook.tables.iceberg import Iceberg
    return Iceberg(catalog, identifier)


def _duckdb(text: str, folder: Location, only_reads: bool) -> StoredTable:
    path, _, query = text.rpartition("?")
    parameters = _parameters(query)
    if not path or list(parameters) != ["table"]:
        raise _malformed("duckdb", "must have a file and a table, and nothing else")
    file = locate(path, folder).resolve()
    if not isinstance(file, Path):
        raise _malformed("duckdb", "must name a local file")
    schema, name = _schema_and_name("duckdb", parameters["table"], "main")
    parts = [name] if schema.lower() == "main" else [schema, name]
    # DuckDB ignores the case of ASCII letters, and of no others.
    folded = [part.encode().lower().decode() for part in parts]
    with extra("duckdb", "a DuckDB table"):
        from scalebook.tables.duckdb import DuckDB
    return DuckDB(f"duckdb:{file}?table={_spelled(folded)}", file, schema, name, only_reads)


def _postgres(address: str) -> StoredTable:
    try:
        url = urlsplit(address, allow_fragments=False)
        port = url.port
    except ValueError:
        raise _malformed("postgres", "has no valid host and port") from None
    parameters = _parameters(url.query)
    schema, name = _schema_and_name("postgres", parameters.pop("table", ""), "public")

    def setting(parameter: str, written: object, variable: str) -> str:
        """As libpq chooses it. The address then names the same table in any environment."""
        return parameters.pop(parameter, "") or unquote(str(written or "")) or os.environ.get(variable, "")

    user = quote(setting("user", url.username, "PGUSER"), "")
    host = setting("host", url.hostname, "PGHOST")
    host = f"[{host}]" if ":" in host else quote(host, "")
    port_text = setting("port", port, "PGPORT") or ("" if "service" in parameters else "5432")
    database = quote(setting("dbname", url.path[1:], "PGDATABASE"), "")
    server = f"postgresql://{user and f'{user}@'}{host}{port_text and f':{port_text}'}/{database}"
    options = urlencode(sorted(parameters.items()), quote_via=quote)
    with extra("postgres", "a PostgreSQL table"):
        from scalebook.tables.postgres import Postgres
    canonical = f"{server}?table={_spelled([schema, name])}&{options}".removesuffix("&")
    return Postgres(canonical, f"{server}?{options}".removesuffix("?"), schema, name)


def _parameters(query: str) -> dict[str, str]:
    """A plus sign stays one, as it does for libpq."""
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    return {unquote(name): unquote(value) for name, _, value in pairs}


def _schema_and_name(kind: str, text: str, default_schema: str) -> tuple[str, str]:
    """Names are taken as they are written. One with a dot in it goes in double quotes."""
    match = re.fullmatch(rf"(?:({_NAME})\.)?({_NAME})", text)
    if not match:
        raise _malformed(kind, "does not name a table")
    parts = match[1] or default_schema, match[2]
    schema, name = (part[1:-1].replace('""', '"') if part.startswith('"') else part for part in parts)
    return schema, name


def _spelled(parts: list[str]) -> str:
    names = ['"' + part.replace('"', '""') + '"' if re.search('[."]', part) else part for part in parts]
    return quote(".".join(names), "")


def _malformed(kind: str, fault: str) -> ConfigError:
    """The address is not repeated, since a password in it may have been overlooked."""
    return ConfigError(f"a table's address {fault}", f"Write it as {_FORMS[kind]}")
